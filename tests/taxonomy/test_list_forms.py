"""Trees and vocabularies in the forms that people and other programs save."""

import time

import pytest

from lightning_app.commands.taxonomy_inputs import read_arguments
from lightning_app.data.labels import read_labels
from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree
from tests.support.vocabularies import read_names

TREE = Tree([Tag("animal"), Tag("dog", 0), Tag("pug", 1), Tag("cat", 0), Tag("food")])
PATHS = "animal > dog > pug\nanimal > cat\nfood\n"
IDS = "id,name,parent_id\n1,animal,\n2,dog,1\n3,pug,2\n4,cat,1\n5,food,\n"
LEVELS = "animal,dog,pug\nanimal,cat,\nfood,,\n"


@pytest.fixture
def file(tmp_path):
    def write(text, suffix=".txt"):
        path = tmp_path / f"list{suffix}"
        path.write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        *((".txt", PATHS.replace(" > ", s)) for s in (" > ", ">", " → ", " -> ", "|", "/", "\\")),
        (".txt", "animal\nanimal > dog\nanimal > dog > pug\nAnimal > cat\nfood\n"),
        (".txt", "animal > dog\ndog > pug\nanimal > cat\nfood\n"),
        (".txt", "1 - animal\n37 - animal > dog > pug\n5 - animal > cat\n412 - food\n"),
        (".txt", "./animal/dog/pug/\n./animal/cat/\n./food/\n"),
        (".txt", "animal\n├── dog\n│   └── pug\n│\n└── cat\nfood\n"),
        (".txt", ".\n├── animal/\n│\xa0\xa0 ├── dog/\n│\xa0\xa0 │   └── pug/\n│   └── cat/\n"
                 "└── food/\n\n6 directories, 0 files\n"),
        (".txt", "animal\n|-- dog\n|   `-- pug\n`-- cat\nfood\n"),
        (".txt", "Folder PATH listing\nC:.\n+---animal\n|   +---dog\n|   |   \\---pug\n"
                 "|   \\---cat\n\\---food\n"),
        (".txt", "1. animal\n   a. dog\n      i. pug\n   b. cat\n2. food\n"),
        (".txt", "1 animal\n1.1 dog\n1.1.1 pug\n1.2 cat\n2 food\n"),
        (".md", "# Tags\n\n- **animal**\n  + dog  # a pet\n    - [x] pug\n  + cat\n- food\n"),
        (".yaml", "---\nanimal:\n  dog:\n    - pug\n  cat:\nfood:\n"),
        (".csv", IDS),
        (".csv", IDS.replace(",\n", ",NULL\n").replace("id,name,parent_id", "ID,Label,ParentID")),
        (".csv", IDS.replace(",1\n", ",1.0\n").replace(",\n", ",0\n")),
        (".csv", IDS.replace("parent_id", "parent")),
        (".txt", IDS.replace(",", "\t")),
        (".md", "| id | name | parent_id |\n|---|---|---|\n"
                + "".join(f"| {row.replace(',', ' | ')} |\n" for row in IDS.split()[1:])),
        (".csv", "category,subcategory,sub-subcategory\n" + LEVELS),
        (".csv", "Level 1,Level 2,Level 3\n" + LEVELS),
        (".csv", "order,family,genus\n" + LEVELS),
        (".csv", "category,subcategory,Sub Subcategory\nanimal,dog,pug\n,cat,\nfood,,\n"),
        (".csv", "subcategory,category,main category\npug,dog,animal\n,cat,animal\n,food,food\n"),
        (".csv", "parent,child\nanimal,dog\ndog,pug\nanimal,cat\n,food\n"),
        (".csv", "parent,child\nNULL,animal\nanimal,dog\ndog,pug\nanimal,cat\n-,food\n"),
        (".csv", "name,count\n" + PATHS.replace("\n", ",3\n")),
        (".csv", "name\n" + PATHS),
    ],
)  # fmt: skip
def test_every_form_gives_the_same_tree_and_vocabulary(file, suffix, text):
    assert read_tree(file(text, suffix)) == TREE
    assert read_names(file(text, suffix)) == TREE.names


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".txt", "1. robin\n2. wren\n"),
        (".txt", "1) robin\n3) wren\n"),
        (".txt", "1.\trobin\n2.\twren\n"),
        (".txt", "001.robin\n002.wren\n"),
        (".txt", "0: robin\n1: wren\n"),
        (".txt", "•\trobin\n•\twren\n"),
        (".txt", "# my birds\nrobin\n// rare\nwren\n"),
        (".txt", "```text\nrobin\nwren\u200b\n```\n"),
        (".txt", "n01558993 robin\nn01583000 wren\n"),
        (".txt", "robin: a small bird\nwren: A smaller bird\n"),
        (".txt", '["robin", "wren"]'),
        (".json", '[\n  "robin",\n  "wren"\n]\n'),
        (".csv", "category,subcategory\nrobin,\nrobin,\nwren,\n"),
        (".csv", "name,count\nrobin,3\nwren,4\nTotal,7\n"),
        (".csv", "#,name\n1,robin\n2,wren\n"),
        (".csv", "class,label\n0,robin\n1,wren\n"),
        (".csv", "label,category\n0,robin\n1,wren\n"),
        (".csv", "order,Common name\n1,robin\norder,Common name\n2,wren\n"),
    ],
)
def test_every_form_gives_the_same_flat_list(file, suffix, text):
    tree = read_tree(file(text, suffix))
    assert (tree.names, tree.parents) == (["robin", "wren"], [-1, -1])
    assert read_names(file(text, suffix)) == ["robin", "wren"]


@pytest.mark.parametrize(
    "names",
    [
        ["7 Up", "AC/DC", "3.5 inch disk", "AC", "16:9", "C# minor", "Symphony # 5", "#sunset"],
        ["1. FC Köln", "Hertha BSC", "1. FC Union Berlin"],
        ["1 euro", "2 euro"],
        ["1 - 5 people", "6 - 20 guests"],
        ["1. Bundesliga", "2. Bundesliga"],
        ["3.5 inch disk", "5.25 inch floppy"],
        ["age > 60", "age > 80"],
        ["<b>x</b>", "oak", "<script>alert(1)</script>"],
        ["<img src=x onerror=alert(1)>", "oak"],
        ["1/2 cup", "1/4 cup"],
        ["couch/sofa", "cup/mug"],
        ["Greater/Lesser Scaup", "Greater/Lesser Yellowlegs", "Smew", "Ruff"],
        ["[Domestic] Mallard", "Junco (Oregon)", "Warbler, Yellow", "Pigeon [feral]", "[draft]"],
        ["A. lyrata", "B. napus", "C. elegans"],
        ["tench, Tinca tinca", "class, classroom"],
    ],
)
def test_names_that_resemble_marks_are_kept(file, names):
    tree = read_tree(file("\n".join(names)))
    assert (tree.names, set(tree.parents)) == (names, {-1})
    assert read_names(file("\n".join(names))) == names


def test_a_name_that_resembles_a_header_does_not_hide_those_above_it(file):
    assert read_names(file("oak\ntag, label\nelm\n", ".csv")) == ["oak", "tag, label", "elm"]


def test_a_top_tag_without_a_row_may_look_like_no_parent(file):
    tree = read_tree(file("parent,child\nNA,Canada\nEU,France\n", ".csv"))
    assert tree.path(tree.find("Canada")) == ["NA", "Canada"]


def test_a_json_list_is_read_literally(file):
    assert read_tree(file('["red/white", "red/blue"]')).names == ["red/white", "red/blue"]
    assert read_names(file('["## x", "***"]')) == ["## x", "***"]


def test_a_vocabulary_keeps_subtitles(file):
    assert read_names(file("Alien: The Return\nbird: robin")) == [
        "Alien: The Return",
        "bird: robin",
    ]


def test_lightroom_synonyms_are_aliases(file):
    path = file("[PLACES]\n\tbeach\n\t\t{seaside}\n\t\t{shore}\n\t\tdune\n[draft]\n")
    beach = Tag("beach", 0, aliases=("seaside", "shore"))
    assert read_tree(path) == Tree([Tag("PLACES"), beach, Tag("dune", 1), Tag("draft")])
    assert read_names(path) == ["PLACES", "beach", "dune", "draft"]


def test_a_printed_search_result_reads_back(file):
    tree = read_tree(file("animal > dog (also hound, cur): a pet\n"))
    assert tree == Tree([Tag("animal"), Tag("dog", 0, "a pet", ("hound", "cur"))])


def test_a_path_may_be_an_argument():
    assert read_arguments(["oak", "pet > pug: small"]) == [
        *(Tag("oak"), Tag("pet"), Tag("pug", 1, "small"))
    ]


def test_a_column_after_the_levels_is_read_or_reported(file, caplog):
    assert read_tree(file("category,subcategory,Item\n" + LEVELS, ".csv")) == TREE
    assert read_tree(file("category,subcategory,count\nanimal,dog,3\n", ".csv")).parents == [-1, 0]
    assert not caplog.text
    assert "pug" not in read_tree(file("category,subcategory,race\n" + LEVELS, ".csv")).names
    assert "ignoring the column race" in caplog.text


def test_headings_that_are_read_as_comments_are_reported(file, caplog):
    assert read_tree(file("# Tags\n- dog\n- rice\n", ".md")).names == ["dog", "rice"]
    assert not caplog.text
    assert read_tree(file("# Pets\r\n- dog\r\n# Food\r\n\r\n- rice", ".md")).parents == [-1, -1]
    assert "starts a comment" in caplog.text


def test_levels_to_the_left_of_the_names_are_their_ancestors(file, caplog):
    path = file("category,name\nanimal,dog\nanimal,cat\n,beach\n", ".csv")
    assert read_tree(path) == Tree([Tag("animal"), Tag("dog", 0), Tag("cat", 0), Tag("beach")])
    assert read_names(path) == ["dog", "cat", "beach"]
    assert read_tree(file("name,supercategory\ndog,animal\n", ".csv")).path(1) == ["animal", "dog"]
    assert read_tree(file("name,category\ndog,animal\n", ".csv")).names == ["dog"]
    assert "ignoring the column category" in caplog.text


@pytest.mark.parametrize("read", [read_tree, read_names])
@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".txt", "{\\rtf1\\ansi\n\\f0 robin\\\nwren}", "rich text"),
        (".html", "<ul>\n<li>robin</li>\n</ul>\n", "HTML or XML"),
        (".txt", "<li>robin</li>\n<li>wren</li>\n", "HTML or XML"),
        (".txt", "<birds>\n <name>robin</name>\n</birds>\n", "HTML or XML"),
        (".ttl", "@prefix skos: <x> .\n", "Turtle"),
        (".xlsx", "PK\3\4\0", "spreadsheet: save it as CSV"),
        (".json", '{"0": "robin"}', "not a tree or a list of names"),
        (".txt", "['robin',\n 'wren']", "line 1: invalid JSON"),
        (".txt", "birds = [\nrobin\nwren\n]\n", "line 1: this is markup"),
        (".md", "robin\n## Wrens\nwren\n", "line 2: this is markup"),
        (".yaml", "path: data\nnames:\n  0: robin\n  1: wren\n", "line 2: these are settings"),
        (".yaml", "birds: [robin, wren]\n", "line 1: this is a list in brackets"),
        (".txt", "0 robin\n1 wren\n", "line 1: the lines are numbered"),
        (".txt", "1. robin\n1. wren\n", "line 1: the lines are numbered"),
        (".txt", "1979: Alien\n1982: Tron\n", "line 1: the lines are numbered"),
        (".txt", "a. robin\nb. wren\n", "line 1: the lines are numbered"),
    ],
)
def test_other_formats_and_ambiguous_lists_are_refused(file, read, suffix, text, message):
    with pytest.raises(InputError, match=f"list{suffix}.*{message}"):
        read(file(text, suffix))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IDS.replace("pug,2", "pug,9"), "line 4: its parent '9' is missing"),
        (IDS.replace("3,pug", "2,pug"), "line 4: 'dog' has the id 2 too"),
        (IDS.replace("animal,", "animal,3"), "line 2: .* is a cycle"),
        ("name,parent_id\nanimal,\ndog,1\n", "line 3: .*add a column headed id"),
        ("category,subcategory\nanimal,other\nfood,other\n", "line 3: 'other' repeats"),
    ],
)
def test_an_inconsistent_table_is_refused(file, text, message):
    with pytest.raises(InputError, match=message):
        read_tree(file(text, ".csv"))


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_long_runs_of_spaces_are_ignored(file, suffix):
    spaces = " " * 200_000
    assert read_names(file(f"robin{spaces}\n{spaces}\nwren\n", suffix)) == ["robin", "wren"]
    assert read_labels(file(f"{spaces}\na.jpg,robin{spaces}\n", suffix)) == {"a.jpg": "robin"}
    with pytest.raises(InputError, match="line 2: the name has over 500 characters"):
        read_names(file(f"robin\nblue{spaces}jay\n", suffix))


@pytest.mark.parametrize("unit", [" ", ",", '"', "|", "-", "1.", ": ", "[", "> ", "/a", "sub", "l"])
def test_a_long_line_takes_linear_time(file, unit):
    run = unit * (30_000 // len(unit))
    start = time.process_time()
    for text in (f"a{run}b\n", f"{run}b,name\nc: {run}d\n"):
        for read, suffix in [(read_names, ".txt"), (read_tree, ".csv"), (read_labels, ".csv")]:
            try:
                read(file(text, suffix))
            except InputError as error:
                assert "\n" not in str(error)
    assert time.process_time() - start < 3  # One quadratic scan takes longer than this.
