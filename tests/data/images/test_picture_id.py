"""A picture's ID follows its pixels, and not its metadata."""

import base64
import hashlib
import random
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from lightning_app.data.images.identity import picture_id
from tests.support.photo_forms import colour_forms, grey_forms, saved, tiff


def whole(data):
    return hashlib.sha256(data).hexdigest()[:32]


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
def test_the_id_survives_exiftool(photo, forms, tmp_path):
    left_out = "plain.bmp", "frames.avif", "no end.jpg", "32.tif", "jpeg.", "heic.", "bad ", "raw."
    names = [name for name in forms if name[-3:].islower() and not name.startswith(left_out)]
    names = [name for name in names if name.isascii() and name.isprintable() and "." in name]
    (folder := tmp_path / "photos").mkdir()
    for name in names:
        (folder / name).write_bytes(forms[name])
    (tmp_path / "thumbnail.jpg").write_bytes(saved(photo.reduce(4), "JPEG"))
    add = ["-Artist=Ann", "-GPSLatitude=48.1", "-Orientation#=8", "-XMP:Subject=Rex"]
    add += ["-IPTC:Keywords=Rex", "-Comment=Hello", f"-ThumbnailImage<={tmp_path}/thumbnail.jpg"]
    for edit in (add, ["-XMP:Description=" + "long " * 20_000], ["-all="]):
        before = {name: (folder / name).read_bytes() for name in names}
        command = ["exiftool", "-q", "-q", "-m", "-overwrite_original", *edit, folder]
        subprocess.run(command, check=True)
        after = {name: (folder / name).read_bytes() for name in names}
        assert [name for name in names if after[name] == before[name]] == []
        assert [name for name in names if picture_id(after[name]) != picture_id(forms[name])] == []


def test_different_pictures_have_different_ids(photo, forms):
    other = photo.copy()
    other.paste("green", (88, 56, 96, 64))
    others = colour_forms(other) | grey_forms(other)
    assert [name for name in forms if picture_id(forms[name]) == picture_id(others[name])] == []


@pytest.mark.parametrize("format", ["PNG", "WEBP", "GIF", "TIFF", "AVIF", "HEIF"])
def test_later_frames_and_transparency_count(photo, format):
    variants = []
    for level in (0, 255):
        second = Image.new("RGB", photo.size, (level, 0, 0))
        variants.append(saved(photo, format, save_all=True, append_images=[second]))
        icon = Image.new("RGBA", photo.size, (255, 255, 255, 255))
        icon.paste((255, 255, 255, 0), (0, 0, 20, 20 + level // 10))
        variants.append(saved(icon, format))
    assert len(set(map(picture_id, variants))) == 4


def test_the_same_values_in_another_shape_are_another_picture():
    values = np.arange(24, dtype=np.uint8)
    assert picture_id(tiff(values.reshape(4, 6))) != picture_id(tiff(values.reshape(6, 4)))


def test_thumbnails_and_trailers_do_not_count(photo, forms):
    assert picture_id(saved(photo, "HEIF", thumbnails=[64])) == picture_id(forms["plain.heic"])
    assert picture_id(forms["no end.jpg"]) == picture_id(forms["plain.jpg"])
    for name in ("plain.jpg", "progressive.jpg", "plain.png", "plain.webp", "frames.gif"):
        assert picture_id(forms[name] + b"\0\0\0\x18ftypmp42\xff\xda\xff\xd9") == picture_id(
            forms[name]
        )


def test_a_file_without_pixels_is_hashed_whole(forms):
    assert picture_id(b"") == "e3b0c44298fc1c149afbf4c8996fb924"
    for data in (b"text", *(data[:20] for name, data in forms.items() if "jxl" not in name)):
        assert picture_id(data) == whole(data)


def test_a_damaged_file_has_an_id(forms):
    rng = random.Random(0)
    for data in [*forms.values()] * 40:
        damaged = bytearray(data[: rng.choice([len(data), rng.randrange(1, 600)])])
        for _ in range(4):
            damaged[rng.randrange(min(len(damaged), 400))] = rng.choice(
                [0, 255, rng.randrange(256)]
            )
        assert len(picture_id(bytes(damaged))) == 32


# Users' decisions are stored under these IDs. Never change a value here.
PINNED = {
    "2d013a89b3530be20f8c3bce3a6bf211": (  # JPEG
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAMCAgICAgMCAgIDAwMDBAYEBAQEBAgGBgUGCQgKCgkICQkKDA8MCgsO"
        "CwkJDRENDg8QEBEQCgwSExIQEw8QEBD/2wBDAQMDAwQDBAgEBAgQCwkLEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQ"
        "EBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBD/wAARCAACAAIDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAA"
        "AAj/xAAUEAEAAAAAAAAAAAAAAAAAAAAA/8QAFQEBAQAAAAAAAAAAAAAAAAAABwn/xAAUEQEAAAAAAAAAAAAAAAAA"
        "AAAA/9oADAMBAAIRAxEAPwCdAAYqm//Z"
    ),
    "a8d0994794f561bbf7876a2bcd7ae87e": (  # PNG
        "iVBORw0KGgoAAAANSUhEUgAAAAIAAAACCAIAAAD91JpzAAAAFklEQVR4nGP8z8DAwMDAxMDAwMDAAAANHQEDasKb"
        "6QAAAABJRU5ErkJggg=="
    ),
    "2b85ec1e3507b710f9f40e3dcb978c99": (  # WEBP
        "UklGRkIAAABXRUJQVlA4IDYAAAAwAgCdASoCAAIAAIAOJaACdLoB+AH4AARoAAD+++F7/774Zb3b/0Jf/ue7+7Av"
        "7nu/+5nAAAA="
    ),
    "7495fb9cd6fdcc2eb59a3146efd0d53d": (  # GIF
        "R0lGODdhAgACAIEAAP8AAAAAAAAAAAAAACwAAAAAAgACAAAIBgABCAQQEAA7"
    ),
    "e129ab4e21a344e0e5efbc0e9ced1dcf": (  # TIFF
        "SUkqAAgAAAAKAAABBAABAAAAAgAAAAEBBAABAAAAAgAAAAIBAwADAAAAhgAAAAMBAwABAAAAAQAAAAYBAwABAAAA"
        "AgAAABEBBAABAAAAjAAAABUBAwABAAAAAwAAABYBBAABAAAAAgAAABcBBAABAAAADAAAABwBAwABAAAAAQAAAAAA"
        "AAAIAAgACAD/AAD/AAD/AAD/AAA="
    ),
    "5700b915a5ccf10ec21f14b46a7766bd": (  # AVIF
        "AAAAIGZ0eXBhdmlmAAAAAGF2aWZtaWYxbWlhZk1BMUIAAADrbWV0YQAAAAAAAAAhaGRscgAAAAAAAAAAcGljdAAA"
        "AAAAAAAAAAAAAAAAAAAOcGl0bQAAAAAAAQAAAB5pbG9jAAAAAEQAAAEAAQAAAAEAAAETAAAAKQAAAChpaW5mAAAA"
        "AAABAAAAGmluZmUCAAAAAAEAAGF2MDFDb2xvcgAAAABqaXBycAAAAEtpcGNvAAAAFGlzcGUAAAAAAAAAAgAAAAIA"
        "AAAQcGl4aQAAAAADCAgIAAAADGF2MUOBAAwAAAAAE2NvbHJuY2x4AAEADQAGgAAAABdpcG1hAAAAAAAAAAEAAQQB"
        "AoMEAAAAMW1kYXQSAAoIGAA2iAhoNCAyGxMHt7ZpAQQQXgAAAJBFWdh3OKLTKPGbhnaQJA=="
    ),
    "a82fbe567becbca44ab286ca3a9548f7": (  # HEIF
        "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAA"
        "AAAAAAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABoAABAAAAAAAAACwAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAA"
        "AAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/GlwcnAAAADcaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34"
        "+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbpbpLm"
        "4CGgwIAAAAyAAAADAIRiAAEABkQBwHGDEgAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAA"
        "AChjbGFwAAAAAgAAAAEAAAACAAAAAf///8IAAAAC////wgAAAAIAAAAQcGl4aQAAAAADCAgIAAAAGGlwbWEAAAAA"
        "AAAAAQABBYECAwWEAAAANG1kYXQAAAAoKAGsJyFeUkDpw/+U8v/mDtD4j2foowHQ5Hr/eVCo26m51DIDAkHy4A=="
    ),
    "ebd6b67354bda84530e75f514eaadf4c": (  # JPEG XL
        "AAAADEpYTCANCocKAAAAFGZ0eXBqeGwgAAAAAGp4bCAAAAAganhsY/8KCBAQCQgEAQAwAEsYixXCSUEeQAToDw=="
    ),
}


@pytest.mark.parametrize("expected", PINNED)
def test_ids_never_change(expected):
    assert picture_id(base64.b64decode(PINNED[expected])) == expected
