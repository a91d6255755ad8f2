"""A job gives the same files by every route, and starts quickly without Lightning."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from lightning_app.commands import engine
from lightning_app.embedding.prepared import load_or_prepare
from lightning_app.files import write_atomic
from tests.support import ROOT


@pytest.fixture
def photos(imagetaxa, picture):
    for number, colour in enumerate(["red", "green", "blue"] * 6):
        write_atomic(Path(f"2024/é{number}.png"), picture(colour, number))
    write_atomic(Path("2024/broken.png"), "not an image")
    write_atomic(Path("names.txt"), "cat\ndog\nfish\nboat\n")
    return ["2024"]


def results(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    config = yaml.safe_load(files.pop("config.yaml"))
    return {name: data for name, data in files.items() if name[0] != "."}, config


def assert_same_as_lightning(imagetaxa, args, monkeypatch, capsys):
    out = Path("runs", args[0])
    imagetaxa(*args, "--trainer.accelerator=cpu")
    (files, config), printed = results(out), capsys.readouterr().out
    shutil.rmtree(out)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    with monkeypatch.context() as without_lightning:
        without_lightning.delattr(engine, "run")
        imagetaxa(*args)
    found, own_config = results(out)
    assert found == files and capsys.readouterr().out == printed
    for part in ("model", "data"):
        assert own_config[part]["class_path"] == config[part]["class_path"]
        assert own_config[part]["init_args"].items() <= config[part]["init_args"].items()
    imagetaxa("predict", "--config", out / "config.yaml")
    assert results(out)[0] == files


pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="compares runs on a CPU")


@pytest.mark.parametrize(
    "options", ["--k=3", "--granularity=fine", "--k=3 --model.sample_size=9", "--fast"]
)
def test_discover(imagetaxa, photos, tiny_siglip, tiny_dino, options, monkeypatch, capsys):
    models = [f"--vision-language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    args = ["discover", *photos, "--vocabulary=names.txt", *models, *options.split()]
    assert_same_as_lightning(imagetaxa, args, monkeypatch, capsys)


@pytest.mark.parametrize("is_trained", [False, True])
def test_tag(imagetaxa, photos, tiny_siglip, is_trained, monkeypatch, capsys):
    model = f"--model.vision_language={tiny_siglip}"
    if is_trained:
        imagetaxa("fit", "--config=hitag.yaml", model, "--trainer.max_epochs=1", "--out=fit")
        capsys.readouterr()
    args = ["tag", *photos, "--tree=names.txt", "--threshold=0"]
    args.append("--checkpoint=fit/last.ckpt" if is_trained else model)
    assert_same_as_lightning(imagetaxa, args, monkeypatch, capsys)


def test_audit(imagetaxa, photos, tiny_siglip, tiny_dino, monkeypatch, capsys):
    models = [f"--vision-language={tiny_siglip}", f"--self-supervised={tiny_dino}"]
    assert_same_as_lightning(imagetaxa, ["audit", *photos, *models], monkeypatch, capsys)


def test_the_demo_says_that_it_is_one(imagetaxa, photos, tiny_siglip, monkeypatch, capsys):
    args = ["tag", "--tree=names.txt", f"--vision-language={tiny_siglip}"]
    assert_same_as_lightning(imagetaxa, args, monkeypatch, capsys)
    assert "This is the demo" in Path("runs/tag/report.html").read_text(encoding="utf-8")


def test_tagging_again_imports_no_slow_library(imagetaxa, photos, tiny_siglip, monkeypatch):
    args = ["tag", *photos, "--tree=names.txt", "--xmp", f"--model.vision_language={tiny_siglip}"]
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    imagetaxa(*args)
    first = Path("runs/tag/tags.jsonl").read_bytes()
    script = (
        "import sys, json; from lightning_app.cli import main;"
        f"main({[*args, '--out=again']!r});"
        "print(json.dumps(list(sys.modules)))"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    imported = set(json.loads(output.splitlines()[-1]))
    assert not imported & {"lightning", "nltk", "transformers", "wordfreq"}
    assert Path("again/tags.jsonl").read_bytes() == first


def test_a_file_with_a_commands_name_is_not_its_config(imagetaxa, photos, tiny_siglip):
    Path("tag").write_text("cat\ndog\n")
    imagetaxa("tag", *photos, "--tree=tag", f"--vision-language={tiny_siglip}")
    assert Path("runs/tag/tags.jsonl").exists()


def test_an_entry_is_prepared_again_for_other_inputs_or_if_damaged(empty_cache):
    values = map(torch.tensor, range(9))

    def load(inputs):
        return int(load_or_prepare("entry", inputs, values.__next__))

    assert [load("a"), load("a"), load("b"), load("b"), load("a")] == [0, 0, 1, 1, 2]
    (entry,) = empty_cache.rglob("*.pt")
    entry.write_bytes(entry.read_bytes()[:-30])
    assert [load("a"), load("a")] == [3, 3]


def test_an_entry_is_prepared_again_after_an_upgrade(empty_cache, monkeypatch):
    assert load_or_prepare("entry", None, lambda: 1) == 1
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(empty_cache))
    assert load_or_prepare("entry", None, lambda: 2) == 2
