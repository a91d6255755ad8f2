"""From decoded pixels of any kind and size to upright 8-bit sRGB."""

import io
import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image, ImageCms, ImageFile

# A model that scales the shorter side up would fill the memory with a 1 × 10,000 strip.
MAX_ASPECT = 50
_BAND_PIXELS = 1 << 20
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def as_seen(image: Image.Image, orientation: int, at_least: int | None) -> Image.Image:
    """Reduces first, so that every other step works on few pixels."""
    profile = image.info.get("icc_profile")
    image = _to_srgb(_reduced(image, _factors(image.size, at_least)), profile)
    image = image.transpose(_TURNS[orientation]) if orientation in _TURNS else image
    # Whoever saves or turns it next must not find a profile or an orientation that has been used.
    image = image.copy() if isinstance(image, ImageFile.ImageFile) else image
    image.info = {}
    return image


def black_and_white(values: np.ndarray) -> tuple[float, float]:
    """For more than 8 bits: a usual range if the values fill one, and otherwise their own.

    Instruments put 12 bits, or metres, into a type whose full range would show them all black.
    """
    values = values[np.isfinite(values)].astype(np.float64)
    low, high = np.percentile(values, [0.1, 99.9]) if len(values) else (0, 0)
    for white in (1, 255, 65535):
        if low > -white / 16 and white / 8 < high < white * 1.1:
            return 0, white
    return (low, high) if high > low else (0, 65535)


def to_bytes(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = values.astype(np.float32).clip(black, white)
    scaled = (scaled - np.float32(black)) * np.float32(255 / (white - black))
    return np.nan_to_num(scaled, copy=False).round().astype(np.uint8)


def _factors(size: tuple[int, int], at_least: int | None) -> tuple[int, int]:
    factor = max(min(size) // at_least, 1) if at_least else 1
    longest = MAX_ASPECT * math.ceil(min(size) / factor)
    across, down = (max(factor, math.ceil(side / longest)) for side in size)
    return across, down


def _reduced(image: Image.Image, factors: tuple[int, int]) -> Image.Image:
    """In RGB, L or CMYK. Other modes are converted a band at a time, never as a second copy."""
    if image.mode in {"RGB", "L", "CMYK"} and not image.has_transparency_data:
        return image if factors == (1, 1) else image.reduce(factors)
    (width, height), (across, down) = image.size, factors
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    flatten = _flattener(image, mode)
    reduced = Image.new(mode, (math.ceil(width / across), math.ceil(height / down)))
    rows = down * max(_BAND_PIXELS // (width * down), 1)
    for top in range(0, height, rows):
        band = flatten(image.crop((0, top, width, min(top + rows, height))))
        reduced.paste(band.reduce(factors), (0, top // down))
    return reduced


def _flattener(image: Image.Image, mode: str) -> Callable[[Image.Image], Image.Image]:
    if image.mode[0] in "IF":  # Pillow's own conversion clips at 255.
        size = min(image.width, 256), min(image.height, 256)
        levels = black_and_white(np.asarray(image.resize(size, Image.Resampling.NEAREST)))
        return lambda band: Image.fromarray(to_bytes(np.asarray(band), *levels))
    if image.has_transparency_data:
        return partial(_on_white, mode=mode)
    return lambda band: band.convert(mode)


def _on_white(band: Image.Image, mode: str) -> Image.Image:
    white, band = Image.new(mode, band.size, "white"), band.convert("RGBA")
    white.paste(band, mask=band)
    return white


def _to_srgb(image: Image.Image, profile: object) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or is not of the image's mode."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
