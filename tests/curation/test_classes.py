"""The classes and the splits that folders, shards and stored labels give."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lightning_app.curation.classes import Classes, classes_and_splits
from lightning_app.data.folder import ImageFolder
from lightning_app.data.locations import by_name
from lightning_app.data.parquet import ParquetImages
from lightning_app.data.remote import RemoteFile, Url
from lightning_app.data.shards import Shards


def of_folders(folders):
    """The label and the split of an image in each folder."""
    keys = [f"{folder}/x.jpg".lstrip("/") for folder in folders]
    own = [folder.rpartition("/")[2] for folder in folders]
    classes, splits = classes_and_splits(ImageFolder(Path(), keys), keys, own)
    return list(map(classes.name_of, range(len(keys)))), splits


def of_shards(files, own, sample="0"):
    """The label and the split of one sample for each of `files`."""
    paths = [Path("test", file).absolute() for file in files]
    names = {path: name for name, path in by_name(paths).items()}
    keys = [f"{names[path]}/{sample}" for path in paths]
    classes, splits = classes_and_splits(Shards(paths), keys, own)
    return list(map(classes.name_of, range(len(keys)))), splits


@pytest.mark.parametrize(
    "expected",
    [
        {"train/dog": "dog", "test/Dog": "dog", "train/cat": "cat"},
        {"train": "", "test": "", "": ""},
        {"Train": "", "val2017": "", "test_set": "", "seg_test": "", "unlabeled": ""},
        {"train": ""},
        {"dog": "dog", "": ""},
        {"images/train": "", "images/valid": ""},
        {"dog/train": "dog", "dog/test": "dog", "cat/train": "cat"},
        {"train/n01/images": "n01", "val/images": ""},
        {"train/dog": "dog", "test/test": ""},
        {"dog": "dog", "cat": "cat", "test/dog": "dog", "test_set": "", "unsorted": ""},
        {"train/cat": "cat", "test/cat": "cat", "extra/cat": "cat"},
        {"cars_train/audi": "audi", "cars_train/bmw": "bmw", "cars_test": ""},
        {"n_1_train": "n_1", "n_1_test": "n_1", "n_2_train": "n_2", "n_2_test": "n_2"},
        # Classes that are named like splits or containers
        {"train": "train", "bus": "bus"},
        {"valid": "valid", "invalid": "invalid"},
        {"valid/2023": "valid", "expired/2023": "expired"},
        {"image": "image", "text": "text", "data": "data"},
        {"train/train": "train", "train/bus": "bus", "test/train": "train"},
        {"train/valid": "valid", "train/invalid": "invalid", "valid/valid": "valid"},
        {"test tube": "test tube", "bullet_train": "bullet_train", "valley": "valley"},
        # Folders with one name
        {"cat/2023": "cat", "dog/2023": "dog", "dog/2024/05": "dog", "dog/batch_1": "dog"},
        {"2023/cat": "cat", "2024/cat": "cat", "2024/dog": "dog"},
        {"coins/2023": "2023", "coins/2024": "2024"},
        {"a/2023": "2023", "a/17": "17", "b/18": "18"},
        {"apple/ripe": "apple/ripe", "pear/ripe": "pear/ripe", "pear/rotten": "rotten"},
        {"other": "other", "cat/other": "cat/other"},
        {"a": "a", "A": "A", "-1": "-1", "1": "1", "-": "-"},
        {"a/bold": "a/bold", "A/bold": "A/bold"},
    ],
)
def test_class_folders(expected):
    assert of_folders(expected)[0] == list(expected.values())


@pytest.mark.parametrize(
    "expected",
    [
        {"val2017": "validation", "dog/Test": "test", "trainval": "train", "dog": ""},
        {"cars_train": "train", "cars_test": "test", "test tube": ""},
        {"dev/train/cat": "train", "dev/test/cat": "test"},
        {"valid": "", "invalid": ""},
        {"valid/cat": "", "invalid/cat": ""},
        {"train/valid": "train", "train/invalid": "train", "valid/invalid": "validation"},
    ],
)
def test_split_folders(expected):
    assert of_folders(expected)[1] == list(expected.values())


@pytest.mark.parametrize(
    "expected",
    [
        {"data/train-00000-of-00001.parquet": "train", "data/test-00000-of-00001.parquet": "test"},
        {"validation-00000-of-00002-a09b74b3ef9c3b56.parquet": "validation", "other.parquet": ""},
        {"imagenet-test-000.tar": "test", "imagenet-000.tar": "", "in1k.val.7.tgz": "validation"},
        {"train_small.tar.gz": "train", "test_small.tar.gz": "test", "test-tube-0.tar": ""},
        {"train/000.tar": "train", "test/001.tar": "test"},
        {"train/000.tar": "train", "test/000.tar": "test"},
        {"main/000.tar": "", "test/001.tar": "test"},
        {"latest-000.tar": "", "contest.tar": "", "interval-1.tar": ""},
    ],
)
def test_splits_of_shards_and_parquet_files(expected):
    assert of_shards(expected, ["dog"] * len(expected))[1] == list(expected.values())


@pytest.mark.parametrize(
    "expected",
    [
        {"a/b": "a/b", "7": "7", "-1": "", "": "", "unlabelled": ""},
        {"valid": "valid", "image": "image", "test": "test", "train": "train"},
        {"valid": "valid"},
        {"a": "a", "A": "A"},
        {"train": "", "test": ""},  # packed from these two folders
    ],
)
def test_stored_labels(expected):
    assert of_shards(["0.tar"] * len(expected), list(expected))[0] == list(expected.values())


def test_the_folders_of_parquet_files_and_urls_are_splits(tmp_path, picture):
    paths = [tmp_path / "train/a.parquet", tmp_path / "test/b.parquet"]
    for path in paths:
        path.parent.mkdir()
        pq.write_table(pa.table({"image": [picture("red")]}), path)
    urls = [RemoteFile(Url(f"http://127.0.0.1/{name}")) for name in ("train/a.tar", "test/b.tar")]
    for source, suffix in [(ParquetImages(paths), "parquet"), (Shards(urls), "tar")]:
        keys = [f"{stem}.{suffix}/0" for stem in "ab"]
        assert classes_and_splits(source, keys, ["", ""])[1] == ["train", "test"]


def test_a_shard_is_not_part_of_a_class():
    assert of_shards(["0.tar", "1.tar"], ["dog", "dog"], sample="dog/0")[0] == ["dog", "dog"]


def test_a_class_keeps_its_commonest_spelling():
    classes = Classes.of(["shih tzu", "Shih-Tzu", "", "Akita", "Shih-Tzu"])
    assert classes.names == ["Akita", "Shih-Tzu"]
    assert classes.labels.tolist() == [1, 1, -1, 0, 1]


@pytest.mark.parametrize(
    ("folders", "warning"),
    [
        (["train/dog", "test/Dog"], "Reading as one class: 'Dog' and 'dog'.\n"),
        (["a", "A"], "Reading as different classes: 'A' and 'a'.\n"),
        (["a/x", "b/x"], "Reading as different classes: 'a/x' and 'b/x'.\n"),
        (["train/dog", "test/dog", "test/cat"], ""),
    ],
)
def test_a_doubtful_reading_is_reported(folders, warning, caplog):
    of_folders(folders)
    assert "".join(f"{message}\n" for message in caplog.messages) == warning
