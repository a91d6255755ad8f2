"""The default method's names, on synthetic embeddings in which each word is a direction."""

from collections import Counter

import pytest

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.build.growth import grow
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import synset_id
from lightning_app.taxonomy.words.depictable import depictable_senses
from tests.support.problems import numbered_images
from tests.support.word_directions import BREEDS, GUESSES, find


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
    later = Classifier.fit(problem, findings, Tuning()).sort(numbered_images(*views))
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
