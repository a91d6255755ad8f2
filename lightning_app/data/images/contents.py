"""What an image file holds: its size, metadata, frames and transparency, or nothing at all."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import IFD, Base

from lightning_app.data.images.decoding import is_raw
from lightning_app.data.images.formats import UnreadableImageError, check_pixels, suffix_of
from lightning_app.data.images.pixels import to_upright_srgb
from lightning_app.data.images.sample import Sample

_LOSSLESS = ["PNG", "GIF", "BMP", "TIFF"]
_FORMATS = ["JPEG", "WEBP", "AVIF", "HEIF", *_LOSSLESS]
_EXPOSURE_TAGS = (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.ExposureTime)
_ORIGIN_TAGS = {Base.DateTimeOriginal, Base.GPSInfo, Base.Make, Base.Model, Base.Artist}

BLANK_SIDE = 256  # the size to decode at
_SMOOTHED_SIDE = 128  # Sensor noise averages out at this size.
_MAX_RANGE = 16  # grey levels
_MAX_COLOURED_RANGE = 4  # A clear sky or a painted wall is a picture.
_MAX_NOISE_RANGE = 15  # standard deviations. Stars stand out more.
_MIN_MASK_FLATNESS = 0.9  # the share of a mask's pixels that equal their neighbour


class FileInfo(NamedTuple):
    """What an image file holds besides its first frame."""

    width: int
    height: int
    file_size: int
    format: str  # Pillow's name, or "RAW", or ""
    origin: frozenset[int]  # the EXIF tags that say who took it, when and where
    exposure: tuple[str, ...]  # the EXIF values that tell two exposures of a scene apart, or ""
    has_layers: bool  # transparency or more frames, or possibly so if Pillow cannot open it

    @classmethod
    def of(cls, sample: Sample) -> "FileInfo":
        """Read an image's header. Its size is 0 if it can no longer be read."""
        size, format, tags, has_layers = None, "", {}, True
        with suppress(Exception):  # Pillow does not open every format, and EXIF is often damaged.
            image = Image.open(io.BytesIO(sample.data), formats=_FORMATS)
            size, format = image.size, str(image.format)
            # The further frames of a JPEG are previews and gain maps.
            has_frames = format != "MPO" and getattr(image, "is_animated", False)
            has_layers = has_frames or _alpha(image) is not None
            tags = {**image.getexif(), **image.getexif().get_ifd(IFD.Exif)}
        if is_raw(sample.data, suffix_of(sample.key)):  # Pillow sees only its preview.
            size, format, has_layers = None, "RAW", False
        exposure = tuple(str(tags.get(tag, "")) for tag in _EXPOSURE_TAGS)
        origin = frozenset(tags.keys() & _ORIGIN_TAGS)
        with suppress(UnreadableImageError):
            size = size or sample.decode().size
        width, height = size or (0, 0)
        return cls(width, height, len(sample.data), format, origin, exposure, has_layers)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def is_lossless(self) -> bool:
        return self.format in _LOSSLESS


def layers(sample: Sample, at_least: int) -> Iterator[Image.Image]:
    """Yield every frame of an image, and the alpha channel of each that is not opaque, as RGB."""
    for frame in ImageSequence.Iterator(Image.open(io.BytesIO(sample.data), formats=_FORMATS)):
        check_pixels(*frame.size)
        upright = ImageOps.exif_transpose(frame)
        yield to_upright_srgb(upright, 1, at_least)
        if (alpha := _alpha(upright)) is not None:
            yield to_upright_srgb(alpha, 1, at_least)


def _alpha(image: Image.Image) -> Image.Image | None:
    """Return an image's alpha channel, or None if it is opaque."""
    if not image.has_transparency_data:
        return None
    alpha = image.convert("RGBA").getchannel("A")
    return None if alpha.getextrema() == (255, 255) else alpha


def is_uniform(image: Image.Image, tolerance: int = 0) -> bool:
    """Return whether an RGB image is one colour but for noise and `tolerance` grey levels."""
    small = image.resize((_SMOOTHED_SIDE,) * 2, Image.Resampling.BOX)
    lows, highs = np.transpose(small.getextrema())  # of red, green and blue
    spread, is_coloured = max(highs - lows), np.ptp(highs) > _MAX_RANGE
    return bool(spread <= tolerance + (_MAX_COLOURED_RANGE if is_coloured else _MAX_RANGE))


def is_blank(sample: Sample, image: Image.Image) -> bool:
    """Return whether a file has no content. `image` is its decoded form."""
    if not is_uniform(image):
        return False
    grey = np.asarray(image.convert("L"))
    if np.ptp(grey) > _MAX_RANGE + _MAX_NOISE_RANGE * grey.std():
        return False
    info = FileInfo.of(sample)
    is_flat = (grey[:, 1:] == grey[:, :-1]).mean() > _MIN_MASK_FLATNESS
    is_mask = info.is_lossless and is_flat and np.ptp(grey) > 0
    # The content may be in later frames, or be white on transparency.
    return not (is_mask or info.has_layers)
