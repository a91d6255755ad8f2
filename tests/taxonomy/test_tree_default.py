import pytest

from lightning_app.cli import main
from lightning_app.taxonomy.build.outline import read_outline
from lightning_app.taxonomy.default_tree import SHIPPED, default_tree
from lightning_app.taxonomy.sensitive import is_sensitive, sensitive_names
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.depictable import depictable_senses


def test_size_depth_and_definitions():
    tree = default_tree()
    assert 3334 <= len(tree) <= 8000
    assert 8 <= max(tree.depths) + 1 <= 12
    assert all(tag.definition for tag in tree.tags)


def test_names_and_aliases_are_unique():
    tags = default_tree(sensitive=True).tags
    names = [normalise(name) for tag in tags for name in (tag.name, *tag.aliases)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("name", "ancestors"),
    [
        ("beagle", ["animal", "mammal", "dog"]),
        ("mouse", ["animal", "rodent"]),
        ("orange", ["food", "fruit", "citrus"]),
        ("automobile", ["vehicle", "car"]),
        ("plaid shirt", ["clothing", "shirt"]),
        ("church", ["building"]),
        ("surfing", ["activity", "sport"]),
        ("Canada flag", ["symbol", "flag", "national flag"]),
    ],
)
def test_paths_use_everyday_categories(name, ancestors):
    tree = default_tree()
    assert [step for step in tree.path(tree.find(name)) if step in ancestors] == ancestors


@pytest.mark.parametrize(
    ("name", "meaning"),
    [("sparkler", "firework"), ("rust", "iron"), ("takeoff", "airplane"), ("well", "water")],
)
def test_senses_are_those_that_a_photo_shows(name, meaning):
    assert meaning in default_tree().tags[default_tree().find(name)].definition


def test_sensitive_tags_are_off_unless_asked_for():
    tree, whole = default_tree(), default_tree(sensitive=True)
    assert not any(tag.sensitive or (tag.synset and is_sensitive(tag.synset)) for tag in tree.tags)
    assert not sensitive_names().intersection(map(str.lower, tree.names))
    assert tree.find("nun") is None
    assert whole.tags[whole.find("nun")].sensitive


@pytest.mark.parametrize(
    "names",
    [
        "pregnancy, pregnant belly, maternity wear, childbirth, baby shower, sonogram",
        "worshiper, prayer, baptism, church service, hijab",
        "patient, surgery, physical therapy",
        "prisoner, mug shot, voter, voting, protester, protest, nude person, bare chest",
    ],
)
def test_a_tag_that_states_a_sensitive_one_is_hidden_from_tags_and_categories(names):
    for name in names.split(", "):
        assert default_tree().find(name) is None
        assert default_tree(sensitive=True).find(name) is not None
        assert not depictable_senses(name, False)


def test_the_shipped_file_is_up_to_date(tmp_path):
    main(["taxonomy", "default", "--out", str(tmp_path / "made.json")])
    assert read_tree(tmp_path / "made.json").tags == read_tree(SHIPPED).tags


def test_an_outline_word_takes_the_sense_of_its_group_unless_overridden(tmp_path):
    (tmp_path / "outline.txt").write_text(
        "# note\nbird: crane,\n    swift\n  owl: snowy owl (white)\n"
        "machine: hoist/lift=crane, bat [club used]\n"
    )
    words = {word.name: word for word in read_outline(tmp_path / "outline.txt")}
    assert "wading bird" in words["crane"].synset.definition()
    assert "lifts" in words["hoist"].synset.definition()
    assert "club used" in words["bat"].synset.definition()
    assert (words["swift"].heading.name, words["owl"].heading.name) == ("bird", "bird")
    assert (words["snowy owl"].synset, words["snowy owl"].definition) == (None, "white")
    assert words["hoist"].aliases == ["lift"]


@pytest.fixture
def show(tmp_path, capsys):
    (tmp_path / "tree.txt").write_text("food\n  hot dog\nanimal\n  dog: a pet\n    beagle\n")

    def show(*args):
        main(["taxonomy", "show", str(tmp_path / "tree.txt"), *args])
        return capsys.readouterr().out.splitlines()

    return show


def test_show_prints_a_part_or_searches(show):
    assert show("--levels", "1") == ["food", "animal"]
    assert show("--under", "Dog") == ["dog: a pet", "    beagle"]
    assert show("--search", "DOG") == ["animal > dog: a pet", "food > hot dog"]


@pytest.mark.parametrize("option", ["--under", "--search"])
def test_show_says_when_it_finds_nothing(show, option):
    with pytest.raises(SystemExit, match="'cat'"):
        show(option, "cat")


def test_show_searches_the_default_tree_by_alias(capsys):
    main(["taxonomy", "show", "--search", "couch"])
    assert capsys.readouterr().out.startswith("furniture > seat > sofa (also couch): ")
