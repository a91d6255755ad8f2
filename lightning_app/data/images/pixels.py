"""Conversion of decoded pixels of any 8-bit mode and any size to upright 8-bit sRGB."""

import io
import math
from functools import lru_cache

from PIL import Image, ImageCms, ImageFile

# Models upscale the shorter side, so a 1 × 10,000 image would otherwise exhaust the memory.
MAX_ASPECT = 50
_STRIP_PIXELS = 1 << 20
_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def to_upright_srgb(image: Image.Image, orientation: int, at_least: int | None) -> Image.Image:
    """Downscale an image of any 8-bit mode, convert it to sRGB and apply an EXIF orientation.

    Downscaling comes first, so that the other steps process few pixels. `at_least` is as in
    `Sample.decode`. Transparency is composited on white.
    """
    profile = image.info.get("icc_profile")
    image = _to_srgb(_reduced(image, _reduction_factors(image.size, at_least)), profile)
    image = image.transpose(_TRANSPOSES[orientation]) if orientation in _TRANSPOSES else image
    # Drop the metadata, so that later code cannot apply the profile or the orientation again.
    image = image.copy() if isinstance(image, ImageFile.ImageFile) else image
    image.info = {}
    return image


def _reduction_factors(size: tuple[int, int], at_least: int | None) -> tuple[int, int]:
    """Return integer downscaling factors (x, y), which also limit the aspect ratio."""
    factor = max(min(size) // at_least, 1) if at_least else 1
    longest = MAX_ASPECT * math.ceil(min(size) / factor)
    x_factor, y_factor = (max(factor, math.ceil(side / longest)) for side in size)
    return x_factor, y_factor


def _reduced(image: Image.Image, factors: tuple[int, int]) -> Image.Image:
    """Downscale an image by integer factors, and return it in mode RGB, L or CMYK.

    Other modes are converted in horizontal strips, to avoid a second full-size copy.
    """
    if image.mode in {"RGB", "L", "CMYK"} and not image.has_transparency_data:
        return image if factors == (1, 1) else image.reduce(factors)
    (width, height), (x_factor, y_factor) = image.size, factors
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    reduced = Image.new(mode, (math.ceil(width / x_factor), math.ceil(height / y_factor)))
    rows = y_factor * max(_STRIP_PIXELS // (width * y_factor), 1)
    for top in range(0, height, rows):
        strip = _on_white(image.crop((0, top, width, min(top + rows, height))), mode)
        reduced.paste(strip.reduce(factors), (0, top // y_factor))
    return reduced


def _on_white(strip: Image.Image, mode: str) -> Image.Image:
    if not strip.has_transparency_data:
        return strip.convert(mode)
    white, strip = Image.new(mode, strip.size, "white"), strip.convert("RGBA")
    white.paste(strip, mask=strip)
    return white


def _to_srgb(image: Image.Image, profile: object) -> Image.Image:
    if isinstance(profile, bytes) and (transform := _srgb_transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Build the transform from an ICC profile to sRGB.

    Returns None if the profile is already sRGB, is damaged, or does not match `mode`.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
