import io
import json
import os
import tarfile

import numpy as np
import pytest
import webdataset
from PIL import Image

from lightning_app.datamodules.images import RankShare
from lightning_app.datamodules.sources import open_source
from lightning_app.errors import InputError
from lightning_app.images import Sample, UnreadableImageError


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def keys(images):
    return [sample.key for sample in open_source(images).read()]


@pytest.fixture
def shards(tmp_path):
    """Uneven, in a folder whose name means something to globs and to webdataset."""
    folder = tmp_path / "set #1 [a]"
    folder.mkdir()
    for number, size in enumerate([7, 1, 3]):
        write_tar(folder / f"{number}.tar", {f"{i}.jpg": b"x" for i in range(size)})
    return folder


def test_a_folder_gives_relative_keys_and_labels_and_passes_over_litter(tmp_path):
    litter = ["._a.jpg", ".cache/b.jpg", "@eaDir/c.jpg", "Thumbs.db", "notes.txt"]
    write_files(tmp_path, dict.fromkeys(["cat/1.JPG", "dog/1.JPG", "é.png", *litter], b"x"))
    (tmp_path / "dog" / "loop").symlink_to(tmp_path)
    found = [(sample.key, sample.label) for sample in open_source(str(tmp_path)).read()]
    assert found == [("cat/1.JPG", "cat"), ("dog/1.JPG", "dog"), ("é.png", None)]


def test_a_broken_link_and_a_pipe_are_samples_with_a_reason(tmp_path):
    (tmp_path / "a.jpg").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "b.jpg")
    reasons = [sample.error for sample in open_source(str(tmp_path)).read()]
    assert reasons == ["No such file or directory", "not a regular file"]


def test_a_folder_without_images_says_what_it_looked_for(tmp_path):
    write_files(tmp_path, {"a.pdf": b"x"})
    with pytest.raises(InputError, match=r"none of its 1 files ends in .*\.jpg"):
        open_source(str(tmp_path))


def test_shards_by_folder_name_glob_and_braces_are_the_same(shards, monkeypatch):
    expected = keys(str(shards))
    assert expected[6:9] == ["0.tar/6", "1.tar/0", "2.tar/0"]
    assert keys([str(shards / f"{number}.tar") for number in range(3)]) == expected
    monkeypatch.chdir(shards)
    assert keys("*.tar") == keys("{0..2}.tar") == expected


def test_a_missing_shard_is_named(shards, monkeypatch):
    monkeypatch.chdir(shards)
    with pytest.raises(InputError, match=r"3\.tar does not exist"):
        open_source("{0..3}.tar")


@pytest.mark.parametrize("length", [0, 100, 512, 700, 1024, 1100, 2048])
def test_a_cut_shard_is_named_wherever_the_cut_falls(tmp_path, length):
    path = write_tar(tmp_path / "cut.tar", {"a.jpg": b"x" * 300, "b.jpg": b"y" * 300})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.tar is cut short"):
        len(open_source(str(path)))


def test_shards_of_one_name_are_refused(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        write_tar(tmp_path / folder / "0.tar", {"a.jpg": b"x"})
    with pytest.raises(InputError, match="keys would collide"):
        open_source(str(tmp_path))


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
    first, second, bare, bad = open_source(str(write_tar(tmp_path / "s.tar", members))).read()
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
    assert [len(batch) for batch in share] == [4, 2]
    assert len(share) == 2


def test_every_rank_has_a_batch_even_without_images(shards):
    shares = [RankShare(open_source(str(shards)), 4, rank, 16, 0) for rank in range(16)]
    assert [len(list(share)) for share in shares] == [len(share) for share in shares] == [1] * 16
    assert sum(len(batch) for share in shares for batch in share) == 11


def test_photos_in_other_formats_are_listed_and_not_lost(tmp_path):
    write_files(tmp_path, {"a.jpg": b"x", "IMG_1.HEIC": b"x"})
    assert next(open_source(str(tmp_path)).read()).error.startswith(".heic is not supported")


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


def decoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return Sample("", buffer.getvalue()).decode()


def test_images_are_decoded_as_a_person_sees_them():
    assert decoded(Image.new("RGBA", (2, 2), (0, 0, 0, 0))).getpixel((0, 0)) == (255, 255, 255)
    grey = Image.fromarray(np.full((2, 2), 0x8000, np.uint16))
    assert decoded(grey).getpixel((0, 0)) == (128, 128, 128)
    exif = Image.Exif()
    exif[0x0112] = 6  # rotated a quarter turn
    assert decoded(Image.new("RGB", (4, 2)), "JPEG", exif=exif).size == (2, 4)


def test_a_cut_image_is_unreadable(picture):
    with pytest.raises(UnreadableImageError, match="truncated"):
        Sample("", picture("red")[:2000]).decode()
