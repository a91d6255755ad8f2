"""The real CLI on every discovery config, with tiny random models."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from lightning_app.embedding import backbones, image
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.tuned import TunedEncoder
from tests.support import CLI
from tests.support.colour_photos import COLOURS, results, table


def test_discover_sorts_a_folder_and_writes_every_output(imagetaxa, photos, tiny, capsys):
    imagetaxa("discover", photos, "--k", 4, "--trainer.accelerator=cpu", *tiny)
    images, found = table("runs/discover/images.csv"), table("runs/discover/categories.csv")
    assert list(images[0])[:4] == ["key", "name", "synset", "score"]
    assert len({(row["key"].split("/")[0], row["name"]) for row in images}) == 4
    assert all(0 <= float(row["score"]) <= 1 for row in images)
    assert [int(row["size"]) for row in found] == [9, 7, 6, 5]
    assert table("runs/discover/skipped.csv") == [
        {"key": "red/bad.jpg", "reason": "not an image in a supported format"}
    ]
    assert Path("runs/discover/report.html").read_text().count("data:image/jpeg") == 27
    out, err = capsys.readouterr()
    assert "4 categories in 27 images (1 skipped)" in out
    assert "Predicting" in err
    assert "Predicting" not in out


def test_the_saved_config_repeats_the_run(imagetaxa, photos, tiny):
    imagetaxa("discover", photos, "--k", 3, "--method", "paper", "--out", "2024", *tiny)
    assert yaml.safe_load(Path("2024/config.yaml").read_text())["model"]["init_args"]["k"] == 3
    imagetaxa("predict", "--config", "2024/config.yaml", "--out", "again")
    assert results("again") == results("2024")


def test_a_saved_config_serves_another_loop(imagetaxa, photos, tiny):
    imagetaxa("discover", photos, "--k", 3, *tiny)
    imagetaxa("test", "--config", "runs/discover/config.yaml", "--out", "tested")
    imagetaxa("predict", "--config", "tested/config.yaml", "--out", "runs/again")
    assert Path("tested/metrics.json").exists()
    assert results("runs/again") == results("runs/discover")


def test_a_second_run_loads_no_model(imagetaxa, photos, tiny, empty_cache, monkeypatch):
    imagetaxa("discover", photos, *tiny)
    first = results("runs/discover")
    monkeypatch.delattr(backbones, "_from_transformers")
    imagetaxa("discover", photos, *tiny)
    assert results("runs/discover") == first


@pytest.mark.parametrize("method", ["default", "paper"])
def test_results_do_not_depend_on_batch_size_or_workers(
    imagetaxa, photos, tiny, monkeypatch, method
):
    for out, size, workers in [("a", 64, 0), ("b", 1, 2)]:
        monkeypatch.setenv("IMAGETAXA_CACHE", f"cache-{out}")
        settings = [f"--data.batch_size={size}", f"--data.num_workers={workers}", *tiny]
        imagetaxa("discover", photos, "--k", 5, "--method", method, "--out", out, *settings)
    assert results("a") == results("b")


@pytest.mark.parametrize(
    ("on_two_ranks", "sample_size"),
    [("one node", 27), ("two nodes", 16)],
    indirect=["on_two_ranks"],
)
def test_two_ranks_equal_one(imagetaxa, photos, tiny, monkeypatch, on_two_ranks, sample_size):
    imagetaxa("pack", photos, "--out", "shards", "--shard-size", 20)
    command = ["test", "--config", "scd_partial.yaml", "--data.images=shards", *tiny]
    command += ["--model.k=4", f"--model.sample_size={sample_size}", "--trainer.accelerator=cpu"]
    imagetaxa(*command, "--out", "one")
    monkeypatch.setenv("IMAGETAXA_CACHE", "cold")
    on_two_ranks(*command, "--out=two")
    assert results("two") == results("one")
    one, two = (json.loads(Path(out, "metrics.json").read_text()) for out in ("one", "two"))
    assert two == pytest.approx(one)
    assert {"sACC Old", "ACC New", "IoU"} < set(one)


@pytest.mark.parametrize("config", ["discover", "scd_unsup.yaml", "scd_partial.yaml"])
def test_bundled_configs_run_on_the_demo_and_say_so(imagetaxa, tiny, config, capsys):
    imagetaxa("predict", "--config", config, "--out", "out", *tiny)
    assert len(table("out/images.csv")) == 48
    assert "This is the demo" in capsys.readouterr().err
    assert "This is the demo" in Path("out/report.html").read_text()


@pytest.mark.parametrize("backbone", ["tiny_dino", "tiny_timm"])
def test_clip_runs_with_dino_or_timm(imagetaxa, photos, tiny, tiny_clip, request, backbone):
    models = [f"--model.vision_language={tiny_clip}"]
    models += [f"--model.self_supervised={request.getfixturevalue(backbone)}"]
    imagetaxa("predict", "--config", "scd_clip_dino.yaml", "--data.images", photos, *tiny, *models)
    assert len(table("runs/scd_clip_dino/images.csv")) == 27


@pytest.mark.parametrize("method", ["zero-shot", "upper-bound"])
def test_the_metrics_match_the_written_names(imagetaxa, photos, tiny, method, capsys):
    settings = [f"--data.images={photos}", f"--model.method={method}", *tiny]
    imagetaxa("test", "--config", "scd_unsup.yaml", "--out", "out", *settings)
    images, figures = table("out/images.csv"), json.loads(Path("out/metrics.json").read_text())
    right = sum(row["key"].split("/")[0] == row["name"] for row in images)
    assert figures["sACC"] == pytest.approx(right / 27)
    assert f"{figures['ACC']:.4f}" in capsys.readouterr().out
    assert method == "zero-shot" or {row["name"] for row in images} <= set(COLOURS)


@pytest.mark.parametrize("method", ["default", "paper", "zero-shot"])
def test_labels_keep_their_spelling_and_are_escaped(imagetaxa, photos, tiny, method):
    labels = {"red/0.png": "<i>Ruby</i>_Red", "blue/0.png": "=SUM(1)", "green/1.png": "DOG"}
    Path("labels.csv").write_text("".join(f"{key},{name}\n" for key, name in labels.items()))
    imagetaxa("discover", photos, "--labels", "labels.csv", "--method", method, *tiny)
    names = {row["key"]: row["name"] for row in table("runs/discover/images.csv")}
    assert [names[key] for key in labels] == ["<i>Ruby</i>_Red", "'=SUM(1)", "DOG"]
    assert "dog" not in names.values()
    assert r"\u003ci>Ruby\u003c/i>_Red" in Path("runs/discover/report.html").read_text()


@pytest.mark.parametrize("method", ["default", "zero-shot"])
def test_new_images_join_an_earlier_runs_categories(imagetaxa, photos, tiny, picture, method):
    Path("labels.csv").write_text("red/0.png,Ruby\nblue/0.png,Sky\ngreen/0.png,Leaf\n")
    imagetaxa("discover", photos, "--labels=labels.csv", "--method", method, "--out=old", *tiny)
    old = {row["key"]: row for row in table("old/images.csv")}
    (photos / "blue" / "new.png").write_bytes(picture("blue", 99))
    (photos / "red" / "0.png").rename(photos / "moved.png")
    imagetaxa("discover", photos, "--model.into=old", "--out=new", *tiny[:2])
    new = {row["key"]: row for row in table("new/images.csv")}
    assert new.pop("moved.png")["name"] == old.pop("red/0.png")["name"] == "Ruby"
    blue = {row["name"] for key, row in old.items() if key.startswith("blue")}
    assert new.pop("blue/new.png")["name"] in blue
    assert {key: row["name"] for key, row in new.items()} == {k: r["name"] for k, r in old.items()}

    for gone in ("red", "green", "yellow"):  # Their categories must survive a run without them.
        (photos / gone).rename(gone)
    imagetaxa("discover", photos / "blue", "--model.into=new", "--out=new", *tiny[:2])
    imagetaxa("discover", "green", "--model.into=new", "--out=new", *tiny[:2])
    assert table("new/images.csv")[0]["name"] == "Leaf"


def test_an_earlier_run_must_be_undamaged_and_use_the_same_models(
    imagetaxa, photos, tiny, tiny_clip
):
    imagetaxa("discover", photos, "--out=old", *tiny)
    again = ["discover", photos, "--model.into=old", *tiny[:2]]
    with pytest.raises(SystemExit, match="other models"):
        imagetaxa(*again, f"--model.vision_language={tiny_clip}")
    with pytest.raises(SystemExit, match="leave out k"):
        imagetaxa(*again, "--model.k=3")
    Path("old/catalogue.npz").write_bytes(Path("old/catalogue.npz").read_bytes()[:900])
    with pytest.raises(SystemExit, match="missing or damaged"):
        imagetaxa(*again)


def test_discovery_uses_what_gcd_trained(imagetaxa, photos, tiny, tiny_dino, empty_cache):
    imagetaxa(
        *("fit", "--config", "gcd.yaml", f"--model.self_supervised={tiny_dino}"),
        *(f"--data.images={photos}", "--data.batch_size=8", "--trainer.max_epochs=2"),
        "--model.keep_best=false",
    )
    imagetaxa("discover", photos, "--k", 4, "--checkpoint", "runs/gcd/gcd.ckpt", *tiny)
    assert len(table("runs/discover/categories.csv")) == 4
    cpu = Runtime.create(torch.device("cpu"))
    before = image.ImageEncoder(tiny_dino, cpu).load().state_dict()
    after = TunedEncoder(Path("runs/gcd/gcd.ckpt"), cpu).load().state_dict()
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed
    assert all(".1." in name for name in changed)  # the last of the two blocks


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["empty"], "No images in empty"),
        (["nowhere"], "nowhere does not exist"),
        (["odd}"], "odd} does not exist"),
        (["broken"], "None of the 1 images can be read"),
        (["photos", "--k", 29], "choose a k from 1 to 28"),
        (["photos", "--k", 28, "--model.vocabulary=null"], "choose a k from 1 to 27"),
        (["photos", "--k", 20], "12 names are too few for 20 categories"),
        (["photos", "--k", 1, "--labels", "labels.csv"], "2 labelled classes"),
        (["photos", "--model.vocabulary=blank.txt"], "vocabulary blank.txt is empty"),
        (["photos", "--labels", "none.csv"], "none.csv: No such file"),
        (["photos", "--model.vision_language=/no/model"], "Cannot get the model"),
        (["photos", "--checkpoint", "labels.csv"], "labels.csv is not a checkpoint"),
        (["photos", "--model.top=3"], "Bad setting.*top"),
        (["photos", "--data.batch_size=0"], "batch_size must be at least 1"),
        (["photos", "--trainer.accelerator=abacus"], "Bad setting.*abacus"),
    ],
)
def test_bad_input_gives_a_one_line_error_and_writes_nothing(
    imagetaxa, photos, tiny, args, message
):
    Path("empty").mkdir()
    Path("broken").mkdir()
    Path("broken/a.jpg").write_text("x")
    Path("blank.txt").write_text("\n")
    Path("labels.csv").write_text("red/0.png,a\nblue/0.png,b\n")
    with pytest.raises(SystemExit, match=message) as stop:
        imagetaxa("discover", *tiny, *args)
    assert "\n" not in stop.value.code
    assert not list(Path("runs/discover").glob("*"))


def test_fit_with_a_discovery_config_gives_a_one_line_error(imagetaxa, tiny):
    with pytest.raises(SystemExit, match="training_step"):
        imagetaxa("fit", "--config", "scd_unsup.yaml", *tiny)


def test_sigterm_stops_a_run(imagetaxa, photos, tiny, monkeypatch):
    monkeypatch.setattr(
        image.ImageEncoder, "submit", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    with pytest.raises(SystemExit, match="143"):
        imagetaxa("discover", photos, "--trainer.accelerator=cpu", *tiny)


def test_a_full_disk_leaves_the_earlier_results_intact(imagetaxa, photos, tiny, monkeypatch):
    def full(folder, *args, **kwargs):
        (folder / "report.html").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    imagetaxa("discover", photos, "--k", 4, *tiny)
    before = {path: path.read_bytes() for path in Path("runs/discover").iterdir()}
    monkeypatch.setattr("lightning_app.jobs.job.write_report", full)
    with pytest.raises(SystemExit, match="No space left on device: free some space"):
        imagetaxa("discover", photos, "--k", 2, *tiny)
    assert {path: path.read_bytes() for path in Path("runs/discover").iterdir()} == before


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("--help", 0),
        ("discover --help", 0),
        ("fit --help", 0),
        ("", 2),
        ("discover --k 0", 2),
        ("discover --gran fine", 2),  # A later option could make an abbreviation ambiguous.
        ("predict --config nope.yaml", 1),
    ],
)
def test_help_and_usage_errors_do_not_import_torch(args, status):
    command = [sys.executable, "-X", "importtime", CLI, *args.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert "lightning_app.cli" in done.stderr
    assert " torch" not in done.stderr
