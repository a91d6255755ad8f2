"""Folders, patterns and shards as other programs lay them out."""

import bz2
import glob
import gzip
import hashlib
import json
import lzma
import os
import random
from pathlib import Path

import pytest

from lightning_app.data.held_out import survey
from lightning_app.data.patterns import expand
from lightning_app.data.shards import write_shards
from lightning_app.data.sources import open_source
from lightning_app.data.tags import tags_of, tree_from_tags
from lightning_app.errors import InputError
from tests.support.archives import tar_bytes, write_tar
from tests.support.sources import keys, reasons, write_files


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    write_files(Path(), dict.fromkeys(names, b"x"))


def samples(images):
    return list(open_source(images).read())


@pytest.mark.parametrize(
    ("library", "original", "preview"),
    [
        ("a.photoslibrary", "originals/A/1.jpg", "resources/derivatives/masters/A/1.jpg"),
        ("a.PhotosLibrary", "Masters/2015/1.jpg", "Thumbnails/2015/1.jpg"),
        ("a.aplibrary", "Masters/2015/1.jpg", "Previews/2015/1.jpg"),
        ("iPhoto Library", "Originals/2009/1.jpg", "Modified/2009/1.jpg"),
        ("a.cocatalog", "Originals/2020/1.jpg", "Cache/Previews/1.jpg"),
        ("a.lrlibrary", "5f3a/originals/1.jpg", "5f3a/previews/1.jpg"),
    ],
)
def test_only_a_photo_librarys_originals_are_read(library, original, preview):
    original, preview = f"p/{library}/{original}", f"p/{library}/{preview}"
    touch(original, preview, f"p/{library}/database/Photos.sqlite")
    for images in ("p", f"p/{library}", f"p/{library}/*", "p/**/*.jpg", [original, preview]):
        source = open_source(images)
        [sample] = source.read()
        assert (source.root / sample.key).samefile(original)
        assert sample.label is None
    with pytest.raises(InputError, match="previews"):
        open_source(str(Path(preview).parent))


def test_exiftools_backups_are_ignored():
    photos = ["a.jpg", "b_original.jpg", "v1.0_original/c.jpg"]
    backups = ["a.jpg_original", "a.jpg.xmp_original", "B.CR2_original", "a.jpg_exiftool_tmp"]
    touch(*(f"p/{name}" for name in photos + backups))
    assert keys("p") == keys("p/*") == keys("p/**") == photos


def test_a_recursive_glob_reads_every_level_once():
    photos = ["1.jpg", "a/2.jpg", "a/b/c/3.jpg"]
    touch(*(f"p/{name}" for name in [*photos, "a/4.png", "a/@eaDir/2.jpg", "a/.old/5.jpg"]))
    Path("p/a/loop").symlink_to("..")
    assert keys("p/**/*.jpg") == keys("p/**.jpg") == keys("p/**/*.{jpg,gif}") == photos
    assert keys("*/**/b") == ["3.jpg"]
    with pytest.raises(InputError, match="does not exist"):
        open_source("p/**/*.{gif,bmp}")


def test_recursive_globs_match_what_pythons_do():
    rng = random.Random(0)
    folders = ("/".join(rng.choices("abc", k=rng.randint(1, 4))) for _ in range(60))
    touch(*(f"{folder}/{rng.choice(['1.jpg', '2.jpg', '1.png'])}" for folder in folders))
    for pattern in ("**/*.jpg", "a/**/1.*", "*/**/b/?.jpg", "**/a/**/[12].png", "**/*/*/2.jpg"):
        expected = set(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
        assert sorted(expand(pattern)) == sorted(expected)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("name", ["s.tar", "s.tgz"])
def test_joined_tars_are_read_whole_however_they_are_compressed(name, compress):
    parts = [{"0.jpg": b"a"}, {"1.jpg": b"b", "0.txt": b"A"}, {"0.jpg": b"c", "0.txt": b"C"}]
    joined = b"".join(compress(tar_bytes(part)) for part in parts)
    Path(name).write_bytes(joined)
    assert [(s.key, s.data, s.caption) for s in samples(name)] == [
        (f"{name}/0", b"a", "A"),
        (f"{name}/1", b"b", None),
        (f"{name}/0~2", b"c", "C"),
    ]
    assert [sample.data for sample in open_source(name).fetch([f"{name}/0~2"])] == [b"c"]
    for length in (30, 50):
        Path(name).write_bytes(joined + compress(tar_bytes({"2.jpg": b"d"}))[:length])
        with pytest.raises(InputError, match="truncated"):
            samples(name)


@pytest.mark.parametrize(
    ("parts", "old", "expected"),
    [
        ([["0.jpg"], ["1.jpg"]], [["0", [512, 1], []]], ["s.tar/0", "s.tar/1"]),
        ([["0.jpg", "0.seg.png"]], [["0", [512, 1], []], ["0.seg", [1536, 1], []]], ["s.tar/0"]),
        ([["0.jpg"]], [["from the index", [512, 1], []]], ["s.tar/from the index"]),
    ],
)
def test_a_version_1_index_is_used_only_if_it_is_right(empty_cache, parts, old, expected):
    shard = Path("s.tar").resolve()
    shard.write_bytes(b"".join(tar_bytes(dict.fromkeys(part, b"x")) for part in parts))
    info, name = shard.stat(), hashlib.sha256(os.fsencode(shard)).hexdigest()[:32]
    index = f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}\n{len(old)}\n{json.dumps(old)}\n"
    write_files(empty_cache, {f"shards-v1/{name}.txt": index.encode()})
    assert keys("s.tar") == expected


def test_masks_and_other_extra_members_are_not_photos(caplog):
    photos = ["0.jpg", "1.rgb.jpg", "2.jpg", "2.5.jpg", "2.back.jpg", "a.b.jpg", "alone.mask.png"]
    extras = ["0.seg.png", "0.canny.png", "0.jpg.png", "1.depth_16.png", "1.rgb.mask.png"]
    others = ["0.npy", "0.seg.json", "2.back.txt", "a.b.sketch.png"]
    write_tar(Path("s.tar"), dict.fromkeys(extras + others + photos, b"{}"))
    assert keys("s.tar") == [f"s.tar/{name[:-4]}" for name in photos]
    assert "not extra images such as 0.canny.png" in caplog.text


@pytest.mark.parametrize("member", [{"0.cls": b"1\n"}, {"0.json": b'{"label": 1}'}])
def test_a_class_index_is_a_tag_only_by_its_name(member, caplog):
    Path("set/train").mkdir(parents=True)
    write_tar(Path("set/train/0.tar"), {"0.jpg": b"x"} | member)
    write_shards(samples("set"), Path(), 1)
    for images in ("set", "000000.tar"):
        assert [(s.label, tags_of(s)) for s in samples(images)] == [("1", None)]
        assert "class indices" in caplog.text
        with pytest.raises(InputError, match=r"class indices.*classnames\.txt"):
            tree_from_tags(open_source(images), is_demo=False)
    Path("set/classnames.txt").write_bytes(b"\xef\xbb\xbftench\r\ngoldfish\r\n")
    assert list(tree_from_tags(open_source("set"), is_demo=False).names) == ["goldfish"]


def test_a_name_has_priority_over_a_class_index():
    write_tar(Path("s.tar"), {"0.jpg": b"x", "0.json": b'{"label": 1}', "0.cls": b"cat"})
    assert list(map(tags_of, samples("s.tar"))) == [("cat",)]


@pytest.mark.parametrize(
    "text",
    [
        "cat, Rex's toy",
        "cat;Rex's toy;",
        "cat|Rex's toy",
        " cat\nRex's toy",
        str(["cat", "Rex's toy"]),
    ],
)
def test_tags_may_be_one_string(text):
    write_tar(Path("s.tar"), {"0.jpg": b"x", "0.json": json.dumps({"tags": text}).encode()})
    assert samples("s.tar")[0].tags == ("cat", "Rex's toy")


def test_img2datasets_numbered_folders_are_not_classes():
    files = {"00000/000000000.json": b'{"tags": ["cat"]}', "00000/000000000.txt": b"a cat"}
    write_files(Path("set"), files | {"00001_stats.json": b"{}"})
    touch("set/00000/000000000.jpg", "set/00001/000010000.jpg", "set/2024/1.jpg", "set/2024/1.txt")
    found = [(tags_of(s), s.caption) for s in samples("set") if s.data]
    assert found == [(("cat",), "a cat"), (None, None), (("2024",), None)]
    assert samples("set/00000")[0].caption == "a cat"


def test_a_shard_is_read_beside_a_few_teaser_images(caplog):
    write_tar(Path("0.tar"), {f"{number}.jpg": b"x" for number in range(3)})
    for teaser in ("teaser.png", "assets/logo.png"):
        touch(teaser)
        assert keys(".") == keys("*") == ["0.tar/0", "0.tar/1", "0.tar/2"]
        assert "loose images" in caplog.text
    touch("third.png")
    assert reasons(".")["0.tar"] == "an archive among images: name it alone to read it"


def test_a_photo_is_read_beside_an_archive_that_is_not_a_shard():
    touch("a.jpg", "notes.tar")
    assert keys(".") == ["a.jpg", "notes.tar"]


def test_a_tilde_is_the_home_folder_unless_it_starts_a_files_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    touch("home/a/1.jpg", "home/b/2.jpg", "~scan 1.jpg", "./~old scans/3.jpg")
    assert keys("~/a") == keys("~/a/*.jpg") == ["1.jpg"]
    assert keys("{~/a,~/b}") == keys("~/{a,b}") == ["a/1.jpg", "b/2.jpg"]
    assert keys(["~scan 1.jpg", "~old scans"]) == ["~old scans/3.jpg", "~scan 1.jpg"]
    assert keys("~old scans/*.jpg") == ["3.jpg"]
    with pytest.raises(InputError, match="does not exist"):
        open_source("~no such folder")


def test_old_files_that_are_not_images_give_no_tags(monkeypatch, picture):
    """Only a file that has not changed for a few seconds is listed without being read."""
    monkeypatch.setattr("lightning_app.data.images.sample._SETTLING_NS", 0)
    touch("p/cat/1.jpg", "p/cat/clip.mp4", "p/invoices/1.pdf", "p/README")
    write_files(Path("p"), {"dog/5f3a": picture("red"), "failed/1.jpg": b""})
    source = open_source("p")
    assert list(tree_from_tags(source, is_demo=False).names) == ["cat", "dog"]
    assert survey(source) == ({"cat/1.jpg": ("cat",), "dog/5f3a": ("dog",)}, [], True)
    assert [it.key for it in source.deferred().read() if it.stamp] == ["cat/1.jpg", "dog/5f3a"]


def test_a_class_list_names_the_indices_of_img2datasets_files():
    files = {"00000/000000000.jpg": b"x", "00000/000000000.json": b'{"label": 1}'}
    write_files(Path("set"), files | {"classnames.txt": b"tench\ngoldfish\n"})
    for images in ("set", "set/00000"):
        assert [tags_of(sample) for sample in samples(images) if sample.data] == [("goldfish",)]


@pytest.mark.parametrize("missing", [float("nan"), "", " ", None])
def test_a_blank_or_nan_label_is_no_label(missing):
    metadata = json.dumps({"label": missing}).encode()
    members = {"0.jpg": b"x", "0.json": metadata, "1.jpg": b"x", "1.json": metadata}
    write_tar(Path("s.tar"), members | {"1.cls": b"cat"})
    assert [sample.label for sample in samples("s.tar")] == [None, "cat"]
