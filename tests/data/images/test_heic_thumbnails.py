"""A HEIC file's thumbnail stands in for its picture only if it shows the same."""

import io
import random
from importlib.resources import files

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageEnhance, ImageOps

from lightning_app.data.images import Sample, heif

SIZE, THUMBNAIL_SIZE = (600, 400), (240, 160)
EDITS = {
    "another": lambda photo: opened("chelsea.png"),
    "mirrored": ImageOps.mirror,
    "turned": lambda photo: photo.rotate(180),
    "cropped": lambda photo: photo.resize(SIZE, box=(30, 20, 570, 380)),
    "grey": lambda photo: photo.convert("L").convert("RGB"),
    "darker": lambda photo: ImageEnhance.Brightness(photo).enhance(0.8),
}


def opened(name):
    return Image.open(files("skimage") / "data" / name).resize(SIZE)


@pytest.fixture(params=[128, 0], ids=["tiles", "one image"])
def encoded(request):
    def encoded(image, orientation=1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        options = {"tile_size": request.param, "enc_params": {"preset": "ultrafast"}}
        file = pillow_heif.from_bytes("RGB", image.size, image.tobytes())
        file.save(buffer := io.BytesIO(), thumbnails=[240], exif=exif.tobytes(), **options)
        return buffer.getvalue()

    return encoded


def thumbnail_data(file):
    tables = heif._tables(file)
    (thumbnail,) = heif._references(tables, b"thmb")
    return next(data for item, data in heif._extents(file, tables) if item == thumbnail)


def with_thumbnail_of(data, other):
    """Append the other file's thumbnail to a file, and point its table of locations there."""
    file = memoryview(bytearray(data))
    own, new = bytes(thumbnail_data(file)), bytes(thumbnail_data(memoryview(other)))
    table = heif._tables(file)[b"iloc"]
    entry = bytes(table).rindex(len(own).to_bytes(4))  # It ends: base, 1 extent, offset, length.
    table[entry - 10 : entry - 6] = (len(data) + 8).to_bytes(4)
    table[entry : entry + 4] = len(new).to_bytes(4)
    return bytes(file) + (len(new) + 8).to_bytes(4) + b"mdat" + new


def distance(first, second):
    small = (np.asarray(it.resize((24, 16), Image.Resampling.BOX), int) for it in (first, second))
    return np.abs(np.subtract(*small)).mean()


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_a_true_thumbnail_is_used_in_any_orientation(encoded, orientation):
    sample = Sample("", encoded(opened("coffee.png"), orientation))
    small, whole = sample.decode(300, min_thumbnail=160), sample.decode()
    assert small.size == (THUMBNAIL_SIZE if orientation < 5 else THUMBNAIL_SIZE[::-1])
    assert distance(small, whole) < 4
    assert sample.decode(300, min_thumbnail=161).size == sample.decode(300).size == whole.size


@pytest.mark.parametrize("edit", EDITS)
def test_a_thumbnail_from_before_an_edit_is_not_used(encoded, edit):
    original = opened("coffee.png")
    data = with_thumbnail_of(encoded(edited := EDITS[edit](original)), encoded(original))
    stale = Image.open(io.BytesIO(data))
    assert stale.draft(None, (160, 160))  # Its geometry does not betray it.
    assert distance(stale, original) < 4
    decoded = Sample("", data).decode(160)
    assert decoded.size == (300, 200)
    assert distance(decoded, edited) < 2


def test_flat_parts_prove_nothing(encoded):
    assert Sample("", encoded(Image.new("RGB", SIZE, "white"))).decode(160).size == (300, 200)


def test_damage_to_the_thumbnail_does_not_spoil_the_picture(encoded):
    file = memoryview(bytearray(encoded(photo := opened("coffee.png"))))
    data = thumbnail_data(file)
    data[40:] = random.Random(0).randbytes(len(data) - 40)
    assert distance(Sample("", bytes(file)).decode(160), photo) < 2
