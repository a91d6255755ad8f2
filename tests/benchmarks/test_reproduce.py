"""The scripts that print the papers' tables, on mock-ups with tiny models."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support import mock_ups


def table(text):
    """Return the (ours, published) pairs of each printed row."""
    rows = re.findall(r"^\| (\w[^|]*) \|(.*)", text, re.M)
    return {name: re.findall(r"(\S+) \((\S+)\)", cells) for name, cells in rows}


def test_scds_partially_supervised_table(imagetaxa, tiny_clip, tiny_dino, capsys):
    from benchmarks.papers import reproduce_scd

    mock_ups.cub(Path("cub"))
    birds = ["Black-footed Albatross", "Laysan Albatross", "Least Auklet", "Brewer's Blackbird"]
    Path("birds.txt").write_text("\n".join([*birds, "Northern Cardinal"]))
    models = [f"--vision-language={tiny_clip}", f"--self-supervised={tiny_dino}"]
    reproduce_scd.main(["2", "--cub=cub", "--bird-names=birds.txt", "--epochs=1", *models])
    printed = capsys.readouterr()
    assert re.findall("Scoring CUB's (.*)", printed.err) == ["'cardinal' as 'northern cardinal'."]
    rows = table(printed.out)
    published = [[figure for _, figure in cells] for cells in rows.values()]
    assert published == [["54.1", "55.8"], ["20.2"], ["54.0"], ["52.9"], ["28.2", "46.8"]]
    assert all(0 <= float(ours) <= 100 for cells in rows.values() for ours, _ in cells)
    assert float(rows["CSS-k-means"][0][0]) > 80  # Each species has its own colour.


@pytest.fixture
def hitag_table(imagetaxa, tiny_clip, tiny_timm, capsys, monkeypatch):
    from benchmarks.papers import reproduce_hitag

    monkeypatch.setattr(reproduce_hitag, "imagetaxa", imagetaxa)
    mock_ups.coco(Path("coco"))
    shutil.rmtree(mock_ups.ram(Path("ram")) / "openimages_rare_200/imgs")
    mock_ups.hitag(Path("hitag"))
    Path("tree.txt").write_text("being\n  dog\n  person\nhot dog\n")
    args = ["--hitag=hitag", "--train=coco:train2017", "--tree=tree.txt", "--ram=ram", "--out=out"]
    args += [f"--model.vision_language={tiny_clip}", f"--model.backbone={tiny_timm}"]
    machine = {"accelerator": "cpu", "devices": 1, "precision": "32-true", "max_epochs": 1}
    args += [f"--trainer.{name}={it}" for name, it in machine.items()]

    def run(number, *more):
        reproduce_hitag.main([str(number), *args, *more])
        return table(capsys.readouterr().out)

    return run


def test_hitags_hierarchical_table_is_scored_on_the_authors_trees(hitag_table):
    # With every tag predicted, the three images have 4, 4 and 1 of the 5 nodes, the root included.
    row = hitag_table(2, "--model.threshold=0")["HiTag"]
    assert row == [("2.00", "24.83"), ("0.60", "0.56"), ("0.60", "0.64"), ("1.00", "0.82")]


def test_hitags_tagging_table(hitag_table):
    rows = hitag_table(3)
    assert "kite (bird)" in Path("out/imagenet_multi.json").read_text()
    assert [cells[0][1] for cells in rows.values()] == ["85.6", "57.8"]
    metrics = json.loads(Path("out/parent_child/imagenet_multi/metrics.json").read_text())
    assert rows["ImageNet-Multi"][0][0] == f"{100 * metrics['mAP']:.1f}"
