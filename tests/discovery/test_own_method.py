"""A discovery method from outside the package."""

import json
from pathlib import Path

import pytest
import torch

from imagetaxa import InputError, discover
from imagetaxa.methods import Discovery, Method, Options
from lightning_app.discovery.method import solve
from tests.support.problems import DEVICES, synthetic_problem

NAMES = ["oak", "elm", "ash"]


class InTurn(Method):
    """Assigns the images to the first k names in rotation."""

    def discover(self, problem, options):
        count = len(problem.embeddings)
        return Discovery(
            torch.arange(options.k), torch.arange(count) % options.k, torch.ones(count)
        )


@pytest.fixture
def models(imagetaxa, picture, tiny_siglip, tiny_dino):
    for number, label in enumerate(["oak", "oak", "oak", "yew"]):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Path("photos", label, f"{number}.png").write_bytes(picture("green", number))
    Path("names.txt").write_text("\n".join(NAMES))
    return {"vision_language": tiny_siglip, "self_supervised": tiny_dino}


def test_the_command_runs_and_scores_it_by_its_class_path(imagetaxa, models):
    settings = [f"--model.{key}={value}" for key, value in models.items()]
    method = f"--method={__name__}.InTurn"
    imagetaxa("discover", "photos", method, "--k=2", "--vocabulary=names.txt", *settings)
    rows = Path("runs/discover/images.csv").read_text().splitlines()[1:]
    assert [row.split(",")[1] for row in rows] == ["oak", "elm", "oak", "elm"]
    settings += [f"--model.method={__name__}.InTurn", "--model.k=2", "--model.vocabulary=names.txt"]
    imagetaxa("test", "--config=discover", "--data.images=photos", "--out=scored", *settings)
    assert json.loads(Path("scored/metrics.json").read_text())["sACC"] == 0.5


def test_the_api_takes_an_instance(models):
    found = discover("photos", method=InTurn(), k=3, vocabulary=NAMES, **models)
    assert found.images["name"].tolist() == [*NAMES, "oak"]


@pytest.mark.parametrize("device", DEVICES)
def test_its_result_is_moved_to_the_device_of_the_problem(device):
    problem, _ = synthetic_problem([2, 2], device=device)
    found = solve(problem, InTurn(), Options(2))
    assert found.names.device == found.assignments.device == problem.labels.device


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("best", "choose from default, paper, upper-bound, zero-shot"),
        ("nowhere.Mine", "Cannot import .* PYTHONPATH"),
        (f"{__name__}.Missing", "Cannot import"),
        (f"{__name__}.NAMES", "subclass of Method"),
        ("imagetaxa.methods.Method", "implements `discover`"),
    ],
)
def test_a_method_that_cannot_be_used_is_explained(models, method, message):
    with pytest.raises(InputError, match=message):
        discover("photos", method=method, vocabulary=NAMES, **models)
