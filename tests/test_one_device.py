"""`discover` and `tag` without Lightning give what they give with it, and start quickly."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from conftest import ROOT

from lightning_app.commands import engine, trainer
from lightning_app.embedding.prepared import load_or_prepare
from lightning_app.files import write_atomic


@pytest.fixture
def photos(imagetaxa, picture):
    for number, colour in enumerate(["red", "green", "blue"] * 6):
        write_atomic(Path(f"2024/é{number}.png"), picture(colour, number))
    write_atomic(Path("2024/broken.png"), "not an image")
    write_atomic(Path("names.txt"), "cat\ndog\nfish\nboat\n")
    return ["2024"]


def results(folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name[0] != "."}
    header, text = files.pop("config.yaml").split(b"seed_everything")
    return files, header, yaml.safe_load(b"seed_everything" + text)


def assert_same_as_lightning(command, values, monkeypatch, capsys):
    config, out = trainer.find_config(command), Path("runs", command)
    engine.run("predict", [config], values, [])
    expected, printed = results(out.rename("lightning")), capsys.readouterr().out
    monkeypatch.delattr(engine, "run")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    trainer.run_loop("predict", [command], values)
    found = results(out)
    # A later Lightning may have more settings.
    assert found[2].pop("trainer").items() <= expected[2].pop("trainer").items()
    assert found == expected and capsys.readouterr().out == printed


pytestmark = pytest.mark.skipif(torch.cuda.device_count() > 1, reason="needs at most one GPU")


@pytest.mark.parametrize(
    "options", [{"k": 3}, {"granularity": "fine"}, {"k": 3, "sample_size": 9}, {"fast": True}]
)
def test_discover(photos, tiny_siglip, tiny_dino, options, monkeypatch, capsys):
    model = {"vision_language": tiny_siglip, "self_supervised": tiny_dino} | options
    values = {f"model.{name}": value for name, value in model.items()}
    values |= {"model.vocabulary": "names.txt", "data.images": photos}
    assert_same_as_lightning("discover", values, monkeypatch, capsys)


@pytest.mark.parametrize("is_trained", [False, True])
def test_tag(imagetaxa, photos, tiny_siglip, is_trained, monkeypatch, capsys):
    values = {"model.tree": "names.txt", "model.threshold": 0.0, "data.images": photos}
    if is_trained:
        model = f"--model.vision_language={tiny_siglip}"
        imagetaxa("fit", "--config=hitag.yaml", model, "--trainer.max_epochs=1", "--out=fit")
        capsys.readouterr()
    values |= (
        {"ckpt_path": "fit/last.ckpt"} if is_trained else {"model.vision_language": tiny_siglip}
    )
    assert_same_as_lightning("tag", values, monkeypatch, capsys)


def test_the_demo_says_that_it_is_one(photos, tiny_siglip, monkeypatch, capsys):
    values = {"model.tree": "names.txt", "model.vision_language": tiny_siglip}
    assert_same_as_lightning("tag", values, monkeypatch, capsys)
    assert "This is the demo" in Path("runs/tag/report.html").read_text(encoding="utf-8")


def test_tagging_again_imports_no_slow_library(photos, tiny_siglip, monkeypatch):
    values = {"model.tree": "names.txt", "model.vision_language": tiny_siglip}
    values |= {"data.images": photos}
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    trainer.run_loop("predict", ["tag"], values)
    first = Path("runs/tag/tags.jsonl").read_bytes()
    script = (
        "import sys, json; from lightning_app.commands.trainer import run_loop;"
        f"run_loop('predict', ['tag'], {values | {'out': 'again'}!r});"
        "print(json.dumps(list(sys.modules)))"
    )
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    imported = set(json.loads(output.splitlines()[-1]))
    assert not imported & {"lightning", "nltk", "transformers", "wordfreq"}
    assert Path("again/tags.jsonl").read_bytes() == first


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
