"""`imagetaxa export` on run folders, with the result loaded by the real torchvision."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from torchvision.datasets import ImageFolder

from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from tests.support.exporting import make_run, read_table

NAMES = {
    "a/IMG.png": "dog",
    "b/IMG.png": "dog",
    "b/img.jpg": "Dog",
    "=up.png": "../../up",
    "slash.png": "/AC/DC",
    "dots.png": "..",
    "long.png": "犬" * 300,
    "index.png": "index.csv",
    "moving.gif": "con",
    "not UTF-8 \udce9.png": "dog",
}


@pytest.fixture
def photos(imagetaxa, picture):
    for seed, key in enumerate(NAMES):
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", key).write_bytes(picture("red", seed, "GIF" if "gif" in key else "PNG"))
    return Path("photos").resolve()


def test_torchvision_loads_every_image_in_its_own_class(imagetaxa, photos):
    make_run(["photos"], NAMES)
    imagetaxa("export", "run", "--format=imagefolder", "--out=deep/er/set")
    data, index = ImageFolder("deep/er/set"), read_table("deep/er/set/index.csv")
    assert {row["key"]: row["name"] for row in index} == NAMES
    assert sorted(row["file"] for row in index) == sorted(
        f"{data.classes[target]}/{Path(file).name}" for file, target in data.samples
    )
    assert len({name.casefold() for name in data.classes}) == len(set(NAMES.values()))
    assert [image.size for image, _ in data] == [(48, 40)] * len(NAMES)
    for row in index:
        file = Path("deep/er/set", row["file"])
        assert (file.resolve() == photos / row["key"]) == (row["key"] != "moving.gif")
        assert not file.parent.name.startswith(".")
    assert [path.name for path in Path("deep").iterdir()] == ["er"]
    assert [path.name for path in Path("deep/er").iterdir()] == ["set"]
    assert Path("deep/er/set/.imagetaxa-export").is_file()


def test_tagged_shards_are_written_out_under_their_most_specific_tags(imagetaxa, picture, capsys):
    images = [picture("red", seed) for seed in range(3)]
    Path("shards").mkdir()
    write_shards((Sample("x.png", data) for data in images), Path("shards"), 2)
    keys = ["000000.tar/000000000", "000000.tar/000000001", "000001.tar/000000002"]
    paths = [[["animal"], ["animal", "dog"], ["sofa"]], [], [["animal"]]]
    make_run("shards", NAMES, dict(zip(keys, paths, strict=True)))  # over an older images.csv
    imagetaxa("export", "run", "--format=imagefolder", "--out=set")
    data = ImageFolder("set")
    found = {data.classes[target]: Path(file).read_bytes() for file, target in data.samples}
    assert found == {"animal": images[2], "dog": images[0], "sofa": images[0]}
    assert read_table("set/skipped.csv") == [{"key": keys[1], "reason": "it has no tag"}]
    assert "Exported 2 images (1 skipped)" in capsys.readouterr().out


def test_an_empty_folder_is_filled_and_not_replaced(imagetaxa, photos, monkeypatch):
    make_run(str(photos), NAMES)
    Path("private").mkdir(0o700)
    monkeypatch.chdir("private")
    imagetaxa("export", "../run", "--format=fiftyone", "--out=.")
    assert len(json.loads(Path("labels.json").read_text())["labels"]) == len(NAMES)
    assert Path("../private").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("exists", [False, True])
def test_an_export_removes_the_leftovers_of_a_killed_export(imagetaxa, photos, exists):
    make_run("photos", NAMES)
    if exists:
        Path("sets/one").mkdir(parents=True)
    kill = "staging.write_skipped = lambda *_: os._exit(9)"
    script = (
        f"import os, cli; from lightning_app.outputs.exports import staging; {kill}; cli.main()"
    )
    export = ["export", "run", "--format=imagefolder", "--out=sets/one"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    assert subprocess.run([sys.executable, "-c", script, *export], env=environment).returncode == 9
    assert len(list(Path("sets").iterdir())) == 1
    imagetaxa(*export)
    assert [path.name for path in Path("sets").iterdir()] == ["one"]
    assert not list(Path("sets").rglob(".partial-*"))


def test_moved_and_missing_images(imagetaxa, photos):
    make_run("photos", NAMES | {"../outside.png": "dog"})
    (photos / "dots.png").rename("outside.png")
    (photos / "long.png").write_text("damaged")
    photos.rename("moved")
    with pytest.raises(SystemExit, match="--images"):
        imagetaxa("export", "run", "--format=fiftyone", "--out=set")
    imagetaxa("export", "run", "--format=fiftyone", "--out=set", "--images=moved")
    lost = [row["key"] for row in read_table("set/skipped.csv")]
    assert lost == ["../outside.png", "dots.png", "long.png"]
    labels = json.loads(Path("set/labels.json").read_text())["labels"]
    assert len(labels) == len(NAMES) - 2
    assert labels.keys() == {path.stem for path in Path("set/data").iterdir()}
    imagetaxa("export", "run", "--format=xmp", "--images=moved")
    assert Path("moved/a/IMG.png.xmp").exists()
    assert not Path("outside.png.xmp").exists()


def test_bad_input_gives_an_error_and_changes_no_files(imagetaxa, photos, picture):
    make_run("photos", NAMES)
    Path("other").mkdir()
    Path("other/new.png").write_bytes(picture("red"))
    before = sorted(Path().rglob("*"))
    for arguments, message in [
        ("run --format=imagefolder --out=photos", "not an empty folder"),
        ("run --format=fiftyone --out=set --images=other", "None of the run's images"),
        ("run --format=xmp --images=other", "None of the run's images"),
        ("run --format=fiftyone", "needs --out"),
        ("run --format=xmp --out=set", "leave out --out"),
        ("photos --format=xmp", "config.yaml is missing"),
    ]:
        with pytest.raises(SystemExit, match=message):
            imagetaxa("export", *arguments.split())
    assert sorted(Path().rglob("*")) == before
    Path("run/images.csv").write_text("key;name;score\na/IMG.png;dog;high\n")
    with pytest.raises(SystemExit, match="line 2: 'high' is not a score"):
        imagetaxa("export", "run", "--format=xmp")


def test_two_tags_of_one_name_are_two_classes(imagetaxa, photos):
    dog, cat = [["dog"], ["dog", "Max"]], [["cat"], ["cat", "Max"]]
    make_run("photos", tags={"a/IMG.png": dog, "b/IMG.png": dog + cat})
    for format in ("imagefolder", "parquet", "fiftyone"):
        imagetaxa("export", "run", f"--format={format}", f"--out={format}")
    data = ImageFolder("imagefolder")
    assert data.classes == ["cat _ Max", "dog _ Max"] and data.targets == [0, 1, 1]
    assert {row["name"] for row in read_table("imagefolder/index.csv")} == {
        "cat > Max",
        "dog > Max",
    }
    classes = ["cat", "cat > Max", "dog", "dog > Max"]
    assert json.loads(Path("fiftyone/labels.json").read_text())["classes"] == classes
    labels = pq.read_table("parquet/data")["labels"].to_pylist()
    assert list(map(sorted, labels)) == [[2, 3], [0, 1, 2, 3]]
