"""Test `taxonomy build` and `add` with a scripted endpoint and with a tiny local model."""

import re
from pathlib import Path

import pytest

from lightning_app.refinement.questions import KNOWN_EDGES
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.words.descriptions import describe
from tests.support.language_tools import mock_endpoint, save_tiny_llama

DEFINITIONS = {
    "cavapoo": "A cavapoo is a breed of small dog that sheds little.",
    "flux capacitor plant": "It is a machine used for travel in time.",
}
WRONG = {("flux capacitor plant", "plant"), ("lion", "carnivore")}


def good_model(request):
    """Answer as a good model: right on `KNOWN_EDGES` and `DEFINITIONS`, rejecting `WRONG`."""
    name, *_, last = re.findall(r'"(.+?)"', request.prompt) * 2
    if request.prompt.startswith("What kind"):
        return DEFINITIONS.get(name, "I do not know that word.")
    if aspect := re.search(r"Describe (.*), in one", request.prompt):
        return f"A {name} shows {aspect[1]}. Shall I go on?"
    for edge, truth in KNOWN_EDGES.items():
        if edge[:2] == (name, last) and all(word in request.prompt for word in edge.neighbours):
            return "Yes." if truth else "No."
    return "No." if (name, last) in WRONG else "Yes."


@pytest.fixture
def build(imagetaxa, capsys, empty_cache):
    """Return a function that builds from `|`-separated lines, giving the tree and the output."""

    def build(lines, script=None, *options):
        Path("tags.txt").write_text(lines.replace("|", "\n"), encoding="utf-8")
        with mock_endpoint(script) as server:
            model = ["--language-model", "scripted", "--endpoint", server.url] if script else []
            imagetaxa("taxonomy", "build", "tags.txt", "--out", "tree.json", *model, *options)
        return read_tree("tree.json"), capsys.readouterr().out

    return build


def parent(tree, name):
    return tree.path(tree.find(name))[-2]


def test_unknown_names_and_rejected_guesses_are_placed_by_the_models_definition(build):
    lines = "cavapoo|poodle|flux capacitor plant|blue teapot|qzxv"
    assert parent(build(lines)[0], "flux capacitor plant") == "plant"
    tree, printed = build(lines, good_model)
    assert [parent(tree, name) for name in ("cavapoo", "flux capacitor plant")] == [
        "dog",
        "machine",
    ]
    assert "household item" in tree.path(tree.find("blue teapot"))
    assert tree.tags[tree.find("qzxv")] == Tag("qzxv")
    assert "dog > cavapoo: guessed from the language model" in printed
    assert "placed 2 of 3 unknown names" in printed


def test_a_rejected_edge_is_reported_but_kept_and_user_edges_are_not_checked(build):
    tree, printed = build("lion|poodle|beagle", good_model)
    assert tree.parents == build("lion|poodle|beagle")[0].parents
    assert "lion: the language model doubts it is under carnivore" in printed
    assert "doubted 1 of 4 edges" in printed
    tree, printed = build("carnivore|  lion|  cavapoo", good_model)
    assert (parent(tree, "cavapoo"), "doubts" in printed) == ("carnivore", False)


@pytest.mark.parametrize("always", ["Yes", "No"])
def test_a_model_that_cannot_judge_known_edges_checks_none(build, always):
    def script(request):
        return always if "yes or no" in request.prompt else good_model(request)

    tree, printed = build("lion|flux capacitor plant", script)
    assert parent(tree, "flux capacitor plant") == "plant"
    assert "checked no edges, as it got only 5 of 10" in printed
    assert "descriptions: read them" in printed


def test_each_tag_gets_six_descriptions_that_the_tagger_reads(build):
    tree, printed = build("Geese|  犬", good_model)
    assert [len(set(tag.descriptions)) for tag in tree.tags] == [6] * len(tree)
    assert "A Geese shows the usual colors of Geese." in describe(tree.tags[tree.find("Geese")])
    assert "wrote 18 of 18 descriptions" in printed


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "poodle poodle poodle poodle poodle poodle.",
        "The weather will be lovely tomorrow.",
        "Sorry, I cannot describe a poodle or a cavapoo.",
        "A poodle has a curly coat and",
        "A poodle <script> runs at http://example.org today.",
        "It is not a dog.",
        "It is a word for some dog.",
        "It is an idea.",
        "It is a nun.",
        (400, {"error": {"message": "no"}}),
    ],
)
def test_invalid_replies_never_change_the_tree(build, reply):
    lines = "poodle|cavapoo"
    tree, printed = build(lines, lambda request: reply)
    assert tree == build(lines)[0]
    assert "No valid answer" in printed


def test_a_random_local_model_changes_nothing(build, tmp_path):
    tree, printed = build("qzxv", None, "--language-model", save_tiny_llama(tmp_path / "llama"))
    assert tree == build("qzxv")[0]
    assert "placed 0 of 1 unknown names" in printed


def test_add_asks_only_about_new_tags_and_only_once(build, imagetaxa):
    before, _ = build("dog|qzxv")
    with mock_endpoint(good_model) as server:
        model = ["--language-model", "scripted", "--endpoint", server.url]
        for out in ("a.json", "b.json"):
            server.seen.clear()
            imagetaxa(
                "taxonomy", "add", "cavapoo", "qzxv", "--tree", "tree.json", "--out", out, *model
            )
            assert bool(server.seen) == (out == "a.json")
            assert not any('"qzxv"' in request.prompt for request in server.seen)
    *old, new = read_tree("a.json").tags
    assert tuple(old) == before.tags
    assert (new.name, new.parent, len(new.descriptions)) == ("cavapoo", before.find("dog"), 6)
    assert read_tree("b.json") == read_tree("a.json")


def test_the_users_own_descriptions_are_kept(build):
    own = '{"name": "dog", "descriptions": ["my own words"]}'
    tree, _ = build(f'{{"format": "imagetaxa-tree", "version": 1, "tags": [{own}]}}', good_model)
    assert tree.tags[tree.find("dog")].descriptions == ("my own words",)


def test_an_endpoint_needs_a_model(build):
    with mock_endpoint(good_model) as server, pytest.raises(SystemExit, match="--language-model"):
        build("dog", None, "--endpoint", server.url)
    assert not server.seen
