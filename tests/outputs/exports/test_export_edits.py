"""The `to_*` methods export the results' DataFrames as the user left them."""

import copy
import json
from itertools import count

import pandas as pd
import pytest
from PIL import Image

from imagetaxa import InputError, discover, tag
from lightning_app.api.edits import edited_tags
from lightning_app.results.run import Run

COLOURS = {"red": 4, "green": 3, "blue": 2}
TREE = "animal\n  mammal\n    dog\n  bird\nsofa\n"


@pytest.fixture(scope="module")
def results(tmp_path_factory, picture, tiny_siglip, tiny_dino):
    folder = tmp_path_factory.mktemp("edits")
    (folder / "tree.txt").write_text(TREE)
    (photos := folder / "photos").mkdir()
    labels = {f"{name}{n}.png": name for name, size in COLOURS.items() for n in range(size)}
    for seed, (key, name) in enumerate(labels.items()):
        (photos / key).write_bytes(picture(name, seed))
    models = {"vision_language": tiny_siglip, "self_supervised": tiny_dino}
    found = discover(photos, k=3, vocabulary=list(COLOURS), labels=labels, **models)
    return found, tag(photos, tree=folder / "tree.txt", threshold=0, vision_language=tiny_siglip)


@pytest.fixture
def found(results):
    own = copy.copy(results[0])
    own.images, own.categories = own.images.copy(), own.categories.copy()
    return own


@pytest.fixture
def tagged(results):
    own = copy.copy(results[1])
    own.tags = own.tags.copy()
    return own


@pytest.fixture
def export(tmp_path):
    """Export a result, and return each image's labels as paths, and the keys left out."""
    folders = (tmp_path / str(n) for n in count())

    def run(result, **options):
        skipped = result.to_fiftyone(folder := next(folders), **options)
        paths = {}
        for stem, labels in json.loads((folder / "labels.json").read_text())["labels"].items():
            own = labels if isinstance(labels, list) else [labels]
            paths[stem] = {"/".join(it["attributes"]["path"]): it["confidence"] for it in own}
        return paths, skipped["key"].tolist()

    return run


def names(paths):
    return {stem: path.split("/")[-1] for stem, [path] in paths.items()}


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.sort_values("name").reset_index(drop=True),
        lambda frame: frame.sample(frac=1, random_state=0).assign(note="mine"),
        lambda frame: frame.set_index(frame.columns[0]),
        lambda frame: frame.filter(["key", "name"]),
        lambda frame: frame.assign(score=frame.get("score", 1) * 100 + 2),
        lambda frame: frame.astype({"name": "category"}),
        lambda frame: pd.concat([frame, frame]),
    ],
)
def test_edits_that_keep_the_rows_and_names_change_nothing(found, tagged, export, edit):
    before = export(found), export(tagged)
    found.images, found.categories = edit(found.images), edit(found.categories)
    tagged.tags = edit(tagged.tags)
    assert (export(found), export(tagged)) == before


def test_a_frame_that_cannot_be_read_gives_a_warning_and_the_original(found, tagged, export):
    before = export(found), export(tagged)
    found.images["key"] = "/photos/" + found.images["key"]
    found.categories = None
    tagged.tags = tagged.tags.pivot(index="key", columns="name", values="score")
    with pytest.warns(UserWarning, match="edits are not exported") as caught:
        assert (export(found), export(tagged)) == before
    assert len(caught) == 3


def test_dropped_and_renamed_images(found, export):
    found.images = found.images[found.images["key"] != "red0.png"].set_index("key")
    found.images = found.images.drop("red1.png")
    found.images.loc["red2.png", "name"] = "blue"
    found.images.loc["red3.png", "name"] = None
    found.images.loc["blue0.png", "name"] = "sky"
    found.images["outlier"] = found.images.index == "green0.png"
    paths, skipped = export(found, drop_outliers=True)
    assert names(paths) == {
        "blue0": "sky",
        "blue1": "blue",
        "red2": "blue",
        "green1": "green",
        "green2": "green",
    }
    assert skipped == ["green0.png", "red0.png", "red1.png", "red3.png"]
    assert len(found.to_xmp(dry_run=True)) == 6
    assert len(found.keys) == len(found.embeddings) == 9


def test_dropped_and_renamed_categories_take_their_images_along(found, export):
    kept = found.categories.query("name != 'red'").sort_values("size", ignore_index=True)
    found.categories = kept.replace({"name": {"blue": "green", "green": "lime"}})
    paths, skipped = export(found)
    assert names(paths) == {f"green{n}": "lime" for n in range(3)} | {
        "blue0": "green",
        "blue1": "green",
    }
    assert skipped == [f"red{n}.png" for n in range(4)]


def test_a_repeated_category_does_not_replace_a_dropped_one(found, export):
    found.categories = found.categories.iloc[[0, 1, 1]]
    assert export(found)[1] == ["blue0.png", "blue1.png"]
    found.categories = found.categories.head(0)
    with pytest.raises(InputError, match="No image is left"):
        export(found)


def test_a_file_name_that_is_not_utf8_survives_edits(tmp_path, picture, tiny_siglip):
    paths = [tmp_path / "\udce9.png", tmp_path / "b.png"]
    for path in paths:
        path.write_bytes(picture("red"))
    tagged = tag(paths, tree=["dog"], threshold=0, vision_language=tiny_siglip)
    tagged.tags = tagged.tags.head(1)
    assert tagged.to_parquet(tmp_path / "set")["key"].tolist() == [str(paths[1])]


def test_sidecars_of_a_list_of_files_and_images_in_memory(tmp_path, picture, tiny_siglip):
    (path := tmp_path / "a.png").write_bytes(picture("red"))
    images = [path, Image.new("RGB", (32, 32), "blue")]
    outcomes = tag(images, tree=["dog"], threshold=0, vision_language=tiny_siglip).to_xmp()
    assert outcomes["action"].tolist() == ["created", "failed"]
    assert outcomes["detail"].tolist() == ["+dog", "it is not a file"]


def test_names_swapped_in_both_frames_are_swapped_once(found, export):
    for frame in found.images, found.categories:
        frame["name"] = frame["name"].replace({"red": "blue", "blue": "red"})
    assert names(export(found)[0]).items() >= {"red0": "blue", "blue0": "red"}.items()


def test_two_names_for_an_image_or_no_rows_are_refused(found, export):
    found.images = pd.concat([found.images, found.images.head(1).assign(name="sky")])
    with pytest.raises(InputError, match="both blue and sky"):
        export(found)
    found.images = found.images.head(0)
    with pytest.raises(InputError, match="No image is left"):
        export(found)


def test_dropped_and_renamed_tags(tagged, export, tmp_path):
    tags = tagged.tags.query("key != 'red0.png' and name != 'mammal'")
    tagged.tags = tags.assign(name=tags["name"].replace({"animal": "Tier", "bird": "sofa"}))
    paths, skipped = export(tagged)
    assert skipped == ["red0.png"]
    assert paths["red1"].keys() == {"Tier", "Tier/mammal/dog", "sofa"}
    merged = tags.query("key == 'red1.png' and name in ['bird', 'sofa']")
    assert paths["red1"]["sofa"] == merged["score"].max()
    tagged.to_imagefolder(tmp_path / "set")
    assert {path.name for path in (tmp_path / "set").glob("*/")} == {"dog", "sofa"}


def test_two_tags_of_one_name_stay_apart():
    scores = {("dog", "Max"): 0.75, ("cat", "Max"): 0.5}
    table = pd.DataFrame({"key": "a", "name": "Max", "path": list(scores)})
    edited = edited_tags(Run.of("tag", {"a": scores.items()}), table)
    assert dict(edited.by_key()["a"]) == scores and not edited.decisions
