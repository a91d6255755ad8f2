import json

import pytest

from lightning_app.errors import InputError
from lightning_app.taxonomy.io import exports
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
def test_text_variants_give_the_same_tree(read, text):
    assert read(text) == TREE


def test_a_plain_list_is_one_level_and_keeps_odd_names(read):
    tree = read("16:9\n#sunset\nParis, France\n[draft]\n")
    assert (tree.names, tree.parents) == (["16:9", "#sunset", "Paris, France", "[draft]"], [-1] * 4)


def test_printed_text_reads_back(read):
    assert read("\n".join(exports.indented(TREE))) == TREE


def test_json_keeps_every_field_and_the_order(tmp_path):
    dog = Tag("dog", 0, 'a "pet"\n{', ("chien",), "n02084071", ("a dog",), True)
    tree = Tree([Tag("animal"), Tag("犬"), dog])
    write_tree(tree, tmp_path / "any.name")
    assert read_tree(tmp_path / "any.name") == tree


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    write_tree(TREE, "~/tree.json")
    assert read_tree("~/tree.json") == read_tree(tmp_path / "home" / "tree.json") == TREE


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
        ("dog\ta pet\n", "line 1: the name contains a tab"),
        ("dog, cat, bird\n", "line 1: .*its own line"),
        ("".join("\t" * i + f"t{i}\n" for i in range(70)), "line 65: .*over 64 levels deep"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        ('{"dog": "cat"}', "not a tree"),
        ('{"format":\n oops}', "line 2: invalid JSON"),
        pytest.param('{"a":' * 100_000, "nested too deeply", id="nested"),
        (document({"name": "a"}, version=2), "upgrade"),
        (document("dog"), "Tag 1 is not an object"),
        (document({"name": "a", "definition": '{"['}, {"name": "A"}), "line 3: 'A' repeats"),
        (
            document({"name": "a"}, {"name": "b", "parent": "c"}),
            "line 3: its parent 'c' is missing",
        ),
        (document({"name": "a", "alias": ["b"]}), "line 2: unknown field 'alias'"),
        (document({"name": "a", "aliases": "b"}), "line 2: .*a list of strings"),
        (document({"name": "a", "synset": "dog.n.01"}), "line 2: .*n02084071"),
        (document({"name": "a", "parent": "a"}), "line 2: a > a is a cycle"),
        (
            document(*({"name": name, "parent": parent} for name, parent in ("xa", "ab", "ba"))),
            "line 3: a > b > a is a cycle",
        ),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=f"tree.txt.*{message}") as error:
        read(content)
    assert "\n" not in str(error.value)


TABLE = (
    "name,parent,definition\nAnimal,,a being: it moves\ndog,Animal,\nShih-Tzu,dog,small\n"
    "cat,animal,\ncafé,,\n"
)
OUTLINE = "Animal: a being: it moves,,\n,dog,\n,,Shih-Tzu: small\n,cat,\ncafé,,\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        *(TABLE.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "sep=;\n" + TABLE.replace(",", ";"),
        "My tags,,\n,,\n" + TABLE.replace("name,parent", "Tag,PARENT").replace("cat,", ",,\ncat,"),
        TABLE.replace(",\n", "\n"),
        "".join(f"7,{line},\n" for line in TABLE.splitlines()),
        TABLE.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        OUTLINE,
        OUTLINE.replace(",", ";"),
        "Keywords\n" + TEXT,
    ],
)
def test_spreadsheet_variants_give_the_same_tree(read, text):
    assert read(text, "tree.CSV") == TREE


def test_columns_saved_as_tabbed_text_are_levels(read):
    assert read(OUTLINE.replace(",", "\t")) == TREE


def test_escaped_and_quoted_names_in_a_table_are_restored(read):
    tree = read('name,size\n\'=1+1,2\n"Paris, France",3\nlabel,4\n', "tree.csv")
    assert tree.names == ["=1+1", "Paris, France", "label"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Tags\ndog\ncat\n", "line 1: 'Tags' looks like a header"),
        ("a.txt", "My pets\n\ndog\ncat\n", "line 1: 'My pets' looks like a title"),
        ("a.txt", "1 dog\n2 cat\n", "line 1: the lines are numbered"),
        ("a.txt", "dog;pet\ncat;pet\n", "line 1: the lines have columns"),
        ("a.txt", 'dog\n"Paris, France"\n', "line 2: this is a row of a table"),
        ("a.csv", "dog,pet\ncat,pet\n", "no column headed name"),
        ("a.csv", "name\ndog\nParis, France\n", "line 3: the row has too many cells"),
        ("a.csv", 'name\n"dog\ncat\n', "line 2: a quote is never closed"),
        ("a.csv", 'name,size\n"dog\ncat",2\n', "line 2: .*line break"),
        ("a.csv", "name,Name\ndog,cat\n", "line 1: two columns are headed name"),
        ("a.csv", "name,parent\n\ndog,pet\n", "line 3: its parent 'pet' is missing"),
    ],
)
def test_ambiguous_files_are_rejected(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(content, name)


def test_a_tree_may_be_as_deep_as_the_limit(read):
    assert max(read("".join("\t" * i + f"t{i}\n" for i in range(64))).depths) == 63
    chain = [{"name": f"t{i}", "parent": f"t{i - 1}" if i else None} for i in range(65)]
    with pytest.raises(InputError, match="line 66: 't64' is over 64 levels deep"):
        read(document(*chain))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: "".join(f"t{i}\n" for i in range(100_001)), "over 100,000 tags"),
        (lambda: document(*[{}] * 100_001), "over 100,000 tags"),
        (lambda: "\n" * 1_000_001, "over 1,000,000 lines"),
        (lambda: "a" * 501, "over 500 characters"),
    ],
)
def test_size_limits_are_enforced(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content())


def test_a_huge_file_is_rejected_before_it_is_read(tmp_path):
    with (tmp_path / "film.txt").open("wb") as file:
        file.truncate(100_000_001)
    with pytest.raises(InputError, match="over 100 MB"):
        read_tree(tmp_path / "film.txt")
