"""`fit --config corrections.yaml`, which learns from the file that a tagging report saved."""

import json
from pathlib import Path

import pytest
import torch

from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.decisions import Decision
from lightning_app.tagging.corrections import Examples, ExampleScorer, TagCorrection, corrections_of
from lightning_app.taxonomy.tree import Tag, Tree

KEYS = [f"{number:02}.png" for number in range(17)] + ['=1+1, "é".png']
COLOURS = ["red"] * 10 + ["green"] * 4 + ["blue"] * 4
TREE = Tree(
    [Tag("animal"), Tag("dog", 0), Tag("beagle", 1), Tag("cat", 0), Tag("beach"), Tag("horse", 0)]
)


@pytest.fixture
def photos(imagetaxa, picture):
    Path("photos").mkdir()
    for seed, (key, colour) in enumerate(zip(KEYS, COLOURS, strict=True)):
        Path("photos", key).write_bytes(picture(colour, seed))


def corrections_file(*images, version=1):
    document = {"format": "imagetaxa tag corrections", "version": version, "images": images}
    Path("saved.json").write_text(json.dumps(document))
    return "saved.json"


def test_fit_teaches_new_tags_in_rounds_and_leaves_the_others_alone(photos, imagetaxa, tiny_siglip):
    def teach(name, keys, *args):
        file = corrections_file(*({"key": key, "present": [[name]]} for key in keys))
        settings = ["--data.images=photos", f"--model.corrections={file}", "--trainer.devices=1"]
        imagetaxa("fit", "--config=corrections.yaml", *settings, *args)

    def scores():
        labels = RunFolder(Path("runs/tag")).tables().by_key()
        return {name: [dict(labels[key]).get((name,), 0) for key in KEYS] for name in names}

    names = ["dog", "beach", "Qx", "Zy"]
    Path("tree.txt").write_text("dog\nbeach\n")
    untrained = [f"--model.vision_language={tiny_siglip}", "--model.tree=tree.txt"]
    imagetaxa("tag", "photos", "--threshold=0", *untrained)
    before = scores()
    teach("Qx", KEYS[10:12], *untrained)
    teach("Zy", KEYS[:3], "--model.checkpoint=runs/corrections/last.ckpt")
    imagetaxa("tag", "photos", "--threshold=0", "--checkpoint=last")
    after = scores()
    assert [score > 0.5 for score in after["Qx"]] == [it == "green" for it in COLOURS]
    assert sum(score > 0.5 for score in after["Zy"][3:10]) > 4 and max(after["Zy"][10:]) < 0.5
    assert (after["dog"], after["beach"]) == (before["dog"], before["beach"])


def test_a_correction_of_a_known_tag_reaches_only_look_alikes():
    torch.manual_seed(0)
    images = torch.randn(200, 128)
    images[1], images[3] = images[0] + 0.1 * images[1], images[2] + 0.1 * images[3]
    corrections = [
        TagCorrection([("beach",)], [], []),
        TagCorrection([], [("dog",)], [("animal",)]),
    ]
    scorer = ExampleScorer(Examples(images[[0, 2]], corrections, images), TREE, TREE, images.device)
    before = torch.tensor([0.9, 0.8, 0.7, 0.1, 0.2, 0.1]).repeat(200, 1)
    after = scorer(images, before)
    assert (after[:2, 4] > 0.9).all() and (after[2:4, 1:3] < 0.1).all()
    assert torch.equal(after[:, 0], before[:, 0])  # A withdrawn tag is unknown.
    assert torch.allclose(after[4:], before[4:], atol=0.05)


def test_fit_needs_the_file(imagetaxa):
    with pytest.raises(SystemExit, match=r"--model\.corrections"):
        imagetaxa("fit", "--config=corrections.yaml")


def test_a_pet_that_is_named_like_a_tag_is_a_tag_of_its_own():
    paths = [("dogs", "Cat"), ("Beach",), ("DOG",)]
    decisions = [Decision(1, "present", path, "picture", "key") for path in paths]
    expected = [("animal", "dog", "Cat (dog)"), ("Beach (name)",), ("animal", "dog")]
    assert corrections_of(decisions, TREE)["picture"].present == expected


@pytest.fixture
def teach(photos, imagetaxa, tiny_siglip):
    """Return a function that learns one round of corrections, from the keys of each tag path."""

    def run(keys_by_path, *args):
        images = [{"key": key, "present": [path]} for path, keys in keys_by_path for key in keys]
        settings = [f"--model.corrections={corrections_file(*images)}", "--data.images=photos"]
        settings += [f"--model.vision_language={tiny_siglip}", "--trainer.devices=1"]
        imagetaxa("fit", "--config=corrections.yaml", *settings, *args)

    Path("tree.txt").write_text("dog\ncat\n")
    return run


def scores_by_path(imagetaxa, *args):
    imagetaxa("tag", "photos", "--threshold=0", "--checkpoint=last", *args)
    return {key: dict(it) for key, it in RunFolder(Path("runs/tag")).tables().by_key().items()}


@pytest.mark.parametrize("in_two_rounds", [False, True])
def test_two_pets_of_one_name_stay_two_tags(teach, imagetaxa, in_two_rounds):
    dog, cat = (["dog", "Max"], KEYS[10:12]), (["cat", "Max"], KEYS[14:16])
    teach([dog] if in_two_rounds else [dog, cat], "--model.tree=tree.txt")
    if in_two_rounds:
        teach([cat], "--model.checkpoint=runs/corrections/last.ckpt")
    scores = scores_by_path(imagetaxa)
    assert scores[KEYS[10]]["dog", "Max"] > 0.9 and scores[KEYS[14]]["dog", "Max"] < 0.5
    assert scores[KEYS[14]]["cat", "Max (cat)"] > 0.9


def test_a_tag_of_the_reports_tree_is_not_new_though_the_checkpoint_lacks_it(teach, imagetaxa):
    Path("other.txt").write_text("beach\nQx\n")
    teach([(["Qx"], KEYS[10:12])], "--model.tree=tree.txt")
    before = scores_by_path(imagetaxa, "--tree=other.txt")
    both = "--model.tree=other.txt", "--model.checkpoint=runs/corrections/last.ckpt"
    teach([(["beach"], KEYS[14:15])], *both)
    after = scores_by_path(imagetaxa, "--tree=other.txt")
    assert after[KEYS[14]]["beach",] > 0.9
    for key in KEYS:  # `beach` only rises, and `Qx` keeps the classifier of a new tag.
        assert after[key]["beach",] >= before[key]["beach",]
        assert after[key]["Qx",] == pytest.approx(before[key]["Qx",])


def test_a_tilde_in_the_files_name_is_the_home_folder(teach, imagetaxa, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    teach([(["Qx"], KEYS[10:12])], "--model.tree=tree.txt", "--model.corrections=~/saved.json")
    assert scores_by_path(imagetaxa)[KEYS[10]]["Qx",] > 0.9
