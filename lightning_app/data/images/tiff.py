"""TIFF's many uses: the container of raw files, pages behind a thumbnail, and deep pixels."""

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
from lightning_app.data.images.pixels import as_seen, black_and_white, to_bytes

_Tag = ExifTags.Base
# Photometric interpretations
_WHITE_IS_ZERO, _RGB = 0, 2
_SENSOR_DATA = {32803, 34892}  # CFA and LinearRaw


def holds_raw(data: bytes) -> bool:
    """Whether the first directory is sensor data, or only points to the real picture."""
    if b"+" in data[:4]:  # BigTIFF
        return False
    tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
    file.seek(tags.next)
    tags.load(file)
    points_on = _Tag.SubIFDs in tags and (_is_thumbnail(tags) or _Tag.ImageWidth not in tags)
    return points_on or tags.get(_Tag.PhotometricInterpretation) in _SENSOR_DATA


def choose_page(image: TiffImagePlugin.TiffImageFile) -> None:
    """The first, unless a scanner has marked it as a thumbnail of the next."""
    if _is_thumbnail(image.tag_v2):
        with suppress(EOFError):
            image.seek(1)


def is_misread(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Whether it has deep pixels that Pillow opens, only to give wrong values."""
    tags = image.tag_v2
    bits = max(tags.get(_Tag.BitsPerSample, (1,)))
    planes = tags.get(_Tag.PlanarConfiguration) == 2 and image.info["compression"] == "raw"
    inverted = tags.get(_Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    unsigned = tags.get(_Tag.SampleFormat, (1,))[0] == 1
    return bits > 8 and (planes or inverted or (bits == 32 and unsigned))


def decode_deep(data: bytes, at_least: int | None) -> Image.Image:
    """What Pillow misreads or has no mode for, such as colour in floats or in 32 bits."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_pixels(page.imagewidth, page.imagelength)
        if page.nbytes > MAX_BYTES:
            raise UnreadableImageError(f"unpacked, {TOO_MANY_BYTES}")
        codecs = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in {1, 2}
        if page.photometric > _RGB or page.axes not in {"YX", "YXS", "SYX"} or not codecs:
            raise UnreadableImageError(
                "this kind of TIFF is not supported: save it in 8 or 16 bits"
            )
        values = np.atleast_3d(page.asarray(maxworkers=1))
        orientation = page.tags.valueof(_Tag.Orientation, 1)
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    colours = 3 if page.photometric == _RGB else 1
    every = max(min(values.shape[:2]) // 256, 1)
    levels = black_and_white(values[::every, ::every, :colours])
    bands = [_band(values[..., colour], *levels) for colour in range(colours)]
    if page.photometric == _WHITE_IS_ZERO:
        bands = [ImageOps.invert(bands[0])]
    if page.extrasamples[:1] in {(1,), (2,)}:  # alpha
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        bands.append(_band(values[..., colours], 0, opaque))
    image = Image.merge(["L", "LA", "RGB", "RGBA"][len(bands) - 1], bands)
    return as_seen(image, orientation, at_least)


def _band(values: np.ndarray, black: float, white: float) -> Image.Image:
    parts = np.array_split(values, 64)  # to keep the floats in between small
    return Image.fromarray(np.concatenate([to_bytes(part, black, white) for part in parts]))


def _is_thumbnail(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    return tags.get(_Tag.NewSubfileType) == 1
