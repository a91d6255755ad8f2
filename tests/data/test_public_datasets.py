"""Public data sets in the layouts of their downloads, with the papers' names and splits."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from timm.data import ImageNetInfo

from lightning_app.data.labels import read_labels
from lightning_app.data.layouts import published_labels
from lightning_app.data.layouts.classification import CUB_OLD_CLASSES
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from tests.support import mock_ups
from tests.support.mock_ups import BIRDS, BREEDS, jpeg, write

SYNSETS = ImageNetInfo("imagenet-1k").label_names()
THREE = ["n01440764", "n02096051", "n02105641"]
THREE_NAMES = ["tench", "Airedale", "Old English sheepdog"]
COCO_TAGS = [("dog", "person"), ("hot dog",), ("dog",), ()]


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def field(name, images):
    return {sample.key: getattr(sample, name) for sample in open_source(images).read()}


def values(name, images):
    return list(field(name, images).values())


def gcd_choice(old):
    """The labelled images, drawn in the way that GCD's code describes."""
    np.random.seed(0)
    return {old[row] for row in np.random.choice(len(old), int(len(old) / 2), replace=False)}


@pytest.mark.parametrize(
    "names",
    [
        {"n02096051": "Airedale", "n02105641": "Old English sheepdog", "mine": "mine"},
        {"n02096051-Airedale": "Airedale", "n02086240-Shih-Tzu": "Shih-Tzu"},
        {"n02085936-Maltese_dog": "Maltese dog"},
        {"002.Airedale": "Airedale", "001.Black_footed_Albatross": "Black footed Albatross"},
    ],
)
def test_ids_in_class_folders_give_true_names(names):
    write(Path("photos"), {f"{part}/{it}/1.jpg": jpeg(0) for it in names for part in ("a", "b")})
    expected = {f"{part}/{it}/1.jpg": name for it, name in names.items() for part in ("a", "b")}
    assert field("label", "photos") == field("label", "photos/**/*.jpg") == expected


@pytest.mark.parametrize(
    "files",
    [
        ["2024.Paris/1.jpg", "2023.Rome/1.jpg"],
        ["01.Intro/1.jpg", "02.Garden/1.jpg"],
        ["001.Paris/1.jpg", "002.Paris/1.jpg"],
        ["001.Paris/1.jpg", "001.Rome/1.jpg"],
        ["007.Bond/1.jpg", "holiday/1.jpg"],
        ["192.168.0.1/1.jpg", "100.5 MHz/1.jpg"],
        ["n20240101/1.jpg", "n02096052-party/1.jpg", "n00000000/1.jpg"],
        ["train/cat/1.jpg", "val/cat/1.jpg", "test/1.jpg", "labels.csv"],
        ["train/n20240101/1.jpg", "val/1.jpg"],
        ["images/cat/1.jpg", "images.txt", "classes.txt"],
        ["Images/cat/1.jpg", "Annotation/notes", "list.mat"],
        ["imgs/1.jpg", "my_annots.txt"],
        ["cat/1.jpg", "annotations/instances_val2017.json"],
        ["trip/1.jpg", "captions_trip.json"],
    ],
)
def test_an_ordinary_folder_is_read_as_it_is(files):
    write(Path("photos"), {it: jpeg(0) if it.endswith(".jpg") else "{}" for it in files})
    source = open_source("photos")
    assert (source.truth, source.keys) == ({}, sorted(files))


def test_a_users_folder_inside_a_data_set_keeps_its_labels():
    write(mock_ups.coco(Path("data")), {"mine/cat/000000000139.jpg": jpeg(0)})
    assert field("label", "data/mine") == {"cat/000000000139.jpg": "cat"}
    assert field("label", "data")["mine/cat/000000000139.jpg"] == "cat"


def test_a_subset_may_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    mock_ups.stanford_dogs(Path("dogs"))
    expected = field("label", "dogs:test")
    assert field("label", "~/dogs:test") == field("label", "~/dogs/test_list.mat") == expected
    assert read_labels(Path("~/dogs:test")) == expected


def test_a_folder_with_a_colon_in_its_name_is_not_a_subset():
    mock_ups.cub(Path("cub"))
    write(Path("cub:train"), {"cat/1.jpg": jpeg(0)})
    assert field("label", "cub:train") == {"cat/1.jpg": "cat"}


@pytest.mark.parametrize("labels", ["devkit", "tar", "kaggle", "folders"])
def test_imagenets_validation_images_get_their_names(labels):
    mock_ups.imagenet(Path("imagenet"), THREE, val=4, labels=labels)
    images = "imagenet/ILSVRC/Data/CLS-LOC" if labels == "kaggle" else "imagenet"
    expected = {f"ILSVRC2012_val_{n + 1:08d}.JPEG": THREE_NAMES[n % 3] for n in range(12)}
    for name in ("imagenet:val", f"{images}/val", f"{images}/val/**/*.JPEG"):
        assert {Path(key).name: it for key, it in field("label", name).items()} == expected
    assert values("label", "imagenet:train") == [name for name in THREE_NAMES for _ in range(2)]
    assert field("label", "imagenet") == field("label", "imagenet:train") | field(
        "label", "imagenet:val"
    )


def test_imagenet_100_is_gcds_draw_and_its_first_half_is_old():
    np.random.seed(0)
    chosen = [SYNSETS[index] for index in sorted(np.random.choice(1000, 100, replace=False))]
    assert chosen[:2] == ["n01443537", "n01537544"]  # goldfish and indigo bunting
    mock_ups.imagenet(Path("imagenet"), sorted([*chosen, *THREE]))
    paths = [f"train/{it}/{it}_{number}.JPEG" for it in chosen for number in (10, 9)]
    source = open_source("imagenet:train100")
    assert source.keys == paths
    assert published_labels(source).keys() == gcd_choice(paths[:100])
    assert len(open_source("imagenet:val100")) == 100


def test_imagenets_validation_split_follows_the_classes_order():
    mock_ups.imagenet(Path("imagenet"), SYNSETS[::-1], train=0)
    old = [f"val/ILSVRC2012_val_{number:08d}.JPEG" for number in range(1000, 500, -1)]
    assert set(open_source("imagenet:val-labelled").keys) == gcd_choice(old)


def test_stanford_dogs_has_scds_split():
    mock_ups.stanford_dogs(Path("dogs"))
    names = ["Chihuahua", "black-and-tan coonhound", "Airedale", "vizsla", "African hunting dog"]
    assert values("label", "dogs:test") == values("label", "dogs/test_list.mat") == names
    train = [f"Images/{it}/{it[:9]}_{n}.jpg" for it in BREEDS.values() for n in (40, 30, 20, 10)]
    assert_split("dogs:train", train, old=train[:12])
    assert len(open_source("dogs")) == len(open_source("dogs/Images")) == 25


def test_cub_has_gcds_split():
    mock_ups.cub(Path("cub"))
    names = ["Black footed Albatross", "Laysan Albatross", "Least Auklet", "Brewer Blackbird"]
    assert values("label", "cub:test") == [*names, "Cardinal"]
    train = [f"images/{it}/{it[4:]}_{n:04d}_7.jpg" for it in BIRDS.values() for n in (4, 3, 2, 1)]
    assert_split("cub:train", train, old=train[:4] + train[8:12])
    assert len(open_source("cub")) == len(open_source("cub/images")) == 25
    assert len(CUB_OLD_CLASSES & set(range(1, 201))) == 100


def assert_split(subset, paths, old):
    labelled, truth = gcd_choice(old), field("label", subset)
    assert list(truth) == sorted(paths)
    assert set(open_source(f"{subset}-unlabelled").keys) == set(paths) - labelled
    expected = {key: truth[key] for key in labelled}
    assert read_labels(Path(f"{subset}-labelled")) == expected
    assert published_labels(open_source(subset)) == expected
    assert not published_labels(open_source(f"{subset}-unlabelled"))


@pytest.mark.parametrize("images", ["{}/", "images/{}/"])
@pytest.mark.parametrize("annotations", ["annotations/", ""])
def test_coco_has_tags_and_captions(images, annotations):
    mock_ups.coco(Path("coco"), images, annotations)
    file, folder = f"coco/{annotations}instances_val2017.json", f"coco/{images.format('val2017')}"
    for name in ("coco:val2017", file, folder):
        assert values("tags", name) == COCO_TAGS
        assert values("caption", name) == [f"Caption {number}." for number in range(4)]
        assert values("label", name) == [None] * 4
    assert values("tags", "coco") == [None, *COCO_TAGS, *COCO_TAGS]  # test2017 has no annotations.
    assert not any(values("label", "coco"))


def test_cocos_file_may_lie_among_its_images():
    mock_ups.coco(Path("coco"))
    shutil.copytree("coco/val2017", "val2017")
    shutil.copy("coco/annotations/instances_val2017.json", "val2017")
    assert values("tags", "val2017") == COCO_TAGS


def test_a_listed_image_that_is_missing_is_reported():
    (mock_ups.coco(Path("coco")) / "val2017/000000000140.jpg").unlink()
    assert values("error", "coco:val2017") == [None, "No such file or directory", None, None]


def test_open_images_has_its_verified_labels():
    mock_ups.open_images(Path("oi"))
    tags = [("Dog", "Sofa, small"), ()]
    assert values("tags", "oi:test") == tags
    assert values("tags", "oi/test-annotations-human-imagelabels.csv") == tags
    assert values("tags", "oi") == values("tags", "oi/test") == [*tags, None]


def test_rams_benchmarks_have_their_listed_images_and_tags():
    mock_ups.ram(Path("ram"))
    tags = [("pet", "dog"), ("teddy",), ("dog",)]
    assert values("tags", "ram/openimages_common_214:test") == tags
    assert values("tags", "ram/openimages_common_214") == [*tags, None]
    assert not any(values("label", "ram/openimages_common_214"))
    rare = "ram/openimages_rare_200/openimages_rare_200_ram_annots.txt"
    assert values("tags", rare) == [("Close-up", "Ale"), ("Soba",), ("Ale",)]
    multi = [("tench",), (), ("sunglasses", "baluster / handrail")]
    assert values("tags", "ram/imagenet_multi:test") == multi


def test_hitags_benchmarks_have_their_trees_and_tags():
    mock_ups.hitag(Path("hitag"))
    trees = [("being", "person", "dog"), ("being", "dog", "hot dog"), ()]
    assert values("tags", "hitag/hier_openimage_common:test") == trees
    assert values("tags", "hitag/hier_openimage_common") == [*trees, None]
    multi = [(), ("ski", "sunglasses"), ("kite (bird)",)]
    assert values("tags", "hitag/imagenet_multi:test") == multi
    Path("hitag/hier_openimage_common/hier_openimage_common_taglist.txt").write_text("being")
    with pytest.raises(InputError, match="not in the expected format"):
        open_source("hitag/hier_openimage_common:test")


def test_pack_keeps_the_names_tags_captions_and_split(imagetaxa):
    mock_ups.coco(Path("coco"))
    imagetaxa("pack", "coco:val2017", "--out", "packed")
    packed = sorted((sample.caption, sample.tags) for sample in open_source("packed").read())
    assert packed == [(f"Caption {number}.", tags) for number, tags in enumerate(COCO_TAGS)]
    assert not Path("packed/gcd-labels.csv").exists()

    mock_ups.stanford_dogs(Path("dogs"))
    write(Path("dogs"), dict.fromkeys(open_source("dogs:train-unlabelled").keys[::3], ""))
    imagetaxa("pack", "dogs:train", "--out", "shards", "--shard-size", 4)
    labels, data = read_labels(Path("shards/gcd-labels.csv")), field("data", "shards")
    expected = [(sample.data, sample.label) for sample in open_source("dogs:train-labelled").read()]
    assert sorted((data[key], name) for key, name in labels.items()) == sorted(expected)
    assert labels.items() <= field("label", "shards").items()


def coco_file(file_name):
    images = [{"id": 1, "file_name": file_name}]
    return json.dumps({"images": images, "annotations": [], "categories": []})


INSTANCES = "coco/annotations/instances_val2017.json"


@pytest.mark.parametrize(
    ("images", "files", "message"),
    [
        ("cub:val", {}, "no subset val: choose from train, test"),
        ("cub:test-labelled", {}, "No GCD split is published for test"),
        ("cub/images:train", {}, "cub/images has no subsets"),
        (["cub:train", "cub:test"], {}, "cannot be read together"),
        ("cub:train", {"cub/images.txt": "one"}, "images.txt is not in the expected format"),
        ("cub:train", {"cub/train_test_split.txt": "1 1"}, "not in the expected format"),
        ("cub:train", {"cub/images.txt": ""}, "has no images in train"),
        ("dogs:train", {"dogs/train_list.mat": "junk"}, "not in the expected format"),
        ("imagenet:train100", {}, "lacks 100 of ImageNet-100's classes"),
        ("imagenet:val-labelled", {}, "No GCD split"),
        ("imagenet:val", {"imagenet/ILSVRC2012_devkit_t12.tar.gz": "junk"}, "expected format"),
        ("flat:val", {"flat/val/ILSVRC2012_val_00000001.JPEG": ""}, "put ILSVRC2012_devkit"),
        ("coco:val2017", {INSTANCES: '{"images": ['}, "not in the expected format"),
        ("coco:val2017", {INSTANCES: "[]"}, "not in the expected format"),
        ("coco:val2017", {INSTANCES: coco_file("../../a.jpg")}, "outside its folder"),
        (
            "ram/imagenet_multi:test",
            {"ram/imagenet_multi/imagenet_multi_1000_annots.txt": "a,4"},
            "format",
        ),
    ],
)
def test_bad_subsets_give_a_one_line_error(images, files, message):
    makers = {"cub": mock_ups.cub, "dogs": mock_ups.stanford_dogs, "ram": mock_ups.ram}
    makers |= {
        "coco": mock_ups.coco,
        "imagenet": lambda it: mock_ups.imagenet(it, THREE, labels="tar"),
    }
    for name in (name for name in makers if name in str(images)):
        makers[name](Path(name))
    write(Path(), files)
    with pytest.raises(InputError, match=message) as error:
        open_source(images)
    assert "\n" not in str(error.value)


def test_damaged_annotations_do_not_stop_a_folder_from_opening(caplog):
    write(mock_ups.coco(Path("coco")).parent, {INSTANCES: "{"})
    assert values("tags", "coco/val2017") == [None] * 4
    assert "without their annotations" in caplog.text
