"""Reading images from folders and shards, splitting them between ranks, and `pack`."""

import json
import os
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
import webdataset

from lightning_app.data.batches import RankShare
from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from tests.support.archives import write_tar
from tests.support.sources import keys, reasons, write_files


@pytest.fixture
def shards(tmp_path):
    """Shards of different sizes, in a folder whose name is special to globs and to webdataset."""
    folder = tmp_path / "set #1 [a]"
    folder.mkdir()
    for number, size in enumerate([7, 1, 3]):
        write_tar(folder / f"{number}.tar", {f"{i}.jpg": b"x" for i in range(size)})
    return folder


def test_a_folder_gives_relative_keys_and_labels_and_ignores_system_files(tmp_path):
    ignored = ["._a.jpg", ".cache/b.jpg", "@eaDir/c.jpg", "Thumbs.db", "cat/Desktop.ini"]
    sidecars = ["cat/1.JPG.xmp", "old.XMP", "cat/1.AAE", "é.png.supplemental-metadata.json"]
    results = ["run/skipped.csv", "run/report.html", "export/.imagetaxa-export", "export/a/1.jpg"]
    images = ["cat/1.JPG", "dog/1.JPG", "é.png"]
    write_files(tmp_path, dict.fromkeys(images + ignored + sidecars + results, b"x"))
    found = [(sample.key, sample.label) for sample in open_source(str(tmp_path)).read()]
    assert found == [("cat/1.JPG", "cat"), ("dog/1.JPG", "dog"), ("é.png", None)]
    assert keys(str(tmp_path / "export")) == ["a/1.jpg"]


def test_links_are_followed_except_in_cycles_or_to_parent_folders(tmp_path):
    write_files(tmp_path, dict.fromkeys(["photos/z/1.jpg", "more/2.jpg", "private/3.jpg"], b"x"))
    photos = tmp_path / "photos"
    for link, target in {"a": "z", "z/loop": "..", "up": "..", "b": "../more"}.items():
        (photos / link).symlink_to(target)
    (tmp_path / "more" / "back").symlink_to(photos)
    assert keys(str(photos)) == ["b/2.jpg", "z/1.jpg"]


def test_every_file_that_is_not_an_image_has_a_skip_reason(tmp_path, picture):
    video = b"\0\0\0\x18ftypmp42" + bytes(20)
    files = {
        "clip.mp4": video,
        "notes.txt": b"BMW parts, as listed",
        "a.psd": b"8BPS",
        "e.jpg": b"",
    }
    write_files(tmp_path, files | {"no extension": picture("red"), "image.php": picture("red")})
    (tmp_path / "gone.jpg").symlink_to("nowhere")
    (tmp_path / "self.jpg").symlink_to("self.jpg")
    (tmp_path / "device.jpg").symlink_to(os.devnull)
    os.mkfifo(tmp_path / "pipe.jpg")
    assert reasons(tmp_path) == {
        "a.psd": ".psd is not supported: convert it to JPEG or PNG",
        "clip.mp4": "not an image",
        "device.jpg": "not a regular file",
        "e.jpg": "the file is empty",
        "gone.jpg": "the link's target is missing",
        "image.php": None,
        "no extension": None,
        "notes.txt": "not an image",
        "pipe.jpg": "not a regular file",
        "self.jpg": "Too many levels of symbolic links",
    }


def test_read_only_folders_are_read_and_inaccessible_ones_are_reported():
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter tmp_path.
        root = write_files(Path(name), dict.fromkeys(["a.jpg", "b.jpg", "shut/c.jpg"], b"x"))
        for key, mode in {"b.jpg": 0, "shut": 0, ".": 0o555}.items():
            (root / key).chmod(mode)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Permissions do not apply to root.
        try:
            found = reasons(root)
        finally:
            os.seteuid(user)
    assert found == {"a.jpg": None, "b.jpg": "Permission denied", "shut": "Permission denied"}


@pytest.mark.parametrize(
    ("names", "why"),
    [
        ([], "it holds no files"),
        ([".git/a.jpg", "Thumbs.db"], "only hidden files"),
        (["skipped.csv", "report.html"], "own results"),
        (["a.pdf", "b/c.PDF", "d.zip"], r"\(2 \.pdf, 1 \.zip\) are not JPEG"),
    ],
)
def test_a_folder_without_images_says_why(tmp_path, names, why):
    with pytest.raises(InputError, match=why):
        open_source(str(write_files(tmp_path, dict.fromkeys(names, b"x"))))


def test_an_empty_list_of_images_is_refused():
    with pytest.raises(InputError, match="list of images is empty"):
        len(open_source([]))


def test_the_error_names_a_damaged_file_of_compressed_embeddings(tmp_path):
    np.savez_compressed(path := tmp_path / "e.npz", embeddings=np.eye(300))
    data = path.read_bytes()
    path.write_bytes(data[:70] + b"\xff" * 30 + data[100:])
    with pytest.raises(InputError, match=r"Cannot read embeddings from .*e\.npz"):
        open_source(str(path))


def test_keys_of_named_files_are_relative_to_their_common_folder(tmp_path, monkeypatch):
    ignored = ["a.jpg.xmp", "a.json", "Thumbs.db", "@eaDir/a.jpg", "dog/._b.jpg"]
    names = ["a.jpg", "clip.mp4", "dog/b.jpg", "dog/c.jpg", "fox/b.jpg"]
    photos = write_files(tmp_path / "photos", dict.fromkeys([*names, *ignored, ".d.jpg"], b"x"))
    monkeypatch.chdir(tmp_path)
    assert keys("photos/*") == keys("photos") == names
    assert keys(["photos/dog/c.jpg", "photos/dog", "photos/fox/../fox/b.jpg"]) == names[2:]
    assert keys("photos/dog/c.jpg") == ["c.jpg"]
    assert keys("photos/.d.jpg") == [".d.jpg"]
    assert open_source("photos/*/b.jpg").root == photos
    with pytest.raises(InputError, match=r"No images in photos/clip\.mp4: .*1 \.mp4"):
        open_source("photos/clip.mp4")


def test_a_glob_of_shards_may_also_match_other_files(shards, monkeypatch):
    expected = keys(str(shards))
    monkeypatch.chdir(write_files(shards, {"0.parquet": b"PAR1"}))
    assert keys("*") == expected
    assert open_source("*").root is None


def test_images_need_no_extension(tmp_path, picture):
    assert keys(str(write_files(tmp_path, {"5f3a": picture("red")}))) == ["5f3a"]


def test_the_more_numerous_of_shards_and_images_are_read(shards, caplog):
    assert len(keys(str(write_files(shards, {"teaser.png": b"x"})))) == 11
    assert "not its 1 loose images" in caplog.text
    write_files(shards, {f"{number}.png": b"x" for number in range(10)})
    assert reasons(shards)["0.tar"].startswith("an archive among images")


def test_shards_by_folder_name_glob_and_braces_are_the_same(shards, monkeypatch):
    expected = keys(str(shards))
    assert expected[6:9] == ["0.tar/6", "1.tar/0", "2.tar/0"]
    assert keys([str(shards / f"{number}.tar") for number in range(3)]) == expected
    monkeypatch.chdir(shards)
    assert keys("*.tar") == keys("{0..2}.tar") == expected


@pytest.mark.parametrize("pattern", ["*.tar", "{0..2}.tar", "[012].tar", "**/*.tar"])
def test_brackets_in_an_existing_folders_name_are_not_a_pattern(shards, pattern):
    assert keys(f"{shards}/{pattern}") == keys(str(shards))


def test_the_error_names_a_missing_shard(shards, monkeypatch):
    monkeypatch.chdir(shards)
    with pytest.raises(InputError, match=r"3\.tar does not exist"):
        open_source("{0..3}.tar")


@pytest.mark.parametrize("length", [0, 100, 512, 700, 1024, 1100, 2048])
def test_the_error_names_a_shard_truncated_at_any_point(tmp_path, length):
    path = write_tar(tmp_path / "cut.tar", {"a.jpg": b"x" * 300, "b.jpg": b"y" * 300})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.tar is truncated"):
        len(open_source(str(path)))


def test_the_error_names_a_truncated_compressed_shard(tmp_path):
    path = write_tar(tmp_path / "cut.tar.gz", {"a.jpg": os.urandom(3000)})
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.tar\.gz is truncated"):
        len(open_source(str(path)))


def test_splits_with_equal_shard_names_keep_their_folders(tmp_path):
    """This is the layout of data sets on the Hugging Face hub."""
    write_files(tmp_path, dict.fromkeys(["README.md", "data/train/_info.json", "data/val/x"], b""))
    for split, suffix in {"train": "webp", "val": "png"}.items():
        members = {f"./n01/a.{suffix}": split.encode(), "./n01/a.cls": b"7\n"}
        write_tar(tmp_path / "data" / split / "0.tar.gz", members)
    source = open_source(str(tmp_path))
    train, val = source.read()
    assert train == Sample("train/0.tar.gz/n01/a", b"train", label="7")
    assert val == Sample("val/0.tar.gz/n01/a", b"val", label="7")
    assert list(source.fetch([val.key])) == [val]


def test_shards_as_img2dataset_writes_them(tmp_path):
    write_files(tmp_path, {"00000.parquet": b"PAR1", "00000_stats.json": b"{}"})
    metadata = {"caption": "in the json", "status": "success", "exif": "{}", "label": ["a", "b"]}
    with (tmp_path / "00000.tar").open("wb") as file, webdataset.TarWriter(file) as writer:
        writer.write({"__key__": "000", "jpg": b"1", "txt": "é", "json": json.dumps(metadata)})
        writer.write({"__key__": "001", "jpg": b"2", "txt": "", "json": json.dumps(metadata)})
    assert list(open_source(str(tmp_path)).read()) == [
        Sample("00000.tar/000", b"1", caption="é"),
        Sample("00000.tar/001", b"2", caption="in the json"),
    ]


@pytest.mark.parametrize("name", ["s.tar", "s.tgz"])
def test_members_are_grouped_in_any_order_and_none_is_lost(tmp_path, name):
    members = {"b.txt": b"B", "a.jpg": b"1", "b.jpg": b"2", "a.png": b"3", "a.png.txt": b"A"}
    members |= {"c.left.jpg": b"4", "c.right.jpg": b"5", "c.cls": b"C", "d.mp4": b""}
    source = open_source(str(write_tar(tmp_path / name, members)))
    assert sorted(source.read(seed=1), key=lambda sample: sample.key) == [
        Sample(f"{name}/a", b"1"),
        Sample(f"{name}/a.png", b"3", caption="A"),
        Sample(f"{name}/b", b"2", caption="B"),
        Sample(f"{name}/c.left", b"4", label="C"),
        Sample(f"{name}/c.right", b"5", label="C"),
        Sample(f"{name}/d", error="the sample has no image"),
    ]


def test_a_shards_headers_are_read_once_until_it_changes(shards, monkeypatch, empty_cache):
    expected = keys(str(shards))
    with monkeypatch.context() as patch:
        patch.delattr(tarfile, "TarFile")
        assert keys(str(shards)) == expected
    for index in empty_cache.glob("shards-*/*"):
        index.write_bytes(index.read_bytes()[:-9])
    assert keys(str(shards)) == expected
    write_tar(shards / "2.tar", {"new.jpg": b"x"})
    assert keys(str(shards)) == [*expected[:8], "2.tar/new"]


def test_a_shard_runs_no_code_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = b"cos\nmkdir\n(S'ran'\ntR."  # a pickle
    members = {f"a.{suffix}": code for suffix in ("jpg", "pkl", "pyd", "pth", "pickle")}
    write_tar(tmp_path / "pipe:mkdir ran #.tar", members | {"../out.jpg": b"x"})
    assert [sample.data for sample in open_source("pipe:mkdir ran #.tar").read()] == [code, b"x"]
    assert [path.name for path in tmp_path.iterdir()] == ["pipe:mkdir ran #.tar"]
    assert not (tmp_path.parent / "out.jpg").exists()


def test_written_shards_keep_empty_tags_and_extra_fields(tmp_path):
    write_shards([Sample("a.png", b"x", tags=())], tmp_path, 5, extra_fields={"by": "a model"})
    with tarfile.open(tmp_path / "000000.tar") as tar:
        metadata = json.load(tar.extractfile("000000000.json"))
    assert metadata == {"source": "a.png", "tags": [], "by": "a model"}
    assert next(open_source(str(tmp_path)).read()).tags == ()


def test_a_shards_members_become_samples(tmp_path):
    members = {
        "./img.v1.jpg": b"1",
        "./img.v1.json": json.dumps({"label": "cat", "tags": ["cat", "sofa"]}).encode(),
        "./img.v1.txt": b"a cat\n",
        "./img.v1.pkl": b"never read",
        "./._img.v2.jpg": b"litter",
        "./img.v2.JPG": b"2",
        "bare.txt": b"no image",
        "bad.jpg": b"3",
        "bad.json": b"{",
    }
    first, second, bad, bare = open_source(str(write_tar(tmp_path / "s.tar", members))).read()
    assert first == Sample("s.tar/img.v1", b"1", "cat", ("cat", "sofa"), "a cat")
    assert second == Sample("s.tar/img.v2", b"2")
    assert bare.error == "the sample has no image"
    assert bad.error.startswith("its .json is invalid")


@pytest.mark.parametrize("parts", [1, 2, 3, 16])
@pytest.mark.parametrize("seed", [None, 1])
def test_parts_are_even_and_hold_each_sample_once(shards, tmp_path, parts, seed):
    folder = write_files(tmp_path / "photos", {f"{i}.jpg": b"x" for i in range(11)})
    for source in map(open_source, map(str, [shards, folder])):
        shares = [[s.key for s in source.read(part, parts, seed)] for part in range(parts)]
        assert sorted(key for share in shares for key in share) == sorted(
            sample.key for sample in source.read()
        )
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_ranks_length_is_its_number_of_batches(shards):
    share = RankShare(open_source(str(shards)), batch_size=4, rank=1, ranks=2, workers=0)
    assert [len(batch) for batch in share.loader()] == [4, 2]
    assert len(share) == 2


def test_every_rank_has_a_batch_even_without_images(shards):
    shares = [RankShare(open_source(str(shards)), 4, rank, 16, 0) for rank in range(16)]
    assert [len(list(it.loader())) for it in shares] == [len(it) for it in shares] == [1] * 16
    assert sum(len(batch) for share in shares for batch in share.loader()) == 11


def test_pack_keeps_bytes_and_labels_and_webdataset_reads_it(tmp_path, imagetaxa, picture):
    files = {f"red/a.{i}.png": picture("red", i) for i in range(3)} | {"b.png": picture("blue")}
    write_files(tmp_path / "photos", files | {"bad.jpg": b"text"})
    imagetaxa("pack", "photos", "--out", "shards", "--shard-size", 3)
    urls = ["shards/000000.tar", "shards/000001.tar"]
    samples = list(webdataset.WebDataset(urls, shardshuffle=False))
    assert {json.loads(sample["json"])["source"]: sample["png"] for sample in samples} == files
    assert sorted(s.label or "" for s in open_source("shards").read()) == ["", "red", "red", "red"]
    assert "bad.jpg,not an image" in (tmp_path / "shards" / "skipped.csv").read_text()
    with pytest.raises(SystemExit, match="already holds shards"):
        imagetaxa("pack", "photos", "--out", "shards")
