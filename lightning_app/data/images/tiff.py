"""TIFF special cases: camera raw files, a thumbnail as first page, and high bit depths."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from lightning_app.data.images.containers import TiffEntry, TiffStructure
from lightning_app.data.images.formats import (
    MAX_BYTES,
    TOO_MANY_BYTES,
    UnreadableImageError,
    check_pixels,
)
from lightning_app.data.images.pixels import display_range, to_uint8, to_upright_srgb

_Tag = ExifTags.Base
# Photometric interpretations
_WHITE_IS_ZERO, _RGB = 0, 2
_SENSOR_DATA = {(32803,), (34892,)}  # CFA and LinearRaw
_PREVIEWS = {(1,), (0x10001,)}  # values of NewSubfileType
_LAYOUT_TAGS = _Tag.ImageWidth, _Tag.ImageLength, _Tag.PhotometricInterpretation, _Tag.ColorMap


def is_camera_raw(data: bytes) -> bool:
    """Return whether a TIFF's first directory has sensor data, or only points to the main image."""
    tiff = TiffStructure(memoryview(data))
    tags, _ = tiff.directory(tiff.first)
    is_pointer = tiff.numbers(tags.get(_Tag.NewSubfileType)) == (1,) or _Tag.ImageWidth not in tags
    is_sensor_data = tiff.numbers(tags.get(_Tag.PhotometricInterpretation)) in _SENSOR_DATA
    return is_sensor_data or (is_pointer and _Tag.SubIFDs in tags and tiff.offset.size == 4)


def directories(tiff: TiffStructure) -> dict[int, dict[int, TiffEntry]]:
    """Return the tags of every page and sub-image, by the position of its directory."""
    found: dict[int, dict[int, TiffEntry]] = {}
    waiting, records = [tiff.first], 0
    while waiting:
        if (start := waiting.pop()) and start not in found:
            found[start], following = tiff.directory(start)
            sub_images = tiff.numbers(found[start].get(_Tag.SubIFDs))
            waiting += [following, *reversed(sub_images)]
            if (records := records + len(found[start]) + len(sub_images)) > len(tiff.data):
                raise ValueError("The directories overlap.")
    return found


def strips(tiff: TiffStructure, tags: dict[int, TiffEntry]) -> list[slice]:
    """Return the locations of a directory's strips or tiles."""
    offsets = tiff.numbers(tags.get(_Tag.TileOffsets) or tags.get(_Tag.StripOffsets))
    sizes = tiff.numbers(tags.get(_Tag.TileByteCounts) or tags.get(_Tag.StripByteCounts))
    return [slice(start, start + size) for start, size in zip(offsets, sizes, strict=True)]


def coded_pixels(file: memoryview) -> list[memoryview]:
    """Return the size, palette and pixel data of each image that is not marked as a preview."""
    tiff, pieces = TiffStructure(file), []
    for tags in directories(tiff).values():
        if tiff.numbers(tags.get(_Tag.NewSubfileType)) in _PREVIEWS:
            continue
        if pixels := [file[strip] for strip in strips(tiff, tags)]:
            if not all(pixels):  # The file is truncated.
                return []
            layout = [tiff.numbers(tags.get(tag)) for tag in _LAYOUT_TAGS]
            pieces += [memoryview(repr(layout).encode()), *pixels]
    return pieces


def choose_page(image: TiffImagePlugin.TiffImageFile) -> None:
    """Seek to the second page if the first is marked as a thumbnail, as some scanners do."""
    if image.tag_v2.get(_Tag.NewSubfileType) == 1:
        with suppress(EOFError):
            image.seek(1)


def is_misread_by_pillow(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Return whether this is a high-bit-depth TIFF that Pillow opens but decodes wrongly."""
    tags = image.tag_v2
    bits = max(tags.get(_Tag.BitsPerSample, (1,)))
    is_planar = tags.get(_Tag.PlanarConfiguration) == 2 and image.info["compression"] == "raw"
    inverted = tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    unsigned = tags.get(_Tag.SampleFormat, (1,))[0] == 1
    return bits > 8 and (is_planar or inverted or (bits == 32 and unsigned))


def decode_high_bit_depth(data: bytes, at_least: int | None) -> Image.Image:
    """Decode a TIFF to upright 8-bit sRGB with tifffile.

    This handles files that Pillow misreads or cannot open, such as float or 32-bit colour.
    `at_least` is the shorter side that a large image may be reduced to.
    """
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_pixels(page.imagewidth, page.imagelength)
        if page.nbytes > MAX_BYTES:
            raise UnreadableImageError(f"unpacked, {TOO_MANY_BYTES}")
        has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in {1, 2, 3}
        if page.photometric > _RGB or page.axes not in {"YX", "YXS", "SYX"} or not has_codec:
            raise UnreadableImageError(
                "this kind of TIFF is not supported: save it in 8 or 16 bits"
            )
        values = np.atleast_3d(page.asarray(maxworkers=1))
        orientation = page.tags.valueof(_Tag.Orientation, 1)
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    colours = 3 if page.photometric == _RGB else 1
    stride = max(min(values.shape[:2]) // 256, 1)
    levels = display_range(values[::stride, ::stride, :colours])
    channels = [_channel(values[..., colour], *levels) for colour in range(colours)]
    if page.photometric == _WHITE_IS_ZERO:
        channels = [ImageOps.invert(channels[0])]
    if page.extrasamples[:1] in {(1,), (2,)}:  # alpha
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        channels.append(_channel(values[..., colours], 0, opaque))
    image = Image.merge(["L", "LA", "RGB", "RGBA"][len(channels) - 1], channels)
    return to_upright_srgb(image, orientation, at_least)


def _channel(values: np.ndarray, black: float, white: float) -> Image.Image:
    """Scale one channel [H, W] to an 8-bit greyscale image."""
    parts = np.array_split(values, 64)  # to limit the memory of the float intermediates
    return Image.fromarray(np.concatenate([to_uint8(part, black, white) for part in parts]))
