"""One photo decodes to the same image in every supported format and variant."""

import csv
import hashlib
import io
import json
import random
import sys
from importlib.resources import files
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import rawpy
from PIL import Image

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.contents import FileInfo
from lightning_app.sheets import unescape_cell
from tests.support.photo_forms import (
    UNDO_ORIENTATION,
    dng,
    saved,
    tiff,
    with_orientation,
    with_profile,
)


@pytest.fixture(scope="module")
def photo():
    return Image.open(files("skimage") / "data" / "coffee.png").resize((192, 128))


def distance(image, expected):
    """Return the mean pixel difference (0 to 255), after downscaling to remove codec noise."""
    assert image.mode == "RGB"
    small = (one.convert("RGB").resize((24, 16), Image.Resampling.BOX) for one in (image, expected))
    return np.abs(np.subtract(*(np.asarray(one, float) for one in small))).mean()


@pytest.mark.parametrize(("at_least", "size"), [(None, (192, 128)), (32, (48, 32))])
def test_every_format_decodes_to_the_same_image(photo, forms, at_least, size):
    wrong = {}
    for name, data in forms.items():
        image = Sample(name, data).decode(at_least)
        gap = distance(image, photo.convert("L") if name.startswith("grey") else photo)
        # LibRaw has a tone curve of its own, and an unusual range is stretched.
        loose = name in {"plain.dng", "turned.dng", "raw.tif"} or name.startswith("grey")
        if image.size != size or gap > (12 if loose else 2) or image.getexif() or image.info:
            wrong[name] = image.size, gap
    assert not wrong


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "DNG"])
def test_every_orientation_is_applied_once(photo, format):
    for orientation in UNDO_ORIENTATION:
        image = Sample("", with_orientation(photo, format, orientation)).decode(at_least=64)
        assert image.size == (96, 64), orientation
        assert distance(image, photo) < 10, orientation


@pytest.mark.parametrize("at_least", [None, 1])
def test_transparency_is_composited_on_white(at_least):
    def decoded(image, **options):
        return Sample("", saved(image, "PNG", **options)).decode(at_least).getpixel((0, 0))

    assert decoded(Image.new("RGBA", (2, 2), (0, 0, 255, 51))) == (204, 204, 255)
    assert decoded(Image.new("LA", (2, 2), (0, 0))) == (255, 255, 255)
    for mode, colour in {"P": 0, "L": 0, "RGB": (0, 0, 0)}.items():
        assert decoded(Image.new(mode, (2, 2)), transparency=colour) == (255, 255, 255)


def test_high_bit_depths_use_a_standard_range_and_tolerate_nan():
    def decoded(values):
        return np.asarray(Sample("", tiff(values)).decode())[0, :, 0].tolist()

    assert decoded(np.uint16([[0x4040, 0x8080]])) == [64, 128]
    assert decoded(np.float32([[0.2, 0.6, np.nan, np.inf]])) == [51, 153, 0, 255]
    assert decoded(np.float32([[-400, 1600, 7600]])) == [0, 64, 255]
    assert decoded(np.uint16([[0, 0]])) == [0, 0]


def narrow_forms(photo):
    """Return the photo in a small part of a high bit depth's range, by file name."""
    forms = {}
    for name, image in {"grey": photo.convert("L"), "colour": photo}.items():
        unit = np.asarray(image) / 255
        thermal = np.uint16(29000 + unit * 900)
        with_gaps = thermal.copy()
        with_gaps[0], with_gaps[-1] = 0, 65535
        opaque = np.dstack([thermal, np.full(thermal.shape[:2], 65535, np.uint16)])
        forms |= {
            f"{name}.tif": tiff(thermal),
            f"{name}.png": bytes(imagecodecs.png_encode(thermal)),
            f"{name}.jxl": bytes(imagecodecs.jpegxl_encode(thermal, lossless=True, effort=1)),
            f"{name} alpha.png": bytes(imagecodecs.png_encode(opaque)),
            f"{name} dead pixels.tif": tiff(with_gaps),
            f"{name} 10 in 16.png": bytes(imagecodecs.png_encode(np.uint16(unit * 1023))),
            f"{name} celsius.tif": tiff(np.float32(30 + unit * 8)),
            f"{name} fraction.tif": tiff(np.float32(0.5 + unit / 100)),
            f"{name} double.tif": tiff(1e9 + unit),
            f"{name} 32.tif": tiff(np.uint32(4e9 + unit * 900)),
            f"{name} signed.tif": tiff(np.int32(20000 + unit * 900)),
        }
    ten_bits = np.uint16(20000 + np.asarray(photo.convert("L")) * 48.0)
    return forms | {"grey.heic": saved(Image.fromarray(ten_bits), "HEIF", quality=100)}


def test_a_narrow_range_is_stretched_and_gets_a_new_cache_key(photo):
    for name, data in narrow_forms(photo).items():
        expected = photo.convert("L") if name.startswith("grey") else photo
        assert distance(Sample(name, data).decode(), expected) < 8, name
        assert Sample(name, data).digest() != hashlib.sha256(data).digest(), name


def test_other_images_keep_their_cache_key(forms):
    samples = [Sample(name, data) for name, data in forms.items()]
    changed = {it.key for it in samples if it.digest() != hashlib.sha256(it.data).digest()}
    assert changed == {"grey 12 in 16.tif", "grey 32.tif", "grey signed.tif", "32.tif"}


def test_a_grey_heic_of_10_bits_is_not_clipped(photo):
    grey = photo.convert("L")
    data = saved(Image.fromarray(np.asarray(grey, np.uint16) * 257), "HEIF")
    assert distance(Sample("", data).decode(), grey) < 2


def test_a_16_bit_image_keeps_its_profile_and_orientation(photo):
    swapped = Image.open(io.BytesIO(with_profile(photo, "PNG")))
    stored = UNDO_ORIENTATION[6](np.asarray(swapped, np.uint16) * 257)
    data = tiff(stored, iccprofile=swapped.info["icc_profile"], extratags=[(274, "H", 1, 6)])
    assert distance(Sample("", data).decode(), photo) < 2


def test_downscaling_in_strips_equals_downscaling_the_whole_image():
    noise = np.random.default_rng(0).integers(0, 256, (1203, 1001, 3), np.uint8)
    image = Image.fromarray(noise)
    banded = Sample("", saved(image.convert("RGBA"), "TIFF")).decode(at_least=140)
    assert np.array_equal(banded, image.reduce(7))


def test_only_extreme_aspect_ratios_are_limited():
    def size(*given):
        return Sample("", saved(Image.new("RGB", given), "PNG")).decode().size

    assert [size(1, 60000), size(9000, 3), size(2000, 50)] == [(1, 50), (150, 3), (2000, 50)]


def test_a_raw_files_preview_is_used_only_if_it_is_large(photo):
    large = photo.resize((768, 512))
    black = np.zeros((768, 512, 3))
    preview = Image.fromarray(UNDO_ORIENTATION[6](np.asarray(large)))
    assert distance(Sample("", dng(black, 6, preview)).decode(at_least=64), photo) < 2
    small = Image.new("RGB", (160, 120))
    assert distance(Sample("", dng(np.asarray(photo), 1, small)).decode(at_least=64), photo) < 10


def test_a_raw_files_preview_is_used_if_it_cannot_be_developed(photo, monkeypatch):
    class Unsupported(rawpy.RawPy):
        def postprocess(self, **_):
            raise rawpy.LibRawFileUnsupportedError

    monkeypatch.setattr(rawpy, "RawPy", Unsupported)
    data = dng(np.zeros((512, 768, 3)), 1, photo.resize((768, 512)))
    assert distance(Sample("", data).decode(), photo) < 2


def test_without_rawpy_the_error_says_how_to_install_it(forms, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    for name in ("plain.dng", "raw.tif"):
        with pytest.raises(UnreadableImageError, match="pip install rawpy"):
            Sample(name, forms[name]).decode()


@pytest.mark.parametrize("name", ["plain.jpg", "plain.png", "plain.heic", "plain.dng", "32.tif"])
def test_a_truncated_image_is_unreadable(forms, name):
    with pytest.raises(UnreadableImageError, match="damaged"):
        Sample(name, forms[name][: len(forms[name]) // 2]).decode()


@pytest.mark.parametrize("kind", [b"Exif", b"application"])
def test_a_damaged_item_type_in_heic_does_not_crash(photo, kind):
    data = saved(photo, "HEIF", exif=Image.Exif().tobytes(), xmp=b"<x/>")
    assert distance(Sample("", data.replace(kind, b"\xe9" + kind[1:], 1)).decode(), photo) < 2


def test_a_heic_thumbnail_is_decoded_only_if_it_is_large_enough(photo):
    data = saved(photo, "HEIF", thumbnails=[120])
    assert Sample("", data).decode(at_least=70).size == (120, 80)
    assert Sample("", data).decode(at_least=81).size == photo.size
    assert distance(Sample("", data).decode(at_least=70), photo) < 5


def test_postscript_is_not_run():
    with pytest.raises(UnreadableImageError, match="not an image"):
        Sample("a.jpg", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n").decode()


@pytest.mark.filterwarnings("ignore::UserWarning")  # pytest resets the filter of decoding.py
def test_random_damage_gives_an_image_or_a_one_line_error(forms):
    rng, outcomes = random.Random(0), set()
    for name, data in [*forms.items()] * 3:
        damaged = bytearray(data)
        for _ in range(4):
            damaged[rng.randrange(min(len(data), 600))] = rng.randrange(256)
        try:
            outcomes.add(Sample(name, bytes(damaged)).decode(at_least=32).mode)
        except UnreadableImageError as error:
            outcomes.add("reason" if str(error) and "\n" not in str(error) else repr(error))
    assert outcomes == {"RGB", "reason"}


def test_tag_puts_every_file_in_the_results_or_in_skipped(forms, imagetaxa, tiny_siglip):
    good = forms | {"strip.png": saved(Image.new("RGB", (1, 9000)), "PNG")}
    bad = {"cut.jpg": forms["plain.jpg"][:900], "empty.png": b"", "film\udce9.mov": b"moov"}
    Path("photos").mkdir()
    for name, data in (good | bad).items():
        Path("photos", name).write_bytes(data)
    Path("tags.txt").write_text("cup\ncat\nrocket\n")
    for _ in range(2):  # The second run finds the first one's results among the photos.
        options = ["--tree", "tags.txt", "--threshold", 0, "--out", "photos/run"]
        imagetaxa("tag", "photos", *options, f"--model.vision_language={tiny_siglip}")
    with Path("photos/run/tags.jsonl").open(encoding="utf-8") as file:
        assert {json.loads(line)["key"] for line in file} == good.keys()
    with Path("photos/run/skipped.csv").open(encoding="utf-8", newline="") as file:
        assert {unescape_cell(row["key"]) for row in csv.DictReader(file)} == bad.keys()


def test_a_raw_file_is_described_as_raw_whatever_its_key(photo):
    """Otherwise `audit` may keep the camera's JPEG, and call the raw file its duplicate."""
    data = dng(np.asarray(photo), 1, photo.resize((48, 32)))
    for key in ("a.dng", "a.tif", "000000.tar/000000017"):
        info = FileInfo.of(Sample(key, data))
        assert (info.format, info.size) == ("RAW", photo.size)
    assert FileInfo.of(Sample("renamed.dng", saved(photo, "JPEG"))).format == "JPEG"
