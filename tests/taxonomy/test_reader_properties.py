"""Seeded property tests of the tree, vocabulary and label readers."""

import csv
import io
import json
import random

import pytest

from lightning_app.data.labels import read_labels
from lightning_app.errors import InputError
from lightning_app.taxonomy.io import exports
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree
from tests.support.vocabularies import read_names

NAMES = ["7 Up", "AC/DC", "3.5 inch disk", "Junco (Oregon)", "Rüppell's Griffon", "猫", "16:9"]
NAMES += ["St. Helena Rail", "t-shirt", "#sunset", "C++", '5" disk', "R&B", "Pigeon [feral]"]
NAMES += ["dog", "oak", "Blue Jay", "pie"]
PIECES = [*"\n\n\n\t ,;|\"'-/:>{}[]#.\\", "  ", ": ", " > ", "├── ", "1. ", "2. ", "1.1 ", "\r"]
PIECES += ["name", "parent", "id", "parent_id", "category", "subcategory", "key", "dog", "é", "1"]
STARTS = ["", "", "id,name,parent_id\n", "category,subcategory\n", "parent,child\n", "key,name\n"]


def random_tree(rng):
    """Return a tree of several levels, with its tags in depth-first order."""
    tags, branch = [], []
    for index, name in enumerate(rng.sample(NAMES, rng.randint(3, len(NAMES)))):
        branch = branch[: 1 if index == 1 else rng.randint(0, len(branch))]
        tags.append(Tag(name, branch[-1] if branch else -1))
        branch.append(index)
    return Tree(tags)


def table(rng, rows):
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator="\n")
    writer.writerows(rows)
    return text.getvalue()


def shuffled_columns(rng, rows):
    order = rng.sample(range(len(rows[0])), len(rows[0]))
    return [[row[column] for column in order] for row in rows]


def save(rng, path, text):
    """Write text with a random byte-order mark, line end and end of file."""
    text = rng.choice(["", "\ufeff"]) + text.rstrip("\n") + rng.choice(["", "\n", "\n\n"])
    path.write_bytes(text.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode())
    return path


def forms(rng, tree):
    """Yield the tree in each form, as (file name, text)."""
    paths = [tree.path(index) for index in range(len(tree))]
    yield "a.txt", "\n".join(exports.indented(tree))
    yield "a.txt", exports.lightroom(tree)
    yield "a.txt", "\n".join(exports.search(tree, ""))
    yield "a.txt", "\n".join(" > ".join(p) for i, p in enumerate(paths) if i not in tree.parents)
    yield "a.txt", "\n".join("│   " * (len(p) - 1) + "├── " + p[-1] for p in paths)
    yield "a.txt", "\n".join("\t" * len(p) + f"{i}. {p[-1]}" for i, p in enumerate(paths, 1))
    yield "a.json", json.dumps(tree.to_dict(), indent=1)
    ids = [*rng.sample(range(1, 1000), len(tree)), ""]
    rows = [[ids[i], tag.name, ids[tag.parent]] for i, tag in enumerate(tree.tags)]
    yield "a.csv", table(rng, shuffled_columns(rng, [["id", "name", "parent_id"], *rows]))
    rows = [[path[-1], "".join(path[-2:-1])] for path in paths]
    yield "a.csv", table(rng, shuffled_columns(rng, [["name", "parent"], *rows]))
    levels = max(map(len, paths))
    rows = [[f"level {n}" for n in range(levels)], *(p + [""] * (levels - len(p)) for p in paths)]
    yield "a.csv", table(rng, shuffled_columns(rng, rows))


@pytest.mark.parametrize("seed", range(30))
def test_any_tree_reads_back_from_every_form(tmp_path, seed):
    rng = random.Random(seed)
    tree = random_tree(rng)
    for name, text in forms(rng, tree):
        path = save(rng, tmp_path / name, text)
        assert read_tree(path) == tree, text
        assert read_names(path) == tree.names, text


@pytest.mark.parametrize("seed", range(30))
def test_any_vocabulary_reads_back_from_every_form(tmp_path, seed):
    rng = random.Random(seed)
    names = rng.sample([*NAMES, "tench, Tinca tinca", "Alien: The Return"], rng.randint(3, 12))
    mark = rng.choice(["", "- ", "• ", "{}. ", "{}) ", "{}\t"])
    for name, text in [
        ("a.txt", "\n".join(mark.format(i) + name for i, name in enumerate(names, 1))),
        ("a.txt", "\n".join(" " * rng.randint(0, 1) + name + "\t" for name in names)),
        ("a.json", json.dumps(names, indent=rng.choice([None, 2]))),
        ("a.csv", table(rng, [["name"], *([name] for name in names)])),
        ("a.csv", table(rng, shuffled_columns(rng, [("id", "name"), *enumerate(names)]))),
    ]:
        assert read_names(save(rng, tmp_path / name, text)) == names, text


@pytest.mark.parametrize("seed", range(30))
def test_any_labels_read_back_from_any_table(tmp_path, seed):
    rng = random.Random(seed)
    keys = ["".join(rng.choices('ab é/\\,;|"', k=5)) + f"{i}.jpg" for i in range(rng.randint(1, 9))]
    labels = {f"x{key}": rng.choice([*NAMES, "a, b", "c;d"]) for key in keys}
    rows = [
        ("key", "name", "note"),
        *((*pair, rng.choice(["", "a\nb", "x; y", "key"])) for pair in labels.items()),
    ]
    text = rng.choice(["", "My labels\n\n"]) + table(rng, shuffled_columns(rng, rows))
    assert read_labels(save(rng, tmp_path / "a.csv", text)) == labels


@pytest.mark.parametrize("seed", range(5))
def test_any_text_gives_clean_names_or_a_one_line_error(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(150):
        text = rng.choice(STARTS) + "".join(rng.choices(PIECES, k=rng.randint(0, 14)))
        path = save(rng, tmp_path / rng.choice(["a.txt", "a.csv"]), text)
        for read in (read_names, lambda p: read_tree(p).names, lambda p: read_labels(p).values()):
            try:
                names = read(path)
            except InputError as error:
                assert path.name in str(error), text
                assert "\n" not in str(error), text
            else:
                assert all(name == name.strip() and "\n" not in name for name in names), text
