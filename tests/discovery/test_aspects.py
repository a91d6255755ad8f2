"""`--by`, short vocabularies and definitions."""

from collections import Counter
from importlib.resources import files

import pytest

import imagetaxa as api
from lightning_app.embedding.index import SHIPPED, Index
from lightning_app.errors import InputError
from lightning_app.taxonomy.words import vocabulary
from tests.support.word_directions import find

ANIMALS = ["goat + goat + beach", "goat + goat + forest", "owl + owl + beach", "owl + owl + forest"]


def test_the_aspect_decides_the_groups_and_the_names():
    names = find([*ANIMALS * 12, *["other"] * 12], by="place")[1].names()
    assert list(names) == ["beach", "forest"] * 24 + ["other"] * 12
    assert Counter(find(ANIMALS * 12)[1].names())["beach"] == 0


def test_a_short_vocabulary_decides_them_too_by_its_definitions():
    run = find(ANIMALS * 12, vocabulary=["P1: a beach.", "P2: forest", "P3: kitchen"])[1]
    assert list(run.names()) == ["P1", "P2"] * 24
    assert {it.name: it.definition for it in run.labels} == {"P1": "a beach.", "P2": "forest"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["D01: crazing, a network of cracks"], {"D01": "crazing, a network of cracks"}),
        (["PLU-4000: aubergine", "PLU-4001: Leek"], {"PLU-4000": "aubergine", "PLU-4001": "leek"}),
        (["dog: n02084071", "Birne: a pear"], {"dog": "dog", "Birne": "pear"}),
        (["Alien: The Return"], {"Alien: The Return": "alien: the return"}),
        (["bird: jay", "bird: owl"], {"bird: jay": "bird: jay", "bird: owl": "bird: owl"}),
    ],
)
def test_a_file_and_a_list_give_the_same_names_and_texts(lines, expected, tmp_path):
    (path := tmp_path / "names.txt").write_text("\n".join(lines))
    for found in vocabulary.load_candidates(str(path), False), vocabulary.listed_candidates(lines):
        assert {candidate.name: candidate.text for candidate in found} == expected


@pytest.mark.parametrize("other", [{"vocabulary": ["oak"]}, {"method": "paper"}])
def test_an_aspect_needs_the_default_method_and_its_names(other):
    with pytest.raises(InputError, match="`by`"):
        api.discover("photos", by="place", **other)


def test_the_shipped_table_has_every_list_and_the_indexes_every_prompt():
    indexed = {text for path in SHIPPED.glob("*.npz") for text in Index(path).texts()}
    aspects = ["subject", "place", "activity", "colour", "material", "texture", "kind"]
    rows = [row for it in aspects for row in vocabulary.default_candidates(it, sensitive=True)]
    assert {row.prompt for row in rows} <= indexed
    lists = (files("lightning_app.taxonomy") / "data" / "names").iterdir()
    assert {f"{topic}.txt" for row in rows for topic in row.topics} == {it.name for it in lists}


def test_sensitive_names_of_the_lists_need_the_setting():
    usual, whole = ({it.name for it in vocabulary.default_candidates("subject", s)} for s in (0, 1))
    assert {"prison cell", "black", "praying", "protesting"} <= whole - usual
    assert {"hugging", "polar bear"} <= usual
