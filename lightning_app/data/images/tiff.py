"""TIFF special cases: camera raw files, a thumbnail as first page, and high bit depths."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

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
_SENSOR_DATA = {32803, 34892}  # CFA and LinearRaw


def is_camera_raw(data: bytes) -> bool:
    """Return whether a TIFF is a camera raw file.

    It is if its first directory (IFD) holds sensor data, or only points to the main image.
    """
    if b"+" in data[:4]:  # BigTIFF
        return False
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    has_sub_image = _Tag.SubIFDs in tags and (_is_thumbnail(tags) or _Tag.ImageWidth not in tags)
    return has_sub_image or tags.get(_Tag.PhotometricInterpretation) in _SENSOR_DATA


def choose_page(image: TiffImagePlugin.TiffImageFile) -> None:
    """Seek to the second page if the first is marked as a thumbnail, as some scanners do."""
    if _is_thumbnail(image.tag_v2):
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


def _is_thumbnail(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    return tags.get(_Tag.NewSubfileType) == 1
