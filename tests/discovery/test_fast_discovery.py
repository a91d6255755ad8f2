"""`discover --fast`, which runs the vision-language model on only a few images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import imagetaxa as api
from lightning_app.data.sources import open_source
from lightning_app.discovery import fast
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.options import Options
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.outputs.report.html import read_page
from lightning_app.strings import Strings
from tests.support.colour_photos import table
from tests.support.problems import DEVICES, synthetic_problem


def names(folder):
    return {row["key"]: row["name"] for row in table(Path(folder, "images.csv"))}


@pytest.fixture
def embedded(monkeypatch, tiny_siglip):
    """A list with an item for each image that was passed to the vision-language encoder."""
    images, submit = [], ImageEncoder.submit

    def counting(encoder, inputs, collection_size):
        images.extend(inputs.new if encoder.pretrained.name == tiny_siglip else [])
        return submit(encoder, inputs, collection_size)

    monkeypatch.setattr(ImageEncoder, "submit", counting)
    return images


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("k", "known"), [(12, 0), (None, 0), (12, 3)])
def test_a_few_embeddings_name_every_class(k, known, device):
    problem, truth = synthetic_problem([50] * 12, known, device=device)
    asked = []

    def embed(rows):
        asked.extend(rows)
        return problem.embeddings.raw[rows]

    features_only = replace(problem, embeddings=problem.features)
    estimates = fast.estimate_embeddings(features_only, embed, Options(k))
    found = Default().discover(replace(problem, embeddings=estimates), Options(k))
    assert found.names[found.assignments].cpu().equal(truth)
    assert 90 <= len(set(asked)) == len(asked) <= 90 + known


def test_typical_images_are_central_and_cover_the_labelled_classes():
    angles = torch.tensor([-0.2, -0.1, 0, 0.1, 0.2]).repeat(2) + 2 * (torch.arange(10) // 5)
    points, labels = torch.stack([angles.cos(), angles.sin()], 1), torch.full((10,), -1)
    assert fast.typical_rows(points, labels, 2).tolist() == [2, 7]
    labels[[0, 2]], labels[[5, 6, 9]] = 0, 1
    assert fast.typical_rows(points, labels, 2).tolist() == [2, 6, 7]


def test_regression_by_hand():
    # The kernel is 1 within a point and e⁻² between the two known, opposite ones.
    points = F.normalize(torch.tensor([[1.0, 0], [-1, 0], [0, 1], [1, 0]]))
    found = fast.regress(points, torch.tensor([0, 1]), torch.tensor([[3.0], [1]]))
    shrunk = (1 - np.exp(-2)) / (1.1 - np.exp(-2))
    assert found[:, 0].tolist() == pytest.approx([3, 1, 2, 2 + shrunk], abs=2e-3)


def test_the_command_writes_every_output_and_into_needs_no_embedding(
    imagetaxa, photos, tiny, embedded, picture
):
    Path("labels.csv").write_text("red/0.png,Ruby\n")
    imagetaxa("discover", photos, "--fast", "--k=4", "--labels=labels.csv", "--out=old", *tiny)
    old = names("old")
    assert len(embedded) == 4  # The images of one colour count as copies.
    assert len({(key.split("/")[0], name) for key, name in old.items()}) == 4
    assert old["red/1.png"] == "Ruby"
    assert [int(row["size"]) for row in table("old/categories.csv")] == [9, 7, 6, 5]
    assert len(read_page(Path("old"))["keys"]) == 27

    embedded.clear()
    (photos / "blue" / "new.png").write_bytes(picture("blue", 99))
    imagetaxa("discover", photos, "--into=old", "--out=new", *tiny[:2])
    assert names("new") == old | {"blue/new.png": old["blue/0.png"]}
    assert not embedded


def test_shards_a_sample_and_python_work_too(imagetaxa, photos, tiny, embedded):
    imagetaxa("pack", photos, "--out", "shards", "--shard-size", 20)
    imagetaxa("discover", "shards", "--fast", "--k=4", "--model.sample_size=20", *tiny)
    assert len(embedded) == 4
    assert [int(row["size"]) for row in table("runs/discover/categories.csv")] == [9, 7, 6, 5]
    models = {name.removeprefix("--model."): path for name, path in (s.split("=") for s in tiny)}
    found = api.discover("shards", k=4, fast=True, sample_size=20, **models)
    assert dict(zip(found.images.key, found.images.name, strict=True)) == names("runs/discover")
    assert api.discover("shards", into=found, fast=True).images.equals(found.images)


def test_fast_rejects_what_it_cannot_do(imagetaxa, photos, tiny, tiny_siglip):
    models = {name.removeprefix("--model."): path for name, path in (s.split("=") for s in tiny)}
    with pytest.raises(InputError, match="only with the default method"):
        api.discover(photos, fast=True, method="paper", **models)
    with pytest.raises(InputError, match="leave it out for embeddings"):
        api.discover(np.eye(32), fast=True, **models)
    api.Catalogue(api.discover(photos, k=4, **models)).save("old")
    with pytest.raises(SystemExit, match="old was made without `fast`"):
        imagetaxa("discover", photos, "--fast", "--into=old", *tiny[:2])
    encoder = ImageEncoder(tiny_siglip, Runtime.create())
    with pytest.raises(InputError, match=r"red/gone\.png changed or disappeared"):
        keys = Strings(["red/0.png", "red/gone.png"])
        fast.embed_chosen(open_source(str(photos)), encoder, keys, [0, 1])
