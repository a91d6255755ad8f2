"""Copies of images hold the same picture, and no private metadata."""

import base64
import io
import random
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, PngImagePlugin

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.identity import picture_id
from lightning_app.data.images.stripping import without_metadata
from lightning_app.data.thumbnails import thumbnails
from tests.support.photo_forms import saved, with_orientation

SECRET = b"Ann Secret"
CONVERTED = {"plain.dng", "turned.dng", "raw.tif", "frames.avif", "from jpeg.jxl"}


def stripped(data, name=""):
    return without_metadata(Sample(name, data))


def pixels(data, name=""):
    return np.asarray(Sample(name, data).decode(), int)


def owned(photo, format="JPEG", **options):
    exif = Image.Exif()
    exif[0x013B] = SECRET.decode()
    return saved(photo, format, exif=exif.tobytes(), **options)


def check_same_picture(name, data):
    copy = stripped(data, name)
    assert SECRET not in copy, name
    if name in CONVERTED:
        assert np.abs(pixels(copy) - pixels(data, name)).mean() < 8, name
    else:
        assert np.array_equal(pixels(copy), pixels(data, name)), name
        assert picture_id(copy) == picture_id(data), name
        assert stripped(copy) == copy, name


def test_every_format_keeps_its_pixels_profile_and_orientation(forms):
    for name, data in forms.items():
        check_same_picture(name, data)


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
def test_nothing_that_exiftool_wrote_is_left(forms, tmp_path):
    kinds = "plain.", "turned.", "profile.", "frames.", "alpha.", "16.", "cmyk."
    names = [name for name in forms if name.startswith(kinds) and name != "plain.bmp"]
    for name in names:
        (tmp_path / name).write_bytes(forms[name])
    tags = ["Artist", "OwnerName", "XMP:Creator", "IPTC:By-line", "Comment", "PNG:Author"]
    edits = ["-GPSLatitude=48.1", *(f"-{tag}={SECRET.decode()}" for tag in tags)]
    subprocess.run(["exiftool", "-q", "-m", "-overwrite_original", *edits, tmp_path], check=True)
    for name in names:
        data = (tmp_path / name).read_bytes()
        assert SECRET in data, name
        check_same_picture(name, data)
        (tmp_path / name).write_bytes(stripped(data, name))
    command = ["exiftool", "-q", "-a", "-GPS*", "-XMP:all", "-IPTC:all", "-Error", tmp_path]
    assert subprocess.run(command, check=True, capture_output=True).stdout == b""


def test_trailers_and_private_chunks_are_dropped(photo, forms):
    video = b"\0\0\0\x18ftypmp42" + SECRET + b"\xff\xdb\0\x0c" + SECRET + b"\xff\xd9"
    for name in ("plain.jpg", "progressive.jpg", "plain.png", "plain.webp", "frames.gif"):
        check_same_picture(name, forms[name] + video)
    check_same_picture("", forms["plain.tif"] + video)
    check_same_picture(
        "", forms["plain.heic"] + struct.pack(">I4s", 8 + len(video), b"mpvd") + video
    )
    check_same_picture("", forms["plain.jpg"] + owned(photo))  # as MPF stores a second image
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"prVt", SECRET, after_idat=True)
    check_same_picture("", saved(photo, "PNG", pnginfo=chunks))


def test_a_panorama_gains_an_end_marker_and_loses_samsungs_trailer(forms):
    block = b"\0\0\x01\x0a\x0e\0\0\0Image_UTC_Data" + SECRET
    index = b"SEFH" + struct.pack("<2I2H2I", 101, 1, 0, 0x0A01, len(block), len(block))
    data = forms["no end.jpg"] + block + index + struct.pack("<I", len(index)) + b"SEFT"
    assert stripped(data) == stripped(forms["plain.jpg"])


def test_an_orientation_in_xmp_is_kept(photo):
    data = saved(photo, "JPEG", xmp=b'<x tiff:Orientation="6">' + SECRET + b"</x>")
    assert pixels(stripped(data)).shape == (96, 64, 3)


def test_a_damaged_file_is_stripped_or_reported(photo):
    with pytest.raises(UnreadableImageError, match="damaged"):
        stripped(with_orientation(photo, "JPEG", 6)[:-400])
    rng, outcomes = random.Random(0), set()
    for data in [owned(photo, format) for format in ("JPEG", "PNG", "WEBP", "TIFF", "HEIF")] * 30:
        damaged = bytearray(data)
        damaged[rng.randrange(400)] = rng.randrange(256)
        try:
            outcomes.add(type(stripped(bytes(damaged))))
        except UnreadableImageError:
            outcomes.add("reason")
    assert outcomes == {bytes, "reason"}


@pytest.fixture
def photos(photo, imagetaxa):
    Path("photos").mkdir()
    for number, format in enumerate(["JPEG", "PNG", "WEBP"]):
        Path(f"photos/{number}.{format.lower()}").write_bytes(owned(photo.rotate(number), format))
    Path("tags.txt").write_text("cup\ncat\n")


def images_in(folder):
    """Return the bytes of the images in a data set's Parquet files, shards and image files."""
    found = []
    for path in Path(folder).rglob("*"):
        if path.suffix == ".parquet":
            found += [image["bytes"] for image in pq.read_table(path)["image"].to_pylist()]
        elif path.suffix == ".tar":
            with tarfile.open(path) as tar:
                found += [tar.extractfile(it).read() for it in tar if "json" not in it.name]
        elif path.suffix in {".jpg", ".jpeg", ".png", ".webp"}:
            found.append(path.read_bytes())
    return found


def test_every_copy_is_stripped_unless_asked(photos, imagetaxa, tiny_siglip, monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(Path, "symlink_to", refuse)
    model = ["--tree=tags.txt", "--threshold=0", f"--model.vision_language={tiny_siglip}"]
    imagetaxa("tag", "photos", *model, "--out=run")
    commands = [
        ["export", "run", f"--format={it}"] for it in ("parquet", "imagefolder", "fiftyone")
    ]
    commands += [["pack", "photos"], ["annotate", "photos", "--no-verify", *model]]
    originals = set(images_in("photos"))
    for number, command in enumerate(commands):
        imagetaxa(*command, f"--out=kept{number}", "--keep-metadata")
        assert set(images_in(f"kept{number}")) == originals, command
        imagetaxa(*command, f"--out=bare{number}")
        copies = images_in(f"bare{number}")
        assert set(map(picture_id, copies)) == set(map(picture_id, originals)), command
        assert not any(SECRET in copy for copy in copies), command


def test_report_thumbnails_have_no_metadata(photo):
    data = owned(photo, comment=SECRET, xmp=SECRET)
    (uri,) = thumbnails(lambda keys: [Sample("a", data)], ["a"]).values()
    assert SECRET not in base64.b64decode(uri.partition(",")[2])


def test_a_narrow_16_bit_png_is_exported_with_its_contrast(photo, photos, imagetaxa, tiny_siglip):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(np.uint16(29000 + grey * 3.5)).save("photos/thermal.png")
    model = ["--tree=tags.txt", "--threshold=0", f"--model.vision_language={tiny_siglip}"]
    imagetaxa("tag", "photos", *model, "--out=run")
    imagetaxa("export", "run", "--format=imagefolder", "--out=set")
    exported = Image.open(io.BytesIO(next(Path("set").glob("*/thermal.*")).read_bytes()))
    assert np.abs(np.asarray(exported.convert("L"), int) - grey).mean() < 10
