"""Zero-shot tagging on synthetic views, in which each name is a random direction."""

import re
import zlib
from functools import cache

import pytest
import torch
import torch.nn.functional as F

from lightning_app.tagging.zero_shot.alternatives import Alternatives
from lightning_app.tagging.zero_shot.relations import ancestors, locate
from lightning_app.tagging.zero_shot.rivals import Rivals
from lightning_app.tagging.zero_shot.tagger import ZeroShotTagger
from lightning_app.tagging.zero_shot.translation import translate
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import senses, synset_by_id
from lightning_app.taxonomy.words.entry_level import entry_words, zipf

WIDTH = 1024


@cache
def direction(name):
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    return F.normalize(torch.randn(WIDTH, generator=generator), dim=0)


def encode(texts):
    """Embed each text as its tag's direction, plus an offset that gives realistic cosines."""
    names = (re.sub(r"^a photo of a |\.$|:.*", "", text) for text in texts)
    return F.normalize(torch.stack([*map(direction, names)]) + 5 * direction("any text"))


def photo(*regions):
    """Return views [1, 10, D]. Each of `regions` maps names to their strength in one region."""
    blank = torch.zeros(WIDTH)
    own = [sum(strength * direction(name) for name, strength in it.items()) for it in regions]
    views = torch.stack([sum(own, blank), *own, *[blank] * (9 - len(own))])
    return F.normalize(0.8 * views + direction("any photo"), dim=-1)[None]


def scores(names, views):
    found = ZeroShotTagger(Tree(map(Tag, names)), encode)(views)[0]
    return dict(zip(names, found.tolist(), strict=True))


def passing(found):
    return {name for name, score in found.items() if score >= 0.5}


def test_tags_that_can_be_true_together_do_not_compete():
    views = photo({"man": 1, "surfer": 1}, {"water": 1})
    together = scores(["man", "surfer", "water", "piano"], views)
    assert passing(together) == {"man", "surfer", "water"}
    for name in ("surfer", "water"):
        assert together[name] == pytest.approx(scores([name], views)[name], abs=1e-5)


def test_person_keeps_its_score_in_a_list_with_man_and_woman():
    views = photo({"man": 1})
    found = scores(["person", "man", "woman"], views)
    assert passing(found) == {"person", "man"}
    assert found["person"] == pytest.approx(scores(["person"], views)["person"], abs=1e-5)


@pytest.mark.parametrize("lead", [0, 0.01, 0.05, 0.5])
def test_one_dog_gets_at_most_one_breed(lead):
    views = photo({"dog": 1, "beagle": 1 + lead, "basset": 1, "poodle": 1})
    found = passing(scores(["dog", "beagle", "basset", "poodle"], views))
    assert "dog" in found
    assert len(found) <= 2


def test_a_breed_is_added_only_with_strong_evidence():
    names = ["dog", "beagle", "poodle"]
    assert passing(scores(names, photo({"dog": 1, "beagle": 1.4}))) == {"dog", "beagle"}
    assert passing(scores(names, photo({"dog": 1, "beagle": 0.8}))) == {"dog"}


def test_the_shares_of_alternatives_by_hand():
    tree = Tree(map(Tag, ["terrier", "Airedale", "poodle", "piano"]))
    positions = [locate(tag) for tag in tree.tags]
    share = Alternatives(positions, tree.names, ancestors(tree, positions), torch.device("cpu"))
    fits = torch.tensor([1.0, 2, 5, 100]).log().expand(1, 3, 4)
    torch.testing.assert_close(share(fits), torch.tensor([[3 / 8, 2 / 8, 5 / 8, 1]]))


@pytest.mark.parametrize("names", [["man", "boy"], ["apple", "pomegranate"], ["edamame", "pea"]])
def test_rivals_share_one_thing_but_not_two(names):
    first, second = names
    assert passing(scores(names, photo({first: 1.5, second: 1.4}))) == {first}
    assert passing(scores(names, photo({first: 1.4, second: 1.5}))) == {second}
    assert passing(scores(names, photo({first: 1.5}, {second: 1.4}))) == {first, second}


def test_the_probabilities_of_rivals_by_hand():
    positions = [locate(Tag(name)) for name in ("dog", "beagle", "cat", "grass")]
    similarities = torch.tensor([1.0, 6, 1, 100]).log().expand(1, 3, 4)
    found = Rivals(positions, torch.device("cpu"))(torch.tensor([[0.9, 0.5, 1, 0.7]]), similarities)
    torch.testing.assert_close(found, torch.tensor([[3 / 4, 0.5, 1 / 4, 0.7]]))


def test_a_subtype_needs_no_help_from_its_entry_level_word():
    assert passing(scores(["pasta", "ramen"], photo({"ramen": 1.5}))) == {"pasta", "ramen"}


def test_a_chart_gets_its_kind_and_only_what_a_page_can_be():
    names = ["picture", "chart", "screenshot", "text", "table", "dog", "money", "xqzzy"]
    mentioned = [{name: 1.5} for name in names[3:]]
    assert passing(scores(names, photo(*mentioned))) == set(names[3:])
    found = passing(scores(names, photo(*mentioned, *[{"a bar chart": 0.6}] * 4)))
    assert found == {"picture", "chart", "text", "table", "xqzzy"}


def test_scores_do_not_depend_on_the_batch():
    views = F.normalize(torch.randn(5, 10, WIDTH, generator=torch.manual_seed(0)), dim=-1)
    tagger = ZeroShotTagger(Tree(map(Tag, ["man", "beagle", "chart", "apple"])), encode)
    torch.testing.assert_close(tagger(views), torch.cat(list(map(tagger, views.split(1)))))


def test_a_tag_outside_wordnet_is_scored():
    names = ["xqzzy", "wrrble"]
    assert passing(scores(names, photo({"xqzzy": 1.5}))) == {"xqzzy"}


def test_a_users_definition_overrides_the_default_tree():
    assert locate(Tag("plant")).exact
    assert not locate(Tag("plant", definition="a factory")).exact


@pytest.mark.parametrize("name", ["granddaughter", "son", "wife", "tourist", "beggar", "criminal"])
def test_the_default_tree_guesses_nothing_that_a_photo_cannot_show(name):
    assert default_tree().find(name) is None


def test_sensitive_keeps_kinship():
    assert default_tree(sensitive=True).find("granddaughter") is not None


def test_no_entry_level_word_is_sensitive():
    assert not [word.tag.name for word in entry_words().values() if word.tag.sensitive]


def test_word_frequency_depends_on_the_sense_and_is_lower_for_phrases():
    dog, tin_can = synset_by_id("n02084071"), synset_by_id("n02946921")
    assert zipf("dog", dog) > zipf("can", tin_can) > zipf("beagle") > zipf("dowitcher")
    assert zipf("dog", senses("dog")[1]) == zipf("dog")  # a sense with no corpus count
    assert zipf("beagle dog") < zipf("beagle") - 1


def test_an_embedding_without_regions_is_tagged():
    assert passing(scores(["dog", "piano"], photo({"dog": 1})[:, :1])) == {"dog"}


@pytest.mark.parametrize("english", ["hot dog", "Hot_Dog", "hot-dog"])
def test_a_translation_never_repeats_a_name_of_the_list(english):
    def encode_german(texts):
        return encode([it.replace("wurst", "hot dog").replace("katze", "cat") for it in texts])

    def translated(*names):
        return [tag.name for tag in translate(list(map(Tag, names)), encode_german)]

    assert translated("Wurst", "Katze") == ["hot dog", "cat"]
    assert translated("Wurst", "Katze", english) == ["Wurst", "cat", english]
