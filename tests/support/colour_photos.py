"""Class folders of flat colours, tiny models to run `discover` on them, and its tables."""

import csv
from pathlib import Path

import pytest

COLOURS = {"red": 9, "green": 7, "blue": 5, "yellow": 6}
NAMES = [*COLOURS, "<b>x</b>", "=1+1", "Border Collie", "dog", "cat", "crane", "zebra", "quilt"]


@pytest.fixture
def photos(tmp_path, picture):
    for colour, count in COLOURS.items():
        (tmp_path / "photos" / colour).mkdir(parents=True)
        for number in range(count):
            (tmp_path / "photos" / colour / f"{number}.png").write_bytes(picture(colour, number))
    (tmp_path / "photos" / "red" / "bad.jpg").write_text("not a photo")
    return tmp_path / "photos"


@pytest.fixture
def tiny(tmp_path, tiny_siglip, tiny_dino):
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    return [
        f"--model.vision_language={tiny_siglip}",
        f"--model.self_supervised={tiny_dino}",
        f"--model.vocabulary={tmp_path / 'names.txt'}",
    ]


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(folder):
    names = ["images.csv", "categories.csv", "skipped.csv", "report.html"]
    return {name: Path(folder, name).read_bytes() for name in names}
