"""The Python API, compared with the commands' results."""

import io
import json
import logging
import os
import random
import signal
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from torchvision.datasets import ImageFolder

import imagetaxa as package
import lightning_app
from lightning_app import InputError
from lightning_app.data.listed import Listed
from lightning_app.embedding import stage
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime

COLOURS = ["red", "green", "blue"]
NAMES = [*COLOURS, "dog", "=1+1"]
KEYS = [f"{colour}/{number}.png" for colour in COLOURS for number in range(4)]


@pytest.fixture
def photos(imagetaxa, picture):
    for seed, key in enumerate(KEYS):
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", key).write_bytes(picture(key.partition("/")[0], seed))
    Path("photos/bad.jpg").write_text("not a photo")
    Path("names.txt").write_text("\n".join(NAMES))
    return [Path("photos", key) for key in KEYS]


@pytest.fixture
def discover(tiny_siglip, tiny_dino):
    models = {"vision_language": tiny_siglip, "self_supervised": tiny_dino}
    return partial(lightning_app.discover, vocabulary=NAMES, k=3, **models)


@pytest.fixture
def tag(tiny_siglip):
    return partial(lightning_app.tag, tree=NAMES, threshold=0, vision_language=tiny_siglip)


def embed(model, paths):
    source = Listed({str(path): path.resolve() for path in paths})
    [batch] = stage.embed(source, {"": ImageEncoder(model, Runtime.create())})
    return batch.embeddings[""]


def written_tags():
    lines = map(json.loads, Path("runs/tag/tags.jsonl").read_text().splitlines())
    return [(line["key"], tag) for line in lines for tag in line["tags"]]


def assert_same_tags(found, written):
    rows = [(key, tag["name"], tuple(tag["path"])) for key, tag in written]
    assert list(found[["key", "name", "path"]].itertuples(index=False)) == rows
    assert found["score"].tolist() == pytest.approx([tag["score"] for _, tag in written], rel=1e-4)


def test_discover_equals_the_command(imagetaxa, photos, discover, tiny_siglip, tiny_dino):
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    imagetaxa("discover", "photos", "--k=3", "--vocabulary=names.txt", *models)
    written, found = pd.read_csv("runs/discover/images.csv"), discover("photos")
    assert found.images["key"].tolist() == written["key"].tolist()
    assert found.images["name"].tolist() == written["name"].str.lstrip("'").tolist()
    assert found.images["score"].tolist() == pytest.approx(written["score"].tolist(), abs=1e-4)
    assert found.categories["size"].tolist() == [4, 4, 4]
    assert found.skipped["key"].tolist() == ["bad.jpg"]


def test_tag_equals_the_command_with_a_checkpoint_or_without(imagetaxa, photos, tag, tiny_siglip):
    Path("tree.txt").write_text("warm\n  red\ncool\n  green\n  blue\n")
    model = f"--model.vision_language={tiny_siglip}"
    imagetaxa("tag", "photos", "--tree=tree.txt", "--threshold=0", model)
    assert_same_tags(tag(Path("photos"), tree="tree.txt").tags, written_tags())
    imagetaxa("fit", "--config=hitag.yaml", model, "--trainer.max_epochs=1", "--out=fit")
    imagetaxa("tag", "photos", "--checkpoint=fit/last.ckpt", "--threshold=0")
    trained = partial(lightning_app.tag, checkpoint="fit/last.ckpt", threshold=0)
    assert_same_tags(trained("photos").tags, written_tags())
    assert set(trained(embed(tiny_siglip, photos)).tags["name"]) == {
        tag["name"] for _, tag in written_tags()
    }


def test_a_list_of_tags_equals_a_file_of_them(photos, tag):
    tags = ["mouse: a rodent", "16:9", "dog"]
    Path("tags.txt").write_text("\n".join(tags))
    pd.testing.assert_frame_equal(tag(photos, tree=tags).tags, tag(photos, tree="tags.txt").tags)


def test_paths_images_and_embeddings_agree_and_keep_their_order(
    photos, discover, tiny_siglip, tiny_dino
):
    by_path = discover(photos, labels={photos[0]: "Mine", photos[5]: None, photos[6]: pd.NA}).images
    in_memory = discover([Image.open(path) for path in photos], labels={0: "Mine"}).images
    features = embed(tiny_dino, photos).numpy()
    precomputed = discover(embed(tiny_siglip, photos), features=features, labels={0: "Mine"}).images
    assert by_path["key"].tolist() == list(map(str, photos))
    assert in_memory["key"].tolist() == precomputed["key"].tolist() == list(map(str, range(12)))
    assert by_path["name"].tolist() == in_memory["name"].tolist() == precomputed["name"].tolist()
    assert by_path["name"].eq("Mine").tolist() == [True] * 4 + [False] * 8


def test_a_pil_image_gets_the_same_scores_as_its_file(photos, tag):
    image, exif = Image.open(photos[0]), Image.Exif()
    exif[0x0112] = 6  # orientation
    image.save("turned.jpg", exif=exif)
    image.convert("CMYK").save("cmyk.jpg")
    image.convert("P").save("clear.png", transparency=0)
    files = ["turned.jpg", "cmyk.jpg", "clear.png"]
    cut = Image.open(io.BytesIO(photos[0].read_bytes()[:200]))
    found = tag([*map(Image.open, files), cut, "gone.png"])
    assert found.tags["score"].tolist() == tag(files).tags["score"].tolist()
    assert found.skipped["key"].tolist() == ["3", "gone.png"]
    assert len(tag(image).tags) == len(tag(photos[0]).tags) == len(NAMES)


def test_tags_of_embeddings_depend_on_neither_scale_nor_batch(
    photos, tag, tiny_siglip, monkeypatch
):
    embeddings = embed(tiny_siglip, photos).float().numpy()
    whole = tag(embeddings).tags
    monkeypatch.setattr("lightning_app.embedding.stage._EMBEDDINGS_PER_BATCH", 5)
    pd.testing.assert_frame_equal(tag(embeddings * 2**20).tags, whole)
    assert whole["key"].unique().tolist() == list(map(str, range(12)))
    cut = whole["score"].median()
    kept = whole[whole["score"] >= cut].reset_index(drop=True)
    pd.testing.assert_frame_equal(tag(embeddings, threshold=float(cut)).tags, kept)
    assert tag(embeddings, threshold=1).tags.dtypes.equals(whole.dtypes)


def test_exports_work_from_another_folder(photos, discover, tag, tmp_path, monkeypatch):
    found, tagged = discover([*photos[1:], Image.open(photos[0])]), tag("photos")
    monkeypatch.chdir("photos/red")
    assert found.to_imagefolder(tmp_path / "set").empty
    data = ImageFolder(tmp_path / "set")
    assert data.classes == sorted(found.categories["name"])
    assert sum(Path(file).is_symlink() for file, _ in data.samples) == len(data) - 1 == 11
    tagged.to_fiftyone(tmp_path / "fiftyone")
    labels = json.loads((tmp_path / "fiftyone/labels.json").read_text())["labels"]
    assert [len(own) for own in labels.values()] == [len(NAMES)] * 12
    assert tagged.to_xmp(dry_run=True)["action"].tolist() == ["created"] * 12
    assert not list(tmp_path.rglob("*.xmp"))
    assert sorted(tagged.to_xmp()["path"]) == sorted(tmp_path.rglob("*.xmp"))


def test_the_callers_global_state_is_unchanged(photos, discover, tag, capfd, monkeypatch, caplog):
    monkeypatch.setenv("PL_GLOBAL_SEED", "1")  # as seed_everything leaves it
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("IMAGETAXA_CACHE", str(Path("cache").resolve()))  # so that models load
    transformers.logging.set_verbosity_warning()
    caplog.set_level(logging.INFO, "lightning.pytorch")

    def state():
        return (
            (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
            (dict(os.environ), list(warnings.filters), transformers.logging.get_verbosity()),
            (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
            (torch.is_grad_enabled(), torch.get_num_threads()),
            sorted(path for path in Path().rglob("*") if path.parts[0] != "cache"),
        )

    before = state()
    discover("photos")
    tag("photos")
    assert state() == before
    assert capfd.readouterr().out == caplog.text == ""

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ImageEncoder, "submit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tag("photos")
    assert state() == before


def test_bad_input_raises_input_error(photos, discover, tag):
    rows = np.random.default_rng(0).normal(size=(12, 32))
    for call, message in [
        (lambda: discover("nowhere"), "does not exist"),
        (lambda: discover([]), "no images"),
        (lambda: discover(None), "NoneType"),
        (lambda: discover([rows]), "floats from 0 to 1"),
        (lambda: discover(pd.DataFrame({"path": photos})), "DataFrame"),
        (lambda: discover(["photos/bad.jpg"], k=1), "can be read"),
        (lambda: discover(photos, k=13), "from 1 to 12"),
        (lambda: discover(photos, k=2.5), "whole number"),
        (lambda: discover(photos, method="best"), "choose from"),
        (lambda: discover(photos, vocabulary="gone.txt"), "gone.txt"),
        (lambda: discover(photos, vocabulary=[" "]), "list of names"),
        (lambda: discover(photos, labels={photos[0]: 3}), "not text"),
        (lambda: discover(photos, labels={"other.png": "dog"}), "matches"),
        (lambda: discover(photos, features=rows), "precomputed embeddings"),
        (lambda: discover(rows, features=rows[:5]), "a row for each"),
        (lambda: discover(rows[:, :7]), "7 dimensions"),
        (lambda: tag(rows, tree=["mouse: a rodent", "mouse: a device"]), "mouse"),
        (lambda: tag(rows[0]), r"\[N, D\]"),
        (lambda: tag(np.vstack([rows, rows[:1] * np.nan])), "Row 12"),
        (lambda: tag(rows).to_xmp(), "no images"),
        (lambda: tag(photos, threshold=2), "from 0 to 1"),
        (lambda: tag(photos, threshold="high"), "from 0 to 1"),
        (lambda: tag(photos, checkpoint="names.txt"), "not a checkpoint"),
        (lambda: tag(photos).to_fiftyone("names.txt/set"), "names.txt"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_both_packages_export_the_same_objects():
    assert package.__all__ == lightning_app.__all__
    assert all(getattr(package, it) is getattr(lightning_app, it) for it in package.__all__)


def test_importing_the_package_does_not_import_torch():
    script = "import sys, lightning_app.cli; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
