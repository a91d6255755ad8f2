"""`tag`, `fit` and `test` through the real command line, on tiny random models."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import Callback
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_app.cli import main
from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.embedding.regions import Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.tagging.pipeline import load_tagger
from lightning_app.taxonomy.default_tree import default_tree
from tests.support import ROOT

TREE = "warm\n  red\n  yellow\ncool\n  blue\n  green\n"
COLOURS = ["red", "yellow", "blue", "green"]
LOSSES = ["tag", "caption", "tag_image", "caption_image", "tag_caption", "parent_child"]
LONG = ["--model.learning_rate=0.02", "--model.rate_decay=0.95", "--trainer.max_epochs=30"]
ON_CPU = ["--trainer.accelerator=cpu", "--model.precision=float32"]


class Kill(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 5 and "KILL_THE_FIT" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)


class SaveGradients(Callback):
    def on_before_optimizer_step(self, trainer, module, _):
        if trainer.is_global_zero:
            gradients = {name: w.grad for name, w in module.named_parameters()}
            torch.save(gradients, Path(trainer.default_root_dir, f"{trainer.global_step}.grad"))


@pytest.fixture(scope="module")
def data(tmp_path_factory, picture):
    """Shards of 16 and 7 samples. One cannot be read, one has no tags, and few have a caption."""
    folder = tmp_path_factory.mktemp("data")
    samples = []
    for number in range(21):
        colour = COLOURS[number % 4]
        caption = f"a {colour} wall" if number % 5 == 0 else None
        samples.append(Sample("x.png", picture(colour, number), None, (colour,), caption))
    samples += [Sample("x.png", picture("grey")), Sample("x.png", b"junk", tags=("red",))]
    (folder / "shards").mkdir()
    write_shards(samples, folder / "shards", 16)
    (folder / "tree.txt").write_text(TREE)
    return folder


@pytest.fixture(scope="module")
def fit(data, tiny_siglip):
    """The command-line arguments of a short fit."""
    model = [f"--model.vision_language={tiny_siglip}", f"--model.tree={data / 'tree.txt'}"]
    loop = [f"--data.images={data / 'shards'}", "--data.batch_size=8", "--trainer.devices=1"]
    loop += ["--data.held_out=0"]  # Checkpoints then hold the latest weights.
    return ["fit", "--config=hitag.yaml", *model, *loop, "--trainer.log_every_n_steps=1"]


@pytest.fixture(scope="module")
def trained(fit, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    main([*fit, *LONG, f"--out={out}"])
    return out / "last.ckpt"


@pytest.fixture
def tag(imagetaxa, data, tiny_siglip):
    def run(*args, images=data / "shards"):
        imagetaxa("tag", images, f"--model.vision_language={tiny_siglip}", *args)
        lines = Path("runs/tag/tags.jsonl").read_text(encoding="utf-8").splitlines()
        return {line["key"]: line["tags"] for line in map(json.loads, lines)}

    return run


def scores(tags):
    return {tag["name"]: tag["score"] for tag in tags}


def weights(run):
    """Return the latest weights, which need not be the best."""
    checkpoint = torch.load(Path(run, "last.ckpt"), "cpu", weights_only=True)
    return checkpoint.get("latest_state_dict", checkpoint["state_dict"])


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def logged(run):
    with Path(run, "lightning_logs/version_0/metrics.csv").open() as file:
        return list(csv.DictReader(file))


def in_a_process(*args, **environment):
    environment |= {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, ROOT / "cli.py", *args]
    return subprocess.run(command, env=os.environ | environment, timeout=900).returncode


def test_tag_lists_every_tag_with_its_path_and_no_child_above_its_parent(tag, data):
    found = tag("--tree", data / "tree.txt", "--threshold", 0)
    assert list(found) == sorted(found) and len(found) == 22
    for tags in found.values():
        own = scores(tags)
        assert len(own) == 6 and list(own.values()) == sorted(own.values(), reverse=True)
        assert 1 >= own["warm"] >= max(own["red"], own["yellow"]) >= 0
        assert {tag["name"]: tag["path"] for tag in tags}["blue"] == ["cool", "blue"]
    assert "000001.tar/000000022,not an image" in Path("runs/tag/skipped.csv").read_text()


def test_scores_do_not_depend_on_the_other_images(tag, data, picture, tmp_path):
    options = ["--tree", data / "tree.txt", "--threshold", 0]
    among_others = tag(*options)["000000.tar/000000002"]
    (tmp_path / "one").mkdir()
    (tmp_path / "one/blue.png").write_bytes(picture("blue", 2))
    alone = tag(*options, images=tmp_path / "one")["blue.png"]
    assert scores(alone) == pytest.approx(scores(among_others), rel=1e-4)


def test_the_threshold_keeps_the_tags_that_reach_it(tag, trained):
    every, kept = (tag("--checkpoint", trained, "--threshold", limit) for limit in (0, 0.5))
    assert kept == {key: [t for t in tags if t["score"] >= 0.5] for key, tags in every.items()}
    assert 0 < sum(map(len, kept.values())) < sum(map(len, every.values()))


def test_the_default_tree_has_its_sensitive_tags_only_when_asked(tag, picture):
    Path("photos").mkdir()
    Path("photos/a.png").write_bytes(picture("red"))
    for flags in ([], ["--sensitive"]):
        found = tag("--threshold=0", *flags, images="photos")["a.png"]
        assert set(scores(found)) == set(default_tree(bool(flags)).names)


def test_fit_learns_and_test_with_no_arguments_scores_it(imagetaxa, fit, trained, capsys):
    imagetaxa(*fit, "--trainer.max_epochs=1", "--out=runs/older")
    shutil.copytree(trained.parent, "runs/newer", copy_function=shutil.copy)
    config = Path("runs/newer/config.yaml").read_text()
    imagetaxa("test")
    found = metrics("runs/newer/test")
    assert list(found) == ["mAP", "TED", "Jaccard", "P_H", "R_H"]
    assert found["mAP"] == 1 and found["Jaccard"] > 0.9
    printed = capsys.readouterr()
    assert "mAP      1.0000" in printed.out and "the training images" in printed.err
    assert "Scoring the trained hyperbolic model of step 90." in printed.err
    assert Path("runs/newer/config.yaml").read_text() == config


def test_test_with_no_arguments_finds_the_last_fit_and_its_held_out_images(imagetaxa, fit, data):
    held_out = f"--data.val_images={data / 'shards/000000.tar'}"
    imagetaxa(
        *fit, held_out, "--trainer.max_epochs=1", "--model.keep_best=false", "--out=elsewhere"
    )
    imagetaxa("test")
    assert metrics("elsewhere/test")["mAP"] == pytest.approx(
        float(logged("elsewhere")[-1]["val/mAP"])
    )
    assert "000001.tar" not in Path("elsewhere/test/skipped.csv").read_text()
    imagetaxa("validate", f"--data.images={data / 'shards/000001.tar'}")
    assert "000001.tar" in Path("elsewhere/validate/skipped.csv").read_text()


def test_testing_does_not_overwrite_the_config_of_a_fit(imagetaxa, fit, trained):
    shutil.copytree(trained.parent, "runs/hitag")
    config = Path("runs/hitag/config.yaml").read_text()
    imagetaxa("test", *fit[1:], "--ckpt_path=last")
    assert metrics("runs/hitag/test")["mAP"] == 1
    assert "out: runs/hitag/test" in Path("runs/hitag/test/config.yaml").read_text()
    assert Path("runs/hitag/config.yaml").read_text() == config


def test_fit_runs_on_the_demo(imagetaxa, tiny_siglip):
    model = f"--model.vision_language={tiny_siglip}"
    imagetaxa("fit", "--config=hitag.yaml", model, "--trainer.max_epochs=1", "--trainer.devices=1")
    rows = logged("runs/hitag")  # Its two steps are fewer than the logging interval.
    for name in ("loss", "loss/tag", "loss/parent_child", "held_out/f1", "held_out/mean_ap"):
        assert sum(bool(row[name]) for row in rows) == 1
    imagetaxa("tag", "--checkpoint=last", "--threshold=0")
    first = json.loads(Path("runs/tag/tags.jsonl").read_text().splitlines()[0])
    assert {tag["name"]: tag["path"][0] for tag in first["tags"]}["cat"] == "animal"


def test_a_checkpoint_stores_its_tree_and_works_with_another(tag, trained):
    assert HyperbolicTaggerModule.load_from_checkpoint(trained).trained.tree.names[:2] == [
        "warm",
        "red",
    ]
    Path("other.txt").write_text("Red\nviolet\n")
    own = tag("--checkpoint", trained, "--threshold=0")
    other = tag("--checkpoint", trained, "--threshold=0", "--tree=other.txt")
    untrained = tag("--threshold=0", "--tree=other.txt")
    for key, tags in other.items():
        assert scores(tags)["Red"] == scores(own[key])["red"]
        assert scores(tags)["violet"] == scores(untrained[key])["violet"]


def test_without_a_tree_fit_uses_the_images_own_tags(imagetaxa, fit):
    imagetaxa(*fit, "--model.tree=null", "--trainer.max_epochs=1")
    tags = torch.load("runs/hitag/last.ckpt", weights_only=True)["tree"]["tags"]
    assert [tag["name"] for tag in tags] == sorted(COLOURS)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], LOSSES),
        (["--model.losses=[tag,parent_child]"], ["tag", "parent_child"]),
        (["--model.geometry=euclidean"], ["tag", "caption"]),
    ],
)
def test_each_loss_is_logged_and_can_be_switched_off(imagetaxa, fit, settings, expected):
    imagetaxa(*fit, "--trainer.max_epochs=1", *settings)
    for row in logged("runs/hitag"):
        found = {name[5:]: float(value) for name, value in row.items() if name.startswith("loss/")}
        assert set(found) == {*expected, "calibration"}
        total = sum(value * (10 if "_" in name else 1) for name, value in found.items())
        assert float(row["loss"]) == pytest.approx(total)


def test_a_frozen_backbone_encodes_each_image_once(imagetaxa, fit, empty_cache, monkeypatch):
    forward, encoded = Regions.pooled_and_views, []

    def counting(self, pixels):
        encoded.append(int((pixels != -1).flatten(1).any(1).sum()))  # without the black padding
        return forward(self, pixels)

    monkeypatch.setattr(Regions, "pooled_and_views", counting)
    imagetaxa(*fit, "--trainer.max_epochs=3")
    assert sum(encoded) == 22


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_the_papers_recipe_trains_a_swin(
    imagetaxa, tag, data, tiny_clip, tiny_timm, precision, monkeypatch
):
    # Keep autocast on a CPU that would have to emulate bfloat16.
    monkeypatch.setattr("lightning_app.commands.machine.choose_dtype", lambda *_: torch.bfloat16)
    if precision == "16-mixed" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    imagetaxa(
        *("fit", "--config=hitag_paper.yaml", "--trainer.accelerator=auto", "--trainer.devices=1"),
        *(f"--model.vision_language={tiny_clip}", f"--model.backbone={tiny_timm}"),
        *(f"--data.images={data / 'shards'}", f"--model.tree={data / 'tree.txt'}"),
        *("--data.batch_size=2", "--trainer.accumulate_grad_batches=2", "--trainer.max_epochs=4"),
        *(f"--trainer.precision={precision}", "--model.warmup_steps=1"),
    )
    found = weights("runs/hitag_paper")
    assert all(weight.isfinite().all() for weight in found.values())
    name = "patch_embed.proj.weight"
    start = torch.load(Path(tiny_timm, "model.safetensors"))[name]
    assert not torch.equal(found[f"backbone.backbone.tower.{name}"], start)
    Path("other.txt").write_text("red\nviolet\n")
    tagged = tag("--checkpoint=last", "--tree=other.txt", "--threshold=0")
    assert len({scores(tags)["violet"] for tags in tagged.values()}) > 1


def test_the_small_recipe_trains_only_from_the_named_layer(imagetaxa, fit, tiny_timm):
    small = ["fit", "--config=hitag_small.yaml", *fit[2:], f"--model.backbone={tiny_timm}"]
    small += ["--model.dimensions=8"]
    with pytest.raises(SystemExit, match=r"no layer layers\.3"):
        imagetaxa(*small)
    small += ["--model.train_from=layers.1.blocks.0"]
    imagetaxa(*small, "--trainer.max_epochs=1")
    imagetaxa(*small, "--trainer.max_epochs=2", "--ckpt_path=last")
    found, start = weights("runs/hitag_small"), torch.load(Path(tiny_timm, "model.safetensors"))
    for name, weight in start.items():
        is_trained = not found.get(f"backbone.backbone.tower.{name}", weight).equal(weight)
        assert is_trained == name.startswith(("layers.1.blocks.0", "norm")), name


def test_a_trained_backbone_sees_the_whole_image_unless_it_was_trained_on_crops(
    imagetaxa, fit, tiny_timm
):
    def sees_the_edge():
        image = Image.new("RGB", (400, 100))
        image.paste("white", (0, 0, 40, 100))
        tagger = load_tagger(Path("runs/hitag/last.ckpt"), Runtime.create())
        assert tagger.identity not in identities  # No earlier checkpoint's scores are reused.
        identities.append(tagger.identity)
        return bool(tagger.encoders.image.preprocess.resize(image).any())

    identities = []
    fit = [*fit, f"--model.backbone={tiny_timm}", "--model.train_backbone=true"]
    imagetaxa(*fit, "--trainer.max_epochs=1")
    assert sees_the_edge()
    older = torch.load("runs/hitag/last.ckpt", weights_only=True)
    del older["architecture"]["whole_image"]
    torch.save(older | {"imagetaxa_tagger_format": 2}, "runs/hitag/last.ckpt")
    assert not sees_the_edge()
    imagetaxa(*fit, "--trainer.max_epochs=2", "--ckpt_path=last")
    assert torch.load("runs/hitag/last.ckpt", weights_only=True)["global_step"] == 6
    assert not sees_the_edge()


def test_a_backbone_outside_the_text_space_cannot_tag_until_trained(
    imagetaxa, fit, tag, data, tiny_dino
):
    with pytest.raises(SystemExit, match="cannot tag until it is trained"):
        tag("--tree", data / "tree.txt", f"--model.backbone={tiny_dino}")
    imagetaxa(*fit, f"--model.backbone={tiny_dino}", *LONG)
    imagetaxa("test")
    assert metrics("runs/hitag/test")["mAP"] > 0.9


def test_two_ranks_give_the_gradients_and_metrics_of_one(imagetaxa, fit, data, on_two_ranks):
    # With a batch of two, some steps leave a rank with no caption, no tags or no image.
    common = [*fit, *ON_CPU, "--trainer.max_epochs=1", "--model.learning_rate=0"]
    common += [f"--data.val_images={data / 'shards'}", "--model.threshold=0.01"]
    common += ["--model.negatives=2"]
    common += [f"--trainer.callbacks+={__name__}.SaveGradients"]
    imagetaxa(*common, "--data.batch_size=2", "--out=one")
    on_two_ranks(*common, "--data.batch_size=1", "--out=two")
    for step in range(12):
        one, two = (torch.load(f"{run}/{step}.grad") for run in ("one", "two"))
        assert one["tagger.tag_offset"].any()
        for name, gradient in one.items():
            tolerance = 1e-4 * gradient.abs().max().item() + 1e-6
            torch.testing.assert_close(two[name], gradient, rtol=0, atol=tolerance)
    assert weights("two")["tagger.trained"].all()
    assert torch.load("one/last.ckpt")["best"] == torch.load("two/last.ckpt")["best"]
    for one, two in zip(logged("one"), logged("two"), strict=True):
        expected = {name: float(value) for name, value in one.items() if value}
        assert {name: float(two[name]) for name in expected} == pytest.approx(expected, abs=1e-3)
    assert any(row["val/TED"] for row in logged("one"))


def test_a_killed_fit_resumes_from_its_step(imagetaxa, fit):
    common = [*fit, *ON_CPU, "--trainer.max_epochs=3", "--trainer.callbacks.every_n_steps=2"]
    imagetaxa(*common, "--out=whole")
    killed = in_a_process(*common, f"--trainer.callbacks+={__name__}.Kill", KILL_THE_FIT="1")
    assert killed == -signal.SIGKILL
    assert torch.load("runs/hitag/last.ckpt", weights_only=True)["global_step"] == 4
    imagetaxa("fit", "--ckpt_path=last")
    torch.testing.assert_close(weights("runs/hitag"), weights("whole"))


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("stop", [2, 3])  # within an epoch, and at its end
def test_a_stopped_fit_resumes_with_accumulation(imagetaxa, fit, data, stop, validates):
    common = [*fit, *ON_CPU, "--data.batch_size=5", "--trainer.accumulate_grad_batches=2"]
    common += ["--trainer.max_epochs=3", *[f"--data.val_images={data / 'shards'}"] * validates]
    imagetaxa(*common, "--out=whole")
    imagetaxa(*common, f"--trainer.max_steps={stop}")
    imagetaxa(*common, "--ckpt_path=runs/hitag/last.ckpt")
    torch.testing.assert_close(weights("runs/hitag"), weights("whole"), rtol=0, atol=0)


def test_a_new_fit_keeps_the_previous_checkpoint(imagetaxa, fit, trained):
    shutil.copytree(trained.parent, "runs/hitag")
    imagetaxa(*fit, "--trainer.max_epochs=2")
    assert Path("runs/hitag/previous.ckpt").read_bytes() == trained.read_bytes()


class Interrupt(Callback):
    def on_train_batch_start(self, *_):
        if "INTERRUPT_THE_FIT" in os.environ:
            raise KeyboardInterrupt


@pytest.mark.parametrize("with_config", [False, True])
def test_a_fit_stopped_before_its_first_checkpoint_starts_again(
    imagetaxa, fit, trained, monkeypatch, with_config
):
    folder = shutil.copytree(trained.parent, Path("runs/hitag"))
    first_config = (folder / "config.yaml").read_text()
    second = [*fit, "--trainer.max_epochs=1", f"--trainer.callbacks+={__name__}.Interrupt"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setenv("INTERRUPT_THE_FIT", "1")
        imagetaxa(*second)
    assert (folder / "config.yaml").read_text() == first_config
    assert (folder / "last.ckpt").read_bytes() == trained.read_bytes()

    imagetaxa(*(second if with_config else ["fit"]), "--ckpt_path=last")
    assert torch.load(folder / "last.ckpt", weights_only=True)["global_step"] == 3
    assert "max_epochs: 1\n" in (folder / "config.yaml").read_text()
    assert (folder / "previous.yaml").read_text() == first_config
    assert not [*folder.glob("*.bak"), *folder.glob("next.yaml")]


def test_resuming_a_finished_fit_says_that_nothing_was_trained(imagetaxa, trained, capsys):
    shutil.copytree(trained.parent, "runs/hitag")
    imagetaxa("fit", "--ckpt_path=last")
    assert "Nothing was trained" in capsys.readouterr().err


class ForbidFloat64(TorchDispatchMode):
    """Apple's GPUs have no float64."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def test_training_and_tagging_need_no_float64(imagetaxa, fit, data, tiny_siglip):
    with ForbidFloat64():  # Most batches of two have no caption.
        imagetaxa(*fit, *ON_CPU, "--data.batch_size=2", "--trainer.max_epochs=1")
        imagetaxa("test", "--ckpt_path=last")
        model = f"--model.vision_language={tiny_siglip}"
        imagetaxa("tag", data / "shards", "--checkpoint=last", model, *ON_CPU)
    assert len(Path("runs/tag/tags.jsonl").read_text().splitlines()) == 22


def test_bad_checkpoints_give_a_one_line_error(imagetaxa, fit, trained):
    content = torch.load(trained, weights_only=True)
    Path("cut.ckpt").write_bytes(trained.read_bytes()[:2000])
    torch.save({"state_dict": {}, "global_step": 0}, "other.ckpt")
    torch.save(content | {"imagetaxa_tagger_format": 99}, "later.ckpt")
    torch.save(content | {"frozen_weights": dict.fromkeys(content["frozen_weights"])}, "moved.ckpt")
    messages = {
        "absent.ckpt": "no checkpoint absent.ckpt",
        "last": "no last.ckpt under runs/",
        "cut.ckpt": "damaged or is not a checkpoint",
        "other.ckpt": "not a tagger's",
        "later.ckpt": "upgrade",
        "moved.ckpt": "not those that the checkpoint was trained on",
    }
    for name, message in messages.items():
        with pytest.raises(SystemExit, match=message):
            imagetaxa("tag", "--checkpoint", name)
    with pytest.raises(SystemExit, match="another tree"):
        imagetaxa(*fit, "--model.tree=null", f"--ckpt_path={trained}")


def test_bad_input_gives_a_one_line_error(imagetaxa, fit, tag, picture):
    Path("photos").mkdir()
    Path("photos/a.png").write_bytes(picture("red"))
    Path("junk").mkdir()
    Path("junk/a.png").write_bytes(b"junk")
    Path("other.txt").write_text("violet\n")
    runs = {
        "from 0 to 1": lambda: tag("--threshold=2"),
        "None of the 1 images": lambda: tag("--tree=other.txt", images="junk"),
        "cannot be bf16-true": lambda: imagetaxa(*fit, "--trainer.precision=bf16-true"),
        "cannot be 64-true": lambda: tag("--trainer.precision=64"),
        "Say what to train": lambda: imagetaxa("fit"),
        "No training image has a tag": lambda: imagetaxa(
            *fit, "--data.images=photos", "--model.tree=null"
        ),
        "No readable image has a tag": lambda: imagetaxa(*fit, "--model.tree=other.txt"),
        "No image to score": lambda: imagetaxa("test", *fit[1:], "--data.images=photos"),
    }
    for message, run in runs.items():
        with pytest.raises(SystemExit, match=message):
            run()
