"""`fit --config gcd.yaml` validates, and gives discovery the best weights."""

import re
from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torchmetrics.functional.retrieval import retrieval_average_precision

from lightning_app.data.images import Sample
from lightning_app.data.labels import read_labels
from lightning_app.discovery.paper.held_out import HeldOut, Retrieval
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.tuned import TunedEncoder
from lightning_app.modules import gcd
from tests.support.mock_ups import jpeg, write

CPU = Runtime.create(torch.device("cpu"))


def test_whole_classes_and_some_images_of_the_others_are_held_out():
    labels = {f"{name}/{n}": f"Class_{name}" for name in range(10) for n in range(15)}
    held = HeldOut.split(labels | {"single": "single"}, seed=0)
    sizes = Counter(held.labels.values())
    assert sorted(sizes.values()) == [3] * 8 + [10] * 2
    assert {name for name, size in sizes.items() if size == 10} == held.new
    left = held.training_labels(labels)
    assert len(left) == 8 * 12
    assert not left.keys() & held.labels.keys()
    assert held == HeldOut.split(dict(reversed(labels.items())), 0) != HeldOut.split(labels, 1)


def test_retrieval_is_each_images_average_precision():
    features = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
    classes, similarity = torch.arange(12) % 3, F.normalize(features) @ F.normalize(features).T
    expected = [
        retrieval_average_precision(similarity[row, keep] + 2, classes[keep] == classes[row])
        for row, keep in enumerate(~torch.eye(12, dtype=torch.bool))
    ]
    assert Retrieval.of(features, classes, classes == 0).precision.allclose(torch.stack(expected))
    assert Retrieval.of(features * torch.nan, classes, classes == 0).mean == pytest.approx(3 / 11)


@pytest.mark.parametrize(
    ("gains", "is_gain"),
    [
        ([0, 0.1, 0.1, 0.2], True),
        ([0, 0, 0, 0], False),
        ([0.1, 0.3, -0.2, 0], False),  # within the noise
        ([-0.01, 0.3, 0.3, 0.3], False),  # at the cost of the new class
    ],
)
def test_a_gain_must_be_clear_and_spare_the_new_classes(gains, is_gain):
    start = Retrieval(torch.full((4,), 0.5), torch.arange(4) == 0)
    assert (
        Retrieval(start.precision + torch.tensor(gains), start.is_new).is_gain_over(start)
        is is_gain
    )


@pytest.fixture
def fit(imagetaxa, tiny_dino):
    """Fits to 5 classes of 4 labelled images, of which 12 are held out. An epoch is one step."""
    keys = {f"c{colour}/{n}.jpg": jpeg(colour, n) for colour in range(5) for n in range(4)}
    write(Path("photos"), keys)
    Path("labels.csv").write_text("".join(f"{key},{key[:2]}\n" for key in keys))
    return lambda epochs, *args: imagetaxa(
        *("fit", "--config=gcd.yaml", f"--model.self_supervised={tiny_dino}"),
        *("--data.images=photos", "--model.labels=labels.csv", f"--trainer.max_epochs={epochs}"),
        *("--model.keep_best=true", *args),
    )


def changed_weights(tiny_dino):
    before = ImageEncoder(tiny_dino, CPU).load().state_dict()
    after = TunedEncoder(Path("runs/gcd/gcd.ckpt"), CPU).load().state_dict()
    return [name for name in before if not before[name].equal(after[name])]


def stored():
    """Return a checkpoint's best epoch, the weights for discovery, and the latest weights."""
    content = torch.load("runs/gcd/gcd.ckpt", weights_only=True)
    states = content["state_dict"], content["latest_state_dict"]
    blocks = ([w.flatten() for name, w in it.items() if name.startswith("block.")] for it in states)
    return content["best"]["name"], *map(torch.cat, blocks)


def store_as_version_1():
    content = torch.load("runs/gcd/gcd.ckpt", weights_only=True)
    weights = content.pop("latest_state_dict").items()
    latest = {name[6:]: weight for name, weight in weights if name.startswith("block.")}
    content["imagetaxa_gcd_validation"] = {
        "best_epoch": content.pop("best")["step"],
        "latest": latest,
    }
    torch.save(content | {"imagetaxa_gcd_format": 1}, "runs/gcd/gcd.ckpt")


def test_a_harmful_fit_keeps_the_pretrained_weights(fit, tiny_dino, capsys, monkeypatch):
    trained_on, decode = set(), Sample.decode
    collate = gcd.TwoViews.__call__

    def watch(views, samples):
        with monkeypatch.context() as patch:
            patch.setattr(Sample, "decode", lambda it, **_: trained_on.add(it.key) or decode(it))
            return collate(views, samples)

    monkeypatch.setattr(gcd.TwoViews, "__call__", watch)
    fit(1, "--model.learning_rate=1e9")
    summary = capsys.readouterr().err
    before, after = map(float, re.findall(r"retrieval mAP ([\d.]+)", summary))
    assert after < before
    assert re.search("On 12 held-out images.*Keeping the starting model", summary, re.S)
    assert not changed_weights(tiny_dino)
    labels = read_labels(Path("labels.csv"))
    assert trained_on == labels.keys() - HeldOut.split(labels, 0).labels.keys()


@pytest.mark.parametrize("version", [1, 2])
def test_the_best_epoch_is_kept_and_resuming_continues_from_the_latest(
    fit, imagetaxa, tiny_dino, capsys, monkeypatch, version
):
    # The start and two epochs; then, on resuming, the start, the best and one more epoch.
    scores = iter([0.5, 0.8, 0.6, 0.5, 0.8, 0.7])
    monkeypatch.setattr(
        Retrieval, "of", lambda _, __, new: Retrieval(torch.full(new.shape, next(scores)), new)
    )
    fit(2)
    gain = "retrieval mAP 50.00\n  epoch 1: retrieval mAP 80.00\nKeeping epoch 1."
    assert gain in capsys.readouterr().err
    epoch, best, latest = stored()
    assert epoch == "epoch 1"
    assert changed_weights(tiny_dino)
    assert not best.equal(latest)

    if version == 1:
        store_as_version_1()
    resumed_from = []
    monkeypatch.setattr(
        gcd.GCDModule,
        "on_train_start",
        lambda it: resumed_from.extend(w.flatten().clone() for w in it.block.state_dict().values()),
    )
    imagetaxa("fit", "--ckpt_path=runs/gcd/gcd.ckpt", "--trainer.max_epochs=3")
    assert gain in capsys.readouterr().err
    assert torch.cat(resumed_from).equal(latest)
    assert stored()[1].equal(best)


def test_validation_images_replace_the_held_out_ones(fit, capsys):
    write(Path("val"), {f"c{c}/{n}.jpg": jpeg(c, 9 + n) for c in (0, 7) for n in range(5)})
    fit(1, "--data.val_images=val", "--model.keep_best=null")
    assert "On 10 held-out images" in capsys.readouterr().err


@pytest.mark.parametrize(("classes", "validates"), [(20, False), (21, True)])
def test_by_default_labels_are_held_out_only_if_that_gives_50_images(
    imagetaxa, tiny_dino, capsys, classes, validates
):
    # Of four images a class, four classes give all, and the others two.
    keys = {f"c{c}/{n}.jpg": jpeg(c % 5, 4 * c + n) for c in range(classes) for n in range(4)}
    write(Path("photos"), keys)
    Path("labels.csv").write_text("".join(f"{key},{key[:-6]}\n" for key in keys))
    imagetaxa(
        *("fit", "--config=gcd.yaml", f"--model.self_supervised={tiny_dino}"),
        *("--data.images=photos", "--model.labels=labels.csv", "--trainer.max_epochs=1"),
    )
    printed = capsys.readouterr().err
    assert ("On 50 held-out images" in printed) == validates
    if not validates:
        assert "without validation" in printed and changed_weights(tiny_dino)


def test_a_fit_that_cannot_be_validated_stops_and_changes_nothing(fit, tiny_dino, capsys):
    Path("labels.csv").write_text("c0/0.jpg,a\nc0/1.jpg,a\n")
    fit(30)
    printed = capsys.readouterr()
    assert "--model.keep_best false" in printed.err
    assert "Trained to step 1." in printed.err
    assert not changed_weights(tiny_dino)


def test_a_tilde_in_the_labels_path_is_the_home_folder(fit, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    fit(1, "--model.labels=~/labels.csv")
    assert "On 12 held-out images" in capsys.readouterr().err


@pytest.mark.parametrize("setting", ["supervised_weight=35", "learning_rate=-1"])
def test_a_setting_out_of_range_gives_a_one_line_error(fit, setting):
    with pytest.raises(SystemExit, match=f"{setting.partition('=')[0]} must be"):
        fit(1, f"--model.{setting}")
