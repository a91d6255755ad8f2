"""An exported model, run by ONNX Runtime, gives the scores that the commands give."""

import csv
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from imagetaxa import Review
from lightning_app.embedding.processor import PlainProcessor
from lightning_app.outputs.exports.onnx_model import ImageScorer, write_onnx

SIZES = [(48, 40), (21, 90), (301, 200)]
COLOURS = ["red", "blue", "lime"]


def add_photos(folder, seed):
    """Write photos of each colour and size, with fine stripes that only antialiasing keeps."""
    Path(folder).mkdir()
    random = np.random.default_rng(seed)
    for colour in COLOURS:
        for number, size in enumerate(SIZES * 2):
            blotches = Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize(size)
            pixels = np.array(Image.blend(Image.new("RGB", size, colour), blotches, 0.3))
            pixels[:, ::3] //= 2
            Image.fromarray(pixels).save(f"{folder}/{colour}-{number}.png")


@pytest.fixture(autouse=True)
def photos(imagetaxa):
    add_photos("photos", 0)
    add_photos("new", 1)
    Path("names.txt").write_text("oak\nviolin\nkayak\ntulip\nanvil\nzebra\n")
    Path("tree.txt").write_text("animal\n  dog\n    beagle\n    poodle\n  Kätzchen\nbeach\n")


def exported_scores(imagetaxa, run):
    """Export a run, and return each new photo's scores by name. Each size is one batch."""
    imagetaxa("export", run, "--format=onnx", "--out=model")
    session, scores = onnxruntime.InferenceSession("model/model.onnx"), {}
    names = Path("model/labels.txt").read_text(encoding="utf-8").splitlines()
    for size in SIZES:
        paths = [path for path in Path("new").iterdir() if Image.open(path).size == size]
        batch = np.stack([np.asarray(Image.open(path)) for path in paths])
        [rows] = session.run(["scores"], {"image": batch})
        for path, row in zip(paths, rows, strict=True):
            scores[path.name] = dict(zip(names, row, strict=True))
    return scores


@pytest.mark.parametrize(("shorter_side", "mode"), [(None, "bilinear"), (18, "bicubic")])
def test_an_image_of_any_size_is_resized_as_the_models_own_processor_does(shorter_side, mode):
    resize = partial(PlainProcessor(16, shorter_side, mode, [], []), normalise=False)
    steps = SimpleNamespace(side=16, resize=resize, normalise=lambda pixels: pixels / 255)
    encoders, names = [SimpleNamespace(preprocess=steps)], list(map(str, range(3 * 16 * 16)))
    write_onnx(ImageScorer(names, encoders, [torch.nn.Flatten()], lambda it: it), Path("model"))
    session, random = onnxruntime.InferenceSession("model/model.onnx"), np.random.default_rng(0)
    for size in [(1, 1), (1, 40), (16, 16), (18, 18), (18, 31), (90, 21), (600, 900)]:
        image = random.integers(40, 216, (*size, 3), np.uint8)
        [[pixels]] = session.run(["scores"], {"image": image[None]})
        assert 255 * pixels == pytest.approx(resize(Image.fromarray(image)).flatten(), abs=1.01)


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_discovery_agrees_with_into(imagetaxa, tiny_clip, tiny_dino, is_reviewed):
    models = f"--vision-language={tiny_clip}", f"--self-supervised={tiny_dino}"
    models += ("--precision=float32",)
    imagetaxa("discover", "photos", *models, "--vocabulary=names.txt", "--k=2")
    if is_reviewed:
        review = Review("runs/discover")
        for key in review.spot_check(12):
            review.label(key, f"Größe_{key.split('-')[0]}")
    scores = exported_scores(imagetaxa, "runs/discover")
    imagetaxa("discover", "new", *models, "--into=runs/discover", "--out=into")
    with Path("into/images.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            own = scores.pop(row["key"])
            assert max(own, key=own.get) == row["name"]
            assert own[row["name"]] == pytest.approx(float(row["score"]), abs=0.02)
            assert not is_reviewed or row["name"] == f"Größe_{row['key'].split('-')[0]}"
    assert not scores and Path("model/accuracy.json").exists() == is_reviewed


def assert_same_tags(scores):
    assert max(max(own.values()) for own in scores.values()) > 1e-3
    for line in Path("runs/tag/tags.jsonl").read_text(encoding="utf-8").splitlines():
        image = json.loads(line)
        expected = {tag["name"]: tag["score"] for tag in image["tags"]}
        assert scores.pop(image["key"]) == pytest.approx(expected, rel=0.1, abs=1e-6)
    assert not scores


def save_rex():
    images = [{"key": f"red-{number}.png", "present": [["Rex"]]} for number in range(3)]
    saved = {"format": "imagetaxa tag corrections", "version": 1, "images": images}
    Path("saved.json").write_text(json.dumps(saved))
    return "saved.json"


def test_a_tag_run_agrees_with_tag_and_has_the_users_tags(imagetaxa, tiny_siglip):
    settings = f"--vision-language={tiny_siglip}", "--tree=tree.txt", "--precision=float32"
    imagetaxa("tag", "photos", "--out=corrected", *settings)
    imagetaxa("correct", "corrected", save_rex())
    scores = exported_scores(imagetaxa, "corrected")
    with_rex = [key for key, own in scores.items() if own.pop("Rex") > 0.5]
    assert len(with_rex) > 3 and all(key.startswith("red") for key in with_rex)
    imagetaxa("tag", "new", "--threshold=0", *settings)
    assert_same_tags(scores)


@pytest.mark.parametrize("config", ["hitag", "corrections"])
def test_a_checkpoint_agrees_with_tag(imagetaxa, tiny_siglip, config):
    keys = [path.name for path in Path("photos").iterdir()]
    Path("labels.csv").write_text("".join(f"{key},{key.split('-')[0]}\n" for key in keys))
    own = {
        "hitag": ["--data.labels=labels.csv", "--trainer.max_epochs=1"],
        "corrections": [f"--model.corrections={save_rex()}", "--model.tree=tree.txt"],
    }
    shared = f"--model.vision_language={tiny_siglip}", "--data.images=photos", "--out=fit"
    imagetaxa("fit", f"--config={config}.yaml", *shared, *own[config], "--trainer.devices=1")
    imagetaxa("tag", "new", "--threshold=0", "--checkpoint=fit/last.ckpt", "--precision=float32")
    assert_same_tags(exported_scores(imagetaxa, "fit/last.ckpt"))
