import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_app.commands.taxonomy_inputs import similarities
from lightning_app.sheets import write_csv
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.growth import grow
from lightning_app.taxonomy.build.sense_images import rescore_with_images
from lightning_app.taxonomy.senses import wordnet_sense
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.tree_files import read_tree

CRANE_BIRD, CRANE_MACHINE = "n02012849", "n03126707"
HEADER = ["name", "synset", "definition", "size", "runners_up", "confidence"]


@pytest.fixture
def build(imagetaxa):
    """Return a function that builds tree.json from `|`-separated lines."""

    def build(lines, *options):
        Path("tags.txt").write_text(lines.replace("|", "\n"), encoding="utf-8")
        imagetaxa("taxonomy", "build", "tags.txt", "--out", "tree.json", *options)
        return read_tree("tree.json")

    return build


@pytest.fixture
def add(imagetaxa, capsys):
    def add(*tags, tree="tree.json"):
        capsys.readouterr()
        imagetaxa("taxonomy", "add", *tags, "--tree", tree, "--out", "tree.json")
        return read_tree("tree.json"), capsys.readouterr().out

    return add


def tag(tree, name):
    return tree.tags[tree.find(name)]


def path(tree, name):
    return " > ".join(tree.path(tree.find(name)))


@pytest.mark.parametrize(
    ("lines", "meaning"),
    [
        ("crane|heron|stork|egret", "wading bird"),
        ("crane|bulldozer|forklift|cement mixer", "lifts"),
        ("plane|chisel|saw|rasp|mallet|pliers|screwdriver", "tool"),
        ("plane|helicopter|glider|airport", "aircraft"),
        ("lime|lemon|mango", "fruit"),
        ("pipe|bench", "tube"),
        ("Turkey|ferry|beach|museum", "republic"),
        ("crane (bird)|bulldozer|forklift", "wading bird"),
        (f"crane: {CRANE_BIRD}|bulldozer|forklift", "wading bird"),
        ("crane: crane.n.04|heron|stork|egret", "lifts"),
    ],
)
def test_context_and_hints_choose_the_sense_of_the_first_tag(build, lines, meaning):
    name = lines.split("|")[0].split(":")[0]
    assert meaning in tag(build(lines), name).definition


def test_a_definition_picks_the_sense_and_is_kept(build):
    crane = tag(build("crane: a tall wading bird|bulldozer|forklift"), "crane")
    assert (crane.synset, crane.definition) == (CRANE_BIRD, "a tall wading bird")


@pytest.mark.parametrize("line", ["jaguar (car)", "jaguar: a British car with a long bonnet"])
def test_a_sense_missing_from_wordnet_is_placed_by_its_description(build, line):
    tree = build(f"{line}|car")
    jaguar = tag(tree, line.split(":")[0])
    assert (jaguar.synset, tree.names[jaguar.parent]) == (None, "car")


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("Puppies", "puppy"),
        ("geese", "goose"),
        ("knives", "knife"),
        ("tomatoes", "tomato"),
        ("glasses", "spectacles"),
        ("Golden_Retrievers", "golden retriever"),
        ("#GoldenRetriever", "golden retriever"),
        ("Café", "cafe"),
        ("tea pot", "teapot"),
        ("tench, Tinca tinca", "tench"),
    ],
)
def test_a_name_is_found_however_it_is_spelled_and_comes_back_as_typed(name, word):
    found = grow(None, [Tag(name)])[0].tags[-1]
    assert found.name == name
    assert wordnet.synset_by_id(found.synset) in wordnet.senses(word)


def test_synonyms_plurals_and_repeats_become_one_tag(build, capsys):
    tree = build("Settees|automobile|settee|car|CAR|bus")
    assert "settee = Settees\n  car = automobile\n" in capsys.readouterr().out
    assert tree.names == ["furniture", "Settees", "motor vehicle", "automobile", "bus"]
    assert tag(tree, "car").name == "automobile"


@pytest.mark.parametrize(
    "lines",
    [
        "automobile|car: a small automobile",
        "car: a small automobile|automobile",
        "Smith, Jo|Smith, Al",
    ],
)
def test_tags_that_the_user_tells_apart_are_not_merged(build, lines):
    assert {line.split(":")[0] for line in lines.split("|")} <= set(build(lines).names)


def test_a_synonym_keeps_its_descriptions():
    tree = grow(None, [Tag("couch"), Tag("sofa", descriptions=("a long seat",))])[0]
    assert tag(tree, "sofa").descriptions == ("a long seat",)


def test_only_headings_that_group_tags_are_added(build):
    tree = build("beagle|poodle|lion|oak")
    assert [path(tree, name) for name in ("beagle", "poodle", "lion", "oak")] == [
        "carnivore > dog > beagle",
        "carnivore > dog > poodle",
        "carnivore > lion",
        "plant > oak",
    ]


def test_a_listed_level_is_used_even_if_the_default_tree_skips_it(build):
    assert path(build("poodle|placental|Animals"), "poodle") == "Animals > placental > poodle"


def test_a_heading_never_takes_the_name_of_a_tag_in_another_sense(build):
    tree = build("plant: n03956922|oak|fern")
    assert "plant" not in tree.path(tree.find("oak"))


def test_phrases_go_under_their_last_words_and_are_listed_for_review(build, capsys):
    tree = build("teapot|chipped blue teapot with lid|blue teapot|qzxv")
    assert path(tree, "chipped blue teapot with lid").endswith(
        "teapot > blue teapot > chipped blue teapot with lid"
    )
    assert (tag(tree, "blue teapot").synset, path(tree, "qzxv")) == (None, "qzxv")
    review = capsys.readouterr().out.partition("To review")[2]
    assert "blue teapot: guessed from its last word" in review
    assert "qzxv: unknown" in review
    assert "teapot\n" not in review


def test_among_birds_an_unknown_name_is_a_bird(build):
    birds = "owl|heron|stork|wren|finch|gull|pelican|toucan|ostrich|penguin|sparrow|eagle"
    tree = build(f"{birds}|Glittering Emerald|Akikiki")
    assert [path(tree, name) for name in ("Glittering Emerald", "Akikiki")] == [
        "bird > Glittering Emerald",
        "bird > Akikiki",
    ]


def test_an_uncertain_sense_is_reported_with_the_id_of_its_alternative(build, capsys):
    tree = build("pool")
    printed = capsys.readouterr().out
    chosen, alternative = (printed.partition(mark)[2].split()[0] for mark in ("    is ", "    or "))
    assert tag(tree, "pool").synset == chosen != alternative
    assert wordnet.synset_by_id(alternative) in wordnet.senses("pool")
    assert tag(build(f"pool: {alternative}"), "pool").synset == alternative
    assert "To review" not in capsys.readouterr().out


def test_indenting_pins_a_parent_and_makes_no_cycle(build):
    tree = build("poodle|  animal|  qzxv|Birds|  crane")
    assert (path(tree, "qzxv").endswith("poodle > qzxv"), tag(tree, "qzxv").definition) == (
        True,
        "",
    )
    assert path(tree, "crane").endswith("poodle > animal > Birds > crane")
    assert tag(tree, "crane").synset == CRANE_BIRD


def test_the_fields_of_a_json_tag_are_kept():
    mine = Tag("Rex", -1, "my dog", ("Rexy",), "n02084071", ("a brown dog",), True)
    built = grow(None, [mine])[0].tags[-1]
    assert replace(built, parent=-1, aliases=built.aliases[:1]) == mine


@pytest.mark.parametrize(
    "pin", ["n02084072", "n99999999", "n123", "dog.n.00", "dog.n.99", "qzxv.n.01"]
)
def test_an_invalid_sense_id_is_rejected(build, pin):
    with pytest.raises(SystemExit, match=f"'dog' has the sense {pin}"):
        build(f"dog: {pin}|cat")
    assert not Path("tree.json").exists()


def test_the_input_list_is_never_overwritten(imagetaxa):
    Path("tags.txt").write_text("dog\ncat\n")
    with pytest.raises(SystemExit, match="also an input"):
        imagetaxa("taxonomy", "build", "tags.txt", "--out", "./tags.txt")


def test_add_keeps_every_tag_and_its_index_and_says_what_changed(build, add):
    before = build("dog|sofa|bicycle")
    after, printed = add("Beagle", "basset", "DOG", "dogs", "oak")
    dog = before.find("dog")
    assert after.tags[dog].aliases == (*before.tags[dog].aliases, "dogs")
    assert [replace(t, aliases=()) for t in after.tags[: len(before)]] == [
        replace(t, aliases=()) for t in before.tags
    ]
    assert printed.splitlines() == [
        "Added:",
        "  animal > dog > hound (heading)",
        "  animal > dog > hound > Beagle",
        "  animal > dog > hound > basset",
        "  plant (heading)",
        "  plant > oak",
        "Merged as aliases:",
        "  dogs = dog",
        "Already in the tree:",
        "  DOG = dog",
        "tree.json: 11 tags (added 3 listed and 2 headings)",
    ]
    assert add("Beagle", "basset", "DOG", "dogs", "oak")[0] == after


def test_add_finds_parents_in_a_text_tree_and_moves_nothing(add):
    Path("mine.txt").write_text("My animals\n  Dogs\n  Birds\n    heron\n    stork\n  tabby\n")
    Path("more.txt").write_text("My animals\n  qzxv\n")
    tree, printed = add("poodle", "crane", "cat", "more.txt", tree="mine.txt")
    assert tree.tags[:6] == read_tree("mine.txt").tags
    assert [path(tree, name) for name in ("poodle", "crane", "qzxv")] == [
        "My animals > Dogs > poodle",
        "My animals > Birds > crane",
        "My animals > qzxv",
    ]
    assert "cat: existing tags not moved under it: tabby" in printed


@pytest.mark.parametrize("argument", ["found", "found/categories.csv"])
def test_add_takes_a_discover_result_with_its_senses(build, add, argument):
    build("bulldozer|forklift|bird|mouse: n02330245")
    Path("found").mkdir()
    rows = [("crane", CRANE_BIRD, "a gloss"), ("=qzxv, big", "", ""), ("mouse", "n03793489", "")]
    write_csv(Path("found/categories.csv"), HEADER, [(*row, 9, "a; b", 0.5) for row in rows * 2])
    tree, printed = add(argument)
    assert tree.names[-2:] == ["crane", "=qzxv, big"]
    assert path(tree, "crane").endswith("bird > crane")
    assert tag(tree, "mouse").synset == "n02330245"
    assert "mouse: already in the tree with another sense; rename it to add n03793489" in printed


@pytest.mark.parametrize(
    ("argument", "content", "message"),
    [
        ("missing.txt", None, "No such file"),
        ("./", None, "has no categories.csv"),
        (" ", None, "is not a valid name"),
        pytest.param("a" * 501, None, "over 500 characters", id="long"),
        ("c.csv", "dog,cat\n", "no column headed name"),
        ("c.csv", "name,synset\n", "has no tags"),
        ("c.csv", "name;synset\ndog;2084071\n", "line 2: .*2084071.*noun id"),
        ("c.csv", "name,synset\ndog, big,n02084071\n", "line 2: the row has too many cells"),
        ("c.csv", "name,synset\ndog,\n```\n", "line 3: this is markup"),
    ],
)
def test_add_refuses_what_it_cannot_read(add, argument, content, message):
    if content:
        Path(argument).write_text(content)
    with pytest.raises(SystemExit, match=message):
        add(argument)


def test_add_takes_a_tag_that_is_longer_than_a_file_name(build, add):
    build("dog")
    definition = ", ".join(["a small dog"] * 30)
    assert tag(add(f"cavapoo: {definition}")[0], "cavapoo").definition == definition


def test_add_without_a_tree_grows_the_default_one(imagetaxa):
    imagetaxa("taxonomy", "add", "kuvasz", "--out", "tree.json")
    last = json.loads(Path("tree.json").read_text(encoding="utf-8"))["tags"][-1]
    assert (last["name"], last["parent"]) == ("kuvasz", "watchdog")


def test_only_the_images_of_a_tag_vote_on_its_sense():
    bird, machine = (wordnet_sense(wordnet.synset_by_id(s)) for s in (CRANE_BIRD, CRANE_MACHINE))
    scores = [{machine: 1.0, bird: 0.0}, {}, {machine: 1.0, bird: 0.0}]
    # Columns: crane as a machine and as a bird, sofa, a tag that no image shows, and "a photo."
    cosines = np.array([[0, 3, 0, 0, 0, 1]] * 2 + [[3, 0, 4, 0, 0, 1], [1.1, 0, 0, 0, 0, 1]]) / 10
    crane, _, unseen = rescore_with_images(
        ["crane", "sofa", "other"], scores, lambda texts: cosines
    )
    assert crane == pytest.approx({machine: 1 + 2.5 * math.log(0.03), bird: 2.5 * math.log(1.03)})
    assert unseen == scores[2]


@pytest.mark.parametrize(("seen", "synset"), [("bird", CRANE_BIRD), ("lifts", CRANE_MACHINE)])
def test_images_decide_the_sense(seen, synset):
    def similarity(texts):
        return np.array([[0.3 * (seen in text) for text in texts]] * 8)

    assert grow(None, [Tag("crane")], similarity=similarity)[0].tags[-1].synset == synset
    assert grow(None, [Tag("crane (bird)")], similarity=similarity)[0].tags[-1].synset == CRANE_BIRD


def test_images_go_through_the_real_model(build, tiny_siglip, picture, capsys):
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    from lightning_app.embedding.runtime import Runtime
    from lightning_app.embedding.text import TextEncoder

    Path("photos").mkdir()
    Path("photos/red.png").write_bytes(picture("red"))
    Path("photos/broken.png").write_bytes(b"no image")
    pixels = AutoImageProcessor.from_pretrained(tiny_siglip)(
        Image.open("photos/red.png"), return_tensors="pt"
    )
    with torch.no_grad():
        image = AutoModel.from_pretrained(tiny_siglip).vision_model(**pixels).pooler_output
    texts = ["a bird", "a machine"]
    expected = torch.cosine_similarity(image, TextEncoder(tiny_siglip, Runtime.create())(texts))
    assert similarities(["photos"], tiny_siglip, texts)[0] == pytest.approx(expected, abs=0.02)

    capsys.readouterr()
    tree = build("crane|seal", "--images", "photos", "--vision-language", tiny_siglip)
    assert "Skipped 1 unreadable, such as broken.png" in capsys.readouterr().err
    assert wordnet.synset_by_id(tag(tree, "crane").synset) in wordnet.senses("crane")
