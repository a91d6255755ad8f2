"""JPEGs with no end marker, PNGs with large metadata, JPEG XL and HDR."""

import hashlib
import io
import random

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.colour import HLG, PQ, ColourSpace, hdr_space
from tests.support.photo_forms import saved, with_orientation

JPEG_OPTIONS = [
    {},
    {"progressive": True},
    {"restart_marker_blocks": 2},
    {"progressive": True, "restart_marker_rows": 1},
]


def pixels(data, at_least=None):
    return np.asarray(Sample("", bytes(data)).decode(at_least), int)


def linear(photo):
    values = np.asarray(photo) / 255
    return np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("options", JPEG_OPTIONS)
@pytest.mark.parametrize("ending", [b"", b"\xff", bytes(9), b"\0\0\x01\xff\x05SEFT"])
def test_a_jpeg_needs_no_end_marker(photo, options, ending):
    thumbnail = saved(photo.reduce(8), "JPEG")
    for image in (photo, photo.convert("L")):
        data = saved(image, "JPEG", comment=thumbnail, **options)
        assert np.array_equal(pixels(data[:-2] + ending, 16), pixels(data, 16))


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_jpeg_that_lacks_any_pixel_data_is_reported(photo, options):
    data = saved(photo, "JPEG", **options)
    markers = [i for i in range(3, len(data) - 2) if data[i] == 0xFF and data[i + 1]]
    anywhere = random.Random(0).sample(range(3, len(data) - 4), 100)
    for length in [*markers, *(i + 2 for i in markers), *anywhere, len(data) - 6]:
        with pytest.raises(UnreadableImageError, match="damaged"):
            pixels(data[:length], at_least=8)


@pytest.mark.parametrize("size", [2 << 20, 17 << 20])
def test_a_png_may_have_any_amount_of_text(photo, size):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * size, zip=True)
    assert np.array_equal(pixels(saved(photo, "PNG", pnginfo=text)), photo)


def test_a_png_may_have_a_large_profile(photo):
    assert np.array_equal(pixels(saved(photo, "PNG", icc_profile=bytes(2 << 20))), photo)


@pytest.mark.parametrize("container", [False, True])
def test_jpeg_xl_is_read_in_every_depth(photo, container):
    def decoded(values, **options):
        options |= {"lossless": True, "effort": 1, "usecontainer": container}
        return pixels(imagecodecs.jpegxl_encode(values, **options))

    values, light = np.asarray(photo), linear(photo)
    assert np.array_equal(decoded(values), values)
    assert np.array_equal(decoded(np.asarray(photo.convert("L")))[..., 0], photo.convert("L"))
    assert np.array_equal(decoded(np.stack([values, 255 - values])), values)
    assert (decoded(np.dstack([values, np.zeros_like(values[..., 0])])) == 255).all()
    # imagecodecs marks pixels of more than 8 bits as linear light.
    assert np.array_equal(decoded(np.float32(light)), values)
    assert np.array_equal(decoded(np.uint16((light * 65535).round())), values)
    assert np.abs(decoded(np.uint16((light * 4095).round()), bitspersample=12) - values).max() <= 1
    opaque = np.dstack([light, np.ones_like(light[..., 0])])
    assert np.array_equal(decoded(np.float32(opaque)), values)


def test_jpeg_xl_from_a_jpeg_is_that_jpeg(photo):
    jpeg = with_orientation(photo, "JPEG", 6)
    assert np.array_equal(pixels(imagecodecs.jpegxl_encode_jpeg(jpeg)), pixels(jpeg))


def test_truncated_and_oversized_jpeg_xl_is_reported(photo):
    data = imagecodecs.jpegxl_encode(np.asarray(photo), effort=1)
    with pytest.raises(UnreadableImageError, match="damaged"):
        pixels(data[: len(data) // 2])
    square = 2 << 1 | 19999 << 3 | 1 << 21  # an 18-bit height of 20,000, and the ratio 1:1
    with pytest.raises(UnreadableImageError, match="300 megapixels"):
        pixels(b"\xff\x0a" + square.to_bytes(8, "little"))


def hdr_signal(photo, transfer):
    """Encode the photo in BT.2020 with white at 203 cd/m², by the forward formulas of BT.2100."""
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = linear(photo) @ np.transpose(to_2020) * 203
    if transfer == PQ:
        power = (nits / 10000) ** (2610 / 16384)
        return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    luminance = (nits @ [0.2627, 0.678, 0.0593]).clip(1e-6)[..., None] / 1000
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-6)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def encoded(signal, format, transfer):
    if format == "avif":
        options = {"bitspersample": 10, "speed": 10, "primaries": 9, "matrix": 9}
        values = np.uint16((signal * 1023).round())
        return bytes(imagecodecs.avif_encode(values, 95, transfer=transfer, **options))
    if format == "png":
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([9, transfer, 0, 1]))
        return saved(Image.fromarray(np.uint8((signal * 255).round())), "PNG", pnginfo=chunks)
    image = pillow_heif.from_bytes("RGB;16", (96, 64), (signal * 65535).astype("<u2").tobytes())
    options = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    image.save(buffer := io.BytesIO(), quality=90, chroma=444, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["heic", "avif", "png"])
@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_hdr_becomes_srgb_and_gets_a_new_cache_key(photo, format, transfer):
    data = encoded(hdr_signal(photo, transfer), format, transfer)
    assert np.abs(pixels(data) - photo).mean() < 4
    assert np.abs(pixels(data, at_least=32) - photo.reduce(2)).mean() < 4
    assert Sample("", data).digest() != hashlib.sha256(data).digest()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "HEIF", "AVIF"])
def test_an_ordinary_images_cache_key_is_its_hash(photo, format):
    data = saved(photo, format)
    assert Sample("", data).digest() == hashlib.sha256(data).digest()


def test_hdr_highlights_are_compressed_and_midtones_are_kept():
    def grey(transfer, *signals):
        image = ColourSpace(transfer=transfer).to_srgb(np.array([signals])[..., None], 1)
        return np.asarray(image)[0, :, 0].tolist()

    # BT.2408's levels for black, for a grey of 26 cd/m² and for reference white
    assert grey(PQ, 0, 0.38, 0.581) == grey(HLG, 0, 0.378, 0.75) == [0, 100, 255]
    mid, white, bright, peak = grey(PQ, 0.38, 0.581, 0.65, 0.75)
    assert mid == 100
    assert 220 < white < bright < peak == 255


def test_only_the_primary_image_or_its_tiles_make_a_heif_hdr(photo):
    def transfer(data):
        space = hdr_space(data)
        return space and space.transfer

    pq = {"color_primaries": 9, "transfer_characteristics": PQ}
    by_profile = photo.copy()
    by_profile.info["icc_profile"] = bytes(128) + b"cicp\0\0\0\0\x09\x12\0\1"
    pair = {"save_all": True, "append_images": [by_profile]}
    assert transfer(saved(photo, "HEIF", **pair, primary_index=0)) is None
    assert transfer(saved(photo, "HEIF", **pair, primary_index=1)) == HLG
    tiled = saved(photo, "HEIF", tile_size=64, **pq)
    assert transfer(tiled) == PQ
    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(tiled)
        damaged[rng.randrange(600)] = rng.randrange(256)
        assert len(Sample("", bytes(damaged[: rng.randrange(1200)])).digest()) == 32
