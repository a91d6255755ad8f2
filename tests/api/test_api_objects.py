"""Taggers and catalogues that are loaded once, and images in memory."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from imagetaxa import Catalogue, InputError, Tagger, discover, search, tag
from lightning_app.embedding import hub
from lightning_app.files import write_atomic

NAMES = ["red", "green", "blue", "dog"]


@pytest.fixture
def photos(imagetaxa, picture):
    paths = [Path(f"photos/{colour}/{number}.png") for colour in NAMES[:3] for number in range(4)]
    for seed, path in enumerate(paths):
        write_atomic(path, picture(path.parent.name, seed))
    return paths


@pytest.fixture(scope="module")
def tagger(tiny_siglip):
    return Tagger(tree=NAMES, vision_language=tiny_siglip)


@pytest.fixture
def models(tiny_siglip, tiny_dino):
    return {"vision_language": tiny_siglip, "self_supervised": tiny_dino}


def scores(tagged):
    return tagged.tags[["name", "score"]]


def test_every_form_of_an_image_gets_the_same_tags(photos, tagger, tiny_siglip):
    path = photos[0]
    expected = scores(tag(path, tree=NAMES, threshold=0, vision_language=tiny_siglip))
    pixels = np.array(Image.open(path))
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for form in [
        *(path, str(path), Image.open(path), path.read_bytes(), bytearray(path.read_bytes())),
        *(pixels, pixels / 255, pixels[None], [pixels], tensor.numpy()),
        *(tensor, tensor / 255, tensor[None], torch.from_numpy(pixels)),
    ]:
        pd.testing.assert_frame_equal(scores(tagger(form, threshold=0)), expected)
    grey = Image.open(path).convert("L")
    pd.testing.assert_frame_equal(
        scores(tagger([np.array(grey)], threshold=0)), scores(tagger(grey, threshold=0))
    )


def test_bad_bytes_are_skipped_and_bad_pixels_are_refused(photos, tagger):
    assert tagger([photos[0].read_bytes(), b"text"]).skipped.key.tolist() == ["1"]
    for pixels, message in [
        (np.zeros((8, 8, 5), np.uint8), r"shape \[8, 8, 5\]"),
        (np.full((8, 8, 3), 255.0), "floats from 0 to 1"),
        (torch.full((3, 8, 8), -1.5), "floats from 0 to 1"),
        (np.full((8, 8, 3), np.nan), "floats from 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            tagger(pixels)


def test_a_list_may_hold_folders_and_patterns(photos, tagger, tiny_siglip, imagetaxa):
    keys = [f"{colour}/{number}.png" for colour in ("blue", "red") for number in range(4)]
    for images in (["photos/red/", Path("photos/blue")], ["photos/red", "photos/b*/*.png"]):
        assert tagger(images).keys == keys
        assert sorted(search(images, "red", vision_language=tiny_siglip).key) == keys
    assert tagger(["photos/red"]).keys == tagger("photos/red").keys

    mixed = tagger([photos[4], "photos/blue", photos[0].read_bytes(), "gone[1].png"])
    assert mixed.keys == [str(photos[4]), *map(str, photos[8:]), "2"]
    assert mixed.skipped.key.tolist() == ["gone[1].png"]
    assert sorted(tagger(Path("photos").rglob("*")).keys) == sorted(map(str, photos))

    for colour in ("red", "blue"):
        imagetaxa("pack", f"photos/{colour}", "--out", f"shards/{colour}")
    assert len(tagger(["shards/red", "shards/blue/000000.tar"]).keys) == 8


def test_later_calls_load_nothing(photos, tagger, models, picture, monkeypatch):
    catalogue = Catalogue(discover("photos", k=3, vocabulary=NAMES, **models))
    for loaded in (tagger, catalogue):
        loaded(picture("red", 100))
    monkeypatch.setattr(hub.Pretrained, "folder", property(pytest.fail), raising=False)
    assert len(tagger(picture("red", 101), threshold=0).tags) == len(NAMES)
    assert len(catalogue(picture("red", 101)).images) == 1


def test_new_images_join_the_same_categories_by_every_route(photos, models, imagetaxa, picture):
    Path("names.txt").write_text("\n".join(NAMES))
    settings = [f"--model.{name}={folder}" for name, folder in models.items()]
    imagetaxa("discover", "photos", "--k=3", "--vocabulary=names.txt", *settings)
    found = discover("photos", k=3, vocabulary=NAMES, **models)
    Catalogue(found).save("saved")
    name_of = dict(zip(found.images.key, found.images.name, strict=True))
    new = [picture(colour, 200) for colour in NAMES[:3]]
    for joined in [
        discover(new, into=found),
        discover(new, into=pickle.loads(pickle.dumps(found))),
        discover(new, into="runs/discover"),
        discover(new, into=discover(new[:1], into=found)),
        Catalogue("saved", **models)(new),
    ]:
        assert joined.images.name.tolist() == [name_of[f"{colour}/0.png"] for colour in NAMES[:3]]


def test_a_catalogue_refuses_what_it_cannot_use(photos, models, tiny_clip):
    found = discover("photos", k=3, vocabulary=NAMES, **models)
    rows = np.random.default_rng(0).normal(size=(12, 32))
    for call, message in [
        (lambda: Catalogue("photos"), "catalogue.npz is missing"),
        (lambda: Catalogue(found.images), "a result of `discover`"),
        (lambda: Catalogue(found, vision_language=tiny_clip), "other models"),
        (lambda: Catalogue(found)(rows[:, :7]), "32 dimensions"),
        (lambda: discover(photos, into=found, k=2), "leave out k"),
        (lambda: Catalogue(discover(rows, k=2, vocabulary=NAMES, **models)), "no catalogue"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
