"""The default method's names, on synthetic embeddings in which each word is a direction."""

import re
import zlib
from collections import Counter
from functools import cache

import pytest
import torch
import torch.nn.functional as F

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import describe
from lightning_app.discovery.methods import default
from lightning_app.discovery.plain import PlainLexicon, plain_names
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.build.growth import grow
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import synset_id
from lightning_app.taxonomy.words.depictable import depictable_senses
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows

WIDTH = 512
BREEDS = """beagle poodle collie pug dalmatian whippet basenji samoyed borzoi saluki keeshond vizsla
papillon rottweiler weimaraner bloodhound schipperke kuvasz komondor briard""".split()  # noqa: SIM905
GUESSES = ["wife", "grandchild", "adoptive parent", "nationalist", "unemployed person", "hostage"]
GUESSES += ["mother", "tourist", "millionaire", "thief", "widow", "refugee", "liar", "immigrant"]


@cache
def direction(word):
    generator = torch.Generator().manual_seed(zlib.crc32(word.encode()))
    return F.pad(F.normalize(torch.randn(WIDTH - 1, generator=generator), dim=0), (0, 1))


def meaning(name):
    """Return a name's embedding. A breed is similar to `dog`, and each of `GUESSES` to `woman`."""
    if len(words := re.split(" in | on a ", name)) > 1:
        return F.normalize(sum(map(meaning, words)), dim=0)
    kind = "dog" if name in BREEDS else "woman" if name in GUESSES else name
    return F.normalize(direction(name) + direction(kind), dim=0)


def encode(texts):
    names = (re.sub(r"^a photo of an? |\.$|,.*", "", text) for text in texts)
    return torch.stack([*map(meaning, names)])


def find(photos, k=None, labels=(), sensitive=False):
    """Run the default method, and return the problem and the findings.

    Each photo is given as the words that it shows, joined by " + ". The first photos get `labels`.
    """
    known = list(dict.fromkeys(labels))
    vocabulary = plain_names([*BREEDS, *GUESSES], sensitive)
    names = known + [name for name in vocabulary if name not in known]
    lexicon = PlainLexicon(names, encode(names), encode, True, sensitive, len(known))
    generator = torch.Generator().manual_seed(0)
    shown = torch.stack([sum(map(meaning, photo.split(" + "))) for photo in photos])
    noise = F.normalize(torch.randn(2, *shown.shape, generator=generator), dim=2)
    # A real model's cosines between images and texts are about 0.1. No text has the last axis.
    images = F.normalize(0.15 * shown + 0.1 * noise[0] + torch.eye(WIDTH)[-1])
    features = F.normalize(shown + 0.7 * noise[1])
    classes = [*map(known.index, labels), *[UNLABELLED] * (len(photos) - len(labels))]
    problem = Problem(UnitRows(images), UnitRows(features), torch.tensor(classes), lexicon)
    found = default.discover(problem, k, "normal", 0, Tuning())
    return problem, describe(problem, found, EmbeddedImages.numbered(images, features), Tuning())


def names(photos, **options):
    return Counter(find(photos, **options)[1].names())


def test_twenty_beagles_are_one_category_of_beagles():
    assert names(["beagle"] * 20) == {"beagle": 20}


def test_forty_mixed_dogs_are_dogs():
    assert names(BREEDS * 2, k=1) == {"dog": 40}


def test_each_category_is_named_at_its_own_level_of_detail():
    photos = ["beagle"] * 20 + ["swimming"] * 20 + ["cat"] * 20
    assert names(photos) == {"beagle": 20, "swimming": 20, "cat": 20}


def test_one_subject_in_two_settings_gets_a_phrase_and_no_synonym():
    photos = ["dog + dog + beach"] * 20 + ["dog + dog + snow"] * 20 + ["cat"] * 20
    problem, findings = find(photos, k=3)
    by_name = {category.name: category for category in findings.labels}
    [phrase] = by_name.keys() & {"dog on a beach", "dog in snow"}
    assert by_name.keys() == {"dog", "cat", phrase}
    assert {row // 20 for row, name in enumerate(findings.names()) if name == phrase} == {
        phrase == "dog in snow"
    }
    assert (by_name[phrase].synset, by_name["dog"].synset) == ("", "n02084071")

    tree, _ = grow(Tree([Tag("dog")]), [Tag(phrase, synset=by_name[phrase].synset or None)])
    assert tree.path(tree.find(phrase)) == ["dog", phrase]
    views = problem.embeddings.raw + 1e-3, problem.features.raw  # so their hashes differ
    later = Classifier.fit(problem, findings, Tuning()).sort(EmbeddedImages.numbered(*views))
    assert later.assignments.tolist() == findings.assignments.tolist()


@pytest.mark.parametrize("guess", GUESSES)
def test_no_name_or_runner_up_guesses_about_a_person(guess):
    [category] = find([f"{guess} + {guess}"] * 10, k=1)[1].labels
    assert category.name == "woman"
    assert not set(category.runners_up) & set(GUESSES)


def test_sensitive_allows_names_that_guess_about_a_person():
    assert names(["nationalist + nationalist + person"] * 20, k=1, sensitive=True) == {
        "nationalist": 20
    }


@pytest.mark.parametrize("name", ["culture", "transition", "genus canis", "jail"])
def test_abstract_taxonomic_and_sensitive_names_are_not_depictable(name):
    assert not depictable_senses(name, sensitive=False)


@pytest.mark.parametrize(
    ("label", "shown", "sense"),
    [
        ("dog", "dog", "n02084071"),
        ("dogs", "dog", "n02084071"),
        ("bike", "bicycle", "n02834778"),
        ("bike", "motorcycle", "n03790512"),
        ("pepper", "cat", ""),
        ("Rex", "dog", ""),
    ],
)
def test_a_label_takes_the_sense_that_its_photos_show(label, shown, sense):
    [category] = find([shown] * 10, k=1, labels=[label] * 5)[1].labels
    assert (category.name, category.synset) == (label, sense)


def test_the_default_trees_sense_comes_first():
    assert synset_id(depictable_senses("dog", sensitive=False)[0]) == "n02084071"
