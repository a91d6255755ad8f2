import json

import pytest

from lightning_app.errors import InputError
from lightning_app.taxonomy import tree_text
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree, write_tree

TEXT = "Animal: a being: it moves\n    dog\n        Shih-Tzu: small\n    cat\ncafé\n"
TREE = Tree(
    [
        Tag("Animal", -1, "a being: it moves"),
        Tag("dog", 0),
        Tag("Shih-Tzu", 1, "small"),
        Tag("cat", 0),
        Tag("café"),
    ]
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="tree.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tree(tmp_path / name)

    return read


def document(*tags, version=1):
    lines = ",\n".join(map(json.dumps, tags))
    return f'{{"format": "imagetaxa-tree", "version": {version}, "tags": [\n{lines}\n]}}'


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \t\n\n  \n"),
        TEXT.replace("    ", "\t"),
        TEXT.replace("    ", "  "),
        TEXT.replace("    ", "\xa0\xa0"),
        "".join(f"  {line}\n" for line in TEXT.splitlines()),
        "# My tags\n" + TEXT.replace("    cat", "  # and\n    cat"),
        TEXT.replace("dog", "- dog:").replace("cat", "* cat"),
    ],
)
def test_text_as_people_save_it(read, text):
    assert read(text) == TREE


def test_a_plain_list_is_one_level_and_keeps_odd_names(read):
    tree = read("16:9\n#sunset\nParis, France\n[draft]\n")
    assert (tree.names, tree.parents) == (["16:9", "#sunset", "Paris, France", "[draft]"], [-1] * 4)


def test_printed_text_reads_back(read):
    assert read("\n".join(tree_text.indented(TREE))) == TREE


def test_json_keeps_every_field_and_the_order(tmp_path):
    dog = Tag("dog", 0, 'a "pet"\n{', ("chien",), "n02084071", ("a dog",), True)
    tree = Tree([Tag("animal"), Tag("犬"), dog])
    write_tree(tree, tmp_path / "any.name")
    assert read_tree(tmp_path / "any.name") == tree


def test_json_may_list_a_child_first(read):
    tree = read(document({"name": "dog", "parent": "Animal"}, {"name": "animal", "parent": None}))
    assert (tree.names, tree.parents) == (["animal", "dog"], [-1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n# none\n", "no tags"),
        ("dog\n\ncat\n  Dog\n", "line 4: 'Dog' repeats 'dog'"),
        ("a\n    b\n  c\n", "line 3: the indentation matches no level"),
        ("  a\nb\n", "line 2: the indentation matches no level"),
        ("a\n    b\n\tc\n", "line 3: .*mixes tabs and spaces"),
        ("a\n b\n", "line 2: .*one space"),
        ("a\n: a definition\n", "line 2: .*no name"),
        ("dog\ta pet\n", "line 1: a tab splits"),
        ("dog, cat, bird\n", "line 1: .*its own line"),
        ("".join("\t" * i + f"t{i}\n" for i in range(70)), "line 65: .*below level 64"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ('["dog", "cat"]', "not a tree"),
        ('{"format":\n oops}', "line 2: this is not JSON"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="nested"),
        (document({"name": "a"}, version=2), "upgrade"),
        (document("dog"), "Tag 1 is not an object"),
        (document({"name": "a", "definition": '{"['}, {"name": "A"}), "line 3: 'A' repeats"),
        (document({"name": "a"}, {"name": "b", "parent": "c"}), "line 3: its parent 'c' is no"),
        (document({"name": "a", "alias": ["b"]}), "line 2: 'alias' is no field"),
        (document({"name": "a", "aliases": "b"}), "line 2: .*a list of texts"),
        (document({"name": "a", "synset": "dog.n.01"}), "line 2: .*n02084071"),
        (document({"name": "a", "parent": "a"}), "line 2: a > a is a cycle"),
        (
            document(*({"name": name, "parent": parent} for name, parent in ("xa", "ab", "ba"))),
            "line 3: a > b > a is a cycle",
        ),
    ],
)
def test_faults_name_the_file_the_line_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"tree.txt.*{message}") as error:
        read(content)
    assert "\n" not in str(error.value)
