"""Filtered and split exports, Parquet and embeddings, opened with the real libraries."""

import json
import random
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from PIL import Image
from torchvision.datasets import ImageFolder

from imagetaxa import InputError, discover, tag
from lightning_app.data.listed import Listed
from lightning_app.data.sources import open_source
from lightning_app.outputs.exports import parquet
from lightning_app.outputs.exports.embeddings import RunVectors
from lightning_app.outputs.exports.selection import Selection, select
from lightning_app.outputs.exports.splits import stratified_split
from lightning_app.outputs.exports.staging import DataSet
from lightning_app.results.run import Run, Scored
from lightning_app.sheets import write_csv
from tests.support.exporting import make_run, read_table

NAMES = {f"{name}/{n}.png": name for name in ("cat", "dog") for n in range(5)}
NAMES |= {"ant/0.png": "ant"}  # It sorts first, so it would shift the other classes' indices.


class Known:
    """Stands for `RunVectors`, with given duplicates and outliers."""

    def __init__(self, groups=(), outliers=()):
        self.similar_groups = lambda: {key: group[0] for group in groups for key in group}
        self.outliers = lambda: set(outliers)
        self.groups = groups

    def duplicates(self, keys, unlabelled):
        present = (sorted(set(group) & keys) for group in self.groups)
        return {key: group[0] for group in present for key in group[1:]}


@pytest.fixture
def photos(imagetaxa):
    """Write unrelated mosaics. dog/1.png is an exact copy of dog/0.png."""
    for seed, key in enumerate(NAMES):
        blocks = np.random.default_rng(seed).integers(0, 2, (4, 4, 3), np.uint8) * 255
        Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blocks).resize((48, 40), Image.Resampling.NEAREST).save(f"photos/{key}")
    Path("photos/dog/1.png").write_bytes(Path("photos/dog/0.png").read_bytes())


@pytest.fixture
def run(photos, tiny_siglip, tiny_dino):
    make_run("photos", NAMES)
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["model"]["init_args"] = {"vision_language": tiny_siglip, "self_supervised": tiny_dino}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))


def load(folder):
    return datasets.load_dataset(
        str(Path(folder).resolve()), cache_dir=str(Path("datasets-cache").absolute())
    )


def reasons(folder):
    return {row["key"]: row["reason"] for row in read_table(f"{folder}/skipped.csv")}


def test_a_split_takes_its_share_of_each_class_whatever_the_order():
    sizes = {"a": 50, "b": 10, "c": 2, "d": 1}
    classes = {f"{name}{n}": [name] for name, size in sizes.items() for n in range(size)}
    splits = stratified_split(classes, {}, 0.2, seed=0)
    held_out = Counter(key[0] for key, split in splits.items() if split == "validation")
    assert held_out == {"a": 10, "b": 2, "c": 1}
    assert stratified_split(dict(reversed(classes.items())), {}, 0.2, seed=0) == splits
    assert stratified_split(classes, {}, 0.2, seed=1) != splits


@pytest.mark.parametrize("fraction", [0.01, 0.25, 0.99])
def test_a_split_keeps_groups_whole_and_each_class_on_both_sides(fraction):
    for seed in range(50):
        rng = random.Random(seed)
        groups = {str(n): str(rng.randrange(40)) for n in range(80)}
        classes = {key: [f"class {int(group) % 9}"] for key, group in groups.items()}
        splits = stratified_split(classes, groups, fraction, seed)
        assert len({(groups[key], splits[key]) for key in groups}) == len(set(groups.values()))
        for name in {name for [name] in classes.values()}:
            keys = [key for key in classes if classes[key] == [name]]
            sizes, sides = Counter(map(groups.get, keys)), Counter(map(splits.get, keys))
            assert sides["train"] and bool(sides["validation"]) == (len(sizes) > 1)
            assert abs(sides["validation"] - fraction * len(keys)) <= max(sizes.values())


def test_a_split_of_tags_places_the_rare_ones_first():
    classes = {str(n): ["common", *(["rare"] if n < 2 else [])] for n in range(20)}
    for seed in range(10):
        splits = stratified_split(classes, {}, 0.2, seed)
        assert splits["0"] != splits["1"]
        assert Counter(splits.values())["validation"] == 4


def test_filters_give_each_image_one_reason_and_keep_one_of_each_group():
    scores = {"low": 0.4, "copy of low": 0.5, "odd": 0.9, "small": 0.9, "large": 0.6}
    run = Run.of(
        "discover",
        {key: [Scored(("dog",), it)] for key, it in scores.items()},
        outliers=np.isin(list(scores), ["odd", "low"]),
    )
    known = Known([("low", "copy of low"), ("small", "large")])
    selection = Selection(min_score=0.5, drop_outliers=True, drop_duplicates=True)
    data = select(run, selection, lambda: known)
    assert list(data.labels) == ["copy of low", "large"]
    assert dict(data.left_out) == {
        "low": "it has no score of at least 0.5",
        "odd": "it is an outlier",
        "small": "it is a duplicate of large",
    }
    assert select(run, Selection(), lambda: 1 / 0) == DataSet(run.by_key(), False, {}, [])


@pytest.mark.parametrize(
    ("present", "exported"), [("abc", "a"), ("bc", "b"), ("c", "c"), ("ac", "a")]
)
def test_an_audits_last_copy_is_exported_if_the_kept_file_is_gone(present, exported):
    labels = {key: [Scored(("dog",), 1)] for key in present}
    run = Run.of("audit", labels, duplicates={"b": "a", "c": "a"})
    assert list(select(run, Selection(), lambda: Known(["abc"])).labels) == [exported]


def test_a_tag_run_loses_its_low_tags_and_the_outliers_of_its_embeddings():
    torch.manual_seed(0)
    embeddings = torch.randn(40, 256) / 16 + torch.eye(256)[0] * 1.5  # alike, but not copies
    embeddings[7] = torch.eye(256)[1]
    keys = [str(row) for row in range(40)]
    labels = [Scored(("animal",), 0.9), Scored(("animal", "dog"), 0.6)]
    run = Run.of("tag", dict.fromkeys(keys, labels))
    selection = Selection(min_score=0.7, drop_outliers=True)
    data = select(
        run,
        selection,
        lambda: RunVectors(keys, embeddings.half(), source=Listed(dict.fromkeys(keys, b""))),
    )
    assert data.left_out == [("7", "it is an outlier")]
    assert data.classes() == ["animal"]


def test_both_sides_give_torchvision_the_same_class_indices(imagetaxa, run, capsys):
    for seed in range(4):
        imagetaxa(
            "export",
            "run",
            "--format=imagefolder",
            f"--out={seed}",
            "--validation=.4",
            f"--seed={seed}",
        )
        train, validation = ImageFolder(f"{seed}/train"), ImageFolder(f"{seed}/validation")
        assert train.class_to_idx == validation.class_to_idx == {"cat": 0, "dog": 1}
        sides = {row["key"]: row["file"].split("/")[0] for row in read_table(f"{seed}/index.csv")}
        assert sides["dog/0.png"] == sides["dog/1.png"]
        assert len(validation) == 10 - len(train) in (4, 5)
        assert reasons(seed) == {"ant/0.png": "its class has too few images to be in every split"}
    assert "  validation\nExported 10 images (1 skipped)" in capsys.readouterr().out


def test_fiftyone_has_a_data_set_for_each_split_with_the_same_classes(imagetaxa, run):
    imagetaxa("export", "run", "--format=fiftyone", "--out=set", "--validation=.2")
    for split, size in [("train", 9), ("validation", 2)]:
        document = json.loads(Path("set", split, "labels.json").read_text())
        assert document["classes"] == ["ant", "cat", "dog"]
        assert document["labels"].keys() == {it.stem for it in Path("set", split, "data").iterdir()}
        assert len(document["labels"]) == size


def test_datasets_opens_parquet_with_images_class_names_and_splits(imagetaxa, run):
    rows = [
        (key, name, "", 0.3 if key == "cat/0.png" else 0.8, int(key == "cat/1.png"))
        for key, name in NAMES.items()
    ]
    write_csv(Path("run/images.csv"), ["key", "name", "synset", "score", "outlier"], rows)
    filters = ["--min-score=.5", "--drop-outliers", "--drop-duplicates", "--validation=.3"]
    imagetaxa("export", "run", "--format=parquet", "--out=set", *filters)
    assert reasons("set") == {
        "cat/0.png": "it has no score of at least 0.5",
        "cat/1.png": "it is an outlier",
        "dog/1.png": "it is a duplicate of dog/0.png",
    }
    data = load("set")
    assert {split: len(part) for split, part in data.items()} == {"train": 6, "validation": 2}
    for part in data.values():
        assert part.features["label"].names == ["ant", "cat", "dog"]
        for row in part:
            assert part.features["label"].int2str(row["label"]) == NAMES[row["key"]]
            assert np.array_equal(row["image"], Image.open(f"photos/{row['key']}"))


def test_parquet_of_tags_has_lists_of_labels(imagetaxa, photos):
    Path("photos/cat/0.png").rename("photos/\udce9.png")
    make_run("photos", tags={"\udce9.png": [["animal"], ["animal", "犬"]], "dog/0.png": []})
    imagetaxa("export", "run", "--format=parquet", "--out=set")
    [data] = load("set").values()
    assert data.features["labels"].feature.names == ["animal", "犬"]
    rows = [(row["key"], row["labels"], row["scores"]) for row in data]
    assert rows == [("\\udce9.png", [0, 1], [0.75, 0.75]), ("dog/0.png", [], [])]


def test_parquet_has_bounded_row_groups_and_files_or_is_not_written(photos, monkeypatch):
    data = DataSet({key: [Scored((name,), 1)] for key, name in NAMES.items()}, False)
    originals = open_source("photos")
    monkeypatch.setattr(parquet, "_MAX_GROUP_ROWS", 4)
    parquet.write_parquet(data, originals, Path("rows"))
    groups = pq.read_metadata("rows/data/train-00000-of-00001.parquet").to_dict()["row_groups"]
    assert [group["num_rows"] for group in groups] == [4, 4, 3]
    monkeypatch.setattr(parquet, "_MAX_GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "_MAX_FILE_BYTES", 1)
    parquet.write_parquet(data, originals, Path("bytes"))
    assert Path("bytes/data/train-00010-of-00011.parquet").exists()
    assert list(load("bytes")["train"]["key"]) == list(NAMES)

    def fail_half_way(keys):
        yield from originals.fetch(list(keys)[:5])
        raise OSError("disconnected")

    with pytest.raises(OSError, match="disconnected"):
        parquet.write_parquet(data, SimpleNamespace(fetch=fail_half_way), Path("failed/set"))
    assert not list(Path("failed").iterdir())


def test_exported_embeddings_are_the_models_and_the_apis(imagetaxa, run, tiny_siglip, tiny_dino):
    from transformers import SiglipModel

    imagetaxa("export", "run", "--format=embeddings", "--out=set", "--validation=.2")
    with np.load("set/embeddings.npz") as file:
        models = {"embeddings": tiny_siglip, "features": tiny_dino}
        assert json.loads(file["header"].item()) == {"version": 1, "models": models}
        assert file["keys"].tolist() == sorted(NAMES)
        assert file["features"].shape == (11, 32)
        assert Counter(file["splits"].tolist()) == {"train": 9, "validation": 2}
        stored = dict(zip(file["keys"].tolist(), file["embeddings"], strict=True))

    paths = [f"photos/{key}" for key in NAMES]  # not in sorted order
    images = [Image.open(path).resize((32, 32), Image.Resampling.BICUBIC) for path in paths]
    pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        exact = SiglipModel.from_pretrained(tiny_siglip).vision_model(pixels).pooler_output
    exact = torch.nn.functional.normalize(exact).numpy()
    assert np.allclose([stored[key] for key in NAMES], exact, atol=0.02)
    names = {"vision_language": tiny_siglip}
    found = discover(paths, k=2, vocabulary=["cat", "dog"], self_supervised=tiny_dino, **names)
    for result in found, tag(paths, tree=["cat", "dog"], **names):
        assert result.keys == paths
        assert result.embeddings.dtype == np.float32
        assert np.allclose(result.embeddings, exact, atol=0.02)
    assert np.allclose(tag(exact * 3, tree=["cat"], **names).embeddings, exact, atol=1e-3)
    assert found.to_parquet("python", drop_duplicates=True).values.tolist() == [
        ["photos/dog/1.png", "it is a duplicate of photos/dog/0.png"]
    ]
    with pytest.raises(InputError, match="fraction"):
        found.to_parquet("bad", validation="20%")


def test_an_audit_exports_the_users_labels_and_splits_without_the_flagged_images(imagetaxa, photos):
    Path("photos").rename("train")
    Path("photos/test/Dog").mkdir(parents=True)
    Path("train").rename("photos/train")
    Path("photos/train/dog/4.png").rename("photos/test/Dog/4.png")
    Path("photos/train/cat/4.png").rename("photos/loose.png")
    make_run("photos")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("my.Subclass", "my.AuditModule"))
    findings = [
        ("train/dog/1.png", "duplicate", "train/dog/0.png", 1),
        ("train/cat/0.png", "label", "dog", 0.9),
        ("train/cat/0.png", "outlier", "", 0.5),
    ]
    write_csv(Path("run/findings.csv"), ["key", "kind", "other", "score"], findings)
    write_csv(Path("run/skipped.csv"), ["key", "reason"], [("train/ant/0.png", "damaged")])
    imagetaxa("export", "run", "--format=parquet", "--out=set")
    assert reasons("set") == {
        "loose.png": "it has no label",
        "train/ant/0.png": "damaged",
        "train/cat/0.png": "its label is probably wrong: it looks like dog; it is an outlier",
        "train/dog/1.png": "it is a duplicate of train/dog/0.png",
    }
    data = load("set")
    assert data["test"].features["label"].names == ["cat", "dog"]
    assert (list(data["train"]["label"]), list(data["test"]["label"])) == ([0, 0, 0, 1, 1, 1], [1])
    for arguments, message in [
        ("--format=xmp", "no keywords"),
        ("--format=parquet --out=other --images=photos/train", "audit them again"),
    ]:
        with pytest.raises(SystemExit, match=message):
            imagetaxa("export", "run", *arguments.split())


def test_an_exported_data_set_keeps_its_splits_through_an_audit(
    imagetaxa, run, tiny_siglip, tiny_dino
):
    imagetaxa("export", "run", "--format=parquet", "--out=set", "--validation=.4")
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    imagetaxa("audit", "set", "--out=audit", *models)
    write_csv(Path("audit/findings.csv"), ["key", "kind", "other", "score"], [])
    imagetaxa("export", "audit", "--format=parquet", "--out=again")
    before, after = (
        {k: sorted(v["label"]) for k, v in load(it).items()} for it in ("set", "again")
    )
    assert before == after and len(after) == 2


def test_the_folder_of_a_real_audit_is_exported_with_its_labels_file(
    imagetaxa, photos, tiny_siglip, tiny_dino
):
    write_csv(Path("labels.csv"), ["key", "name"], [(key, "pet") for key in NAMES])
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    imagetaxa("audit", "photos", "--labels=labels.csv", "--out=audit", *models)
    imagetaxa("export", "audit", "--format=imagefolder", "--out=set", "--validation=.25")
    flagged = {row["key"] for row in read_table("audit/findings.csv")}
    assert "dog/1.png" in flagged
    assert reasons("set").keys() == flagged
    assert {row["key"] for row in read_table("set/index.csv")} == NAMES.keys() - flagged
    assert ImageFolder("set/validation").classes == ["pet"]


def test_bad_options_give_an_error_and_write_nothing(imagetaxa, run):
    before = sorted(Path().rglob("*"))
    for arguments, message in [
        ("--format=parquet --out=set --validation=20", "fraction below 1"),
        ("--format=parquet --out=set --min-score=nan", "from 0 to 1"),
        ("--format=parquet --out=set --min-score=.9", "No image is left"),
        ("--format=embeddings --out=photos", "not an empty folder"),
        ("--format=xmp --drop-duplicates", "leave them out"),
    ]:
        with pytest.raises(SystemExit, match=message):
            imagetaxa("export", "run", *arguments.split())
    assert sorted(Path().rglob("*")) == before
    with pytest.raises(InputError, match="none can be split"):
        select(Run.of("tag", {"a": [], "b": []}), Selection(validation=0.5), lambda: Known(["ab"]))
