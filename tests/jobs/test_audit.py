"""`imagetaxa audit` and `audit()`, from a messy folder to findings.csv and the report."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imagetaxa import InputError, audit
from lightning_app.data.folder import find_files

CLASSES = {"Deep_Red": "red", "n0123": "green", "=<b>Sea & sky": "blue"}
SEA = "=<b>Sea & sky"
COPIES = {
    "test/n0123/small.png": "train/n0123/z-large.png",
    "train/n0123/0 copy.png": "train/n0123/0.png",
}


@pytest.fixture
def photos(imagetaxa, picture):
    """Three classes, two pairs of copies, a wrong label, an outlier and an unreadable file."""
    files = {
        f"{'train' if seed < 6 else 'test'}/{name}/{seed}.png": picture(colour, seed)
        for name, colour in CLASSES.items()
        for seed in range(8)
    }
    files["train/n0123/0 copy.png"] = files["train/n0123/0.png"]
    files["test/n0123/small.png"] = picture("green", 8)
    large = Image.open(io.BytesIO(picture("green", 8))).resize((96, 80), Image.Resampling.BICUBIC)
    large.save(buffer := io.BytesIO(), "TIFF", compression="tiff_deflate")
    files["train/n0123/z-large.png"] = buffer.getvalue()
    files["train/Deep_Red/wrong.png"] = picture("blue", 9)
    files["odd.png"] = picture("white")
    files["bad.jpg"] = b"not a photo"
    for key, data in files.items():
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", key).write_bytes(data)
    return files


@pytest.fixture
def models(tiny_siglip, tiny_dino):
    return {"vision_language": tiny_siglip, "self_supervised": tiny_dino}


@pytest.fixture
def tiny(models):
    return [f"--model.{name}={folder}" for name, folder in models.items()]


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def others(result, kind):
    rows = result.findings[result.findings.kind == kind]
    return dict(zip(rows.key, rows.other, strict=True))


def test_the_command_and_the_api_find_the_same_faults(imagetaxa, photos, tiny, models, capsys):
    imagetaxa("audit", "photos", *tiny)
    header, *rows = table("runs/audit/findings.csv")
    assert header == ["key", "kind", "other", "score"]
    assert [row[:3] for row in rows] == [
        *([copy, "duplicate", kept] for copy, kept in COPIES.items()),
        ["train/Deep_Red/wrong.png", "label", f"'{SEA}"],  # escaped for spreadsheets
        ["odd.png", "outlier", ""],
    ]
    assert [row[0] for row in table("runs/audit/skipped.csv")] == ["key", "bad.jpg"]
    assert "4 findings in 29 images (1 skipped)" in capsys.readouterr().out
    assert find_files(Path("runs"))[0] == []
    assert {
        key: Path("photos", key).read_bytes() for key in find_files(Path("photos"))[0]
    } == photos

    found = audit("photos", **models)
    assert list(found.findings.columns) == header
    assert found.findings.key.tolist() == [row[0] for row in rows]
    assert found.findings.score.tolist() == pytest.approx([float(r[3]) for r in rows], abs=1e-4)
    assert others(found, "label") == {"train/Deep_Red/wrong.png": SEA}
    assert found.skipped.key.tolist() == ["bad.jpg"]

    imagetaxa("predict", "--config", "runs/audit/config.yaml", "--out", "again")
    assert table("again/findings.csv") == [header, *rows]


def test_given_labels_replace_the_folders(imagetaxa, photos, tiny, models):
    names = {"Deep_Red": "Rot", SEA: "Blau"}
    labels = {key: name for key in photos for old, name in names.items() if f"/{old}/" in key}
    labels |= {"train/Deep_Red/wrong.png": "blau", "train/Deep_Red/0.png": "Blau"}
    assert others(audit("photos", labels=labels, **models), "label") == {
        "train/Deep_Red/0.png": "Rot"
    }
    Path("labels.csv").write_text("".join(f"{key},{name}\n" for key, name in labels.items()))
    imagetaxa("audit", "photos", "--labels", "labels.csv", "--out", "out", *tiny)
    wrong = [row[:3] for row in table("out/findings.csv") if row[1] == "label"]
    assert wrong == [["train/Deep_Red/0.png", "label", "Rot"]]


@pytest.mark.parametrize("largest", ["train/Deep_Red/large.png", "large.png"])
def test_the_largest_copy_is_kept_and_one_with_a_good_label_is_exported(
    imagetaxa, photos, tiny, largest
):
    """The largest copy has a wrong label, or none."""
    Path("photos/train/n0123/z-large.png").rename(Path("photos", largest))
    imagetaxa("audit", "photos", *tiny)
    assert table("runs/audit/findings.csv")[1][:3] == ["test/n0123/small.png", "duplicate", largest]
    imagetaxa("export", "runs/audit", "--format=imagefolder", "--out=set")
    assert Path("set/test/n0123/small.png").is_file()


def test_an_export_has_the_last_copy_if_the_kept_file_was_deleted(imagetaxa, photos, tiny):
    imagetaxa("audit", "photos", *tiny)
    Path("photos/train/n0123/0.png").unlink()
    imagetaxa("export", "runs/audit", "--format=imagefolder", "--out=set")
    exported = {row[0] for row in table("set/index.csv")}
    assert exported & COPIES.keys() == {"train/n0123/0 copy.png"}


def test_a_list_of_folders_is_audited_as_the_command_does(photos, models):
    found = audit(["photos/train/", Path("photos/test")], **models)
    assert others(found, "label")["train/Deep_Red/wrong.png"] == SEA
    assert found.skipped.empty and "in 28 images" in repr(found)


def test_exact_copies_in_bare_splits_are_found_and_nothing_is_labelled(
    imagetaxa, picture, tiny, capsys
):
    odd_name = "train/café.png"
    for key, colour in {"test/a.png": "red", odd_name: "red", "train/b.png": "blue"}.items():
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", key).write_bytes(picture(colour))
    imagetaxa("audit", "photos", *tiny)
    assert table("runs/audit/findings.csv")[1:] == [[odd_name, "duplicate", "test/a.png", "1.0"]]
    assert "No labels to check" in capsys.readouterr().out


def test_one_image_has_no_findings(picture, models):
    found = audit(Image.open(io.BytesIO(picture("red"))), **models)
    assert found.findings.empty and list(found.findings) == ["key", "kind", "other", "score"]


def test_bad_labels_are_refused_and_nothing_is_written(imagetaxa, photos, tiny, models):
    Path("labels.csv").write_text("key,name\nnowhere.png,dog\n")
    with pytest.raises(SystemExit, match="No label's key matches an image"):
        imagetaxa("audit", "photos", "--labels", "labels.csv", *tiny)
    assert not list(Path("runs/audit").iterdir())
    with pytest.raises(InputError, match=r"missing\.csv"):
        audit("photos", labels="missing.csv", **models)
    with pytest.raises(InputError, match="give them, not embeddings"):
        audit(np.ones((9, 32), "f4"), **models)


@pytest.mark.parametrize("on_two_ranks", ["one node"], indirect=True)
def test_two_ranks_equal_one(imagetaxa, photos, tiny, on_two_ranks):
    imagetaxa("pack", "photos", "--out", "shards", "--shard-size", 10)
    imagetaxa("audit", "shards", *tiny, "--out", "one")
    on_two_ranks("audit", "shards", *tiny, "--out=two")
    assert table("two/findings.csv") == table("one/findings.csv")
    assert len(table("one/findings.csv")) > 1
