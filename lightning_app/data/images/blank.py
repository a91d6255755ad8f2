"""Recognising blank frames, such as a lens cap or a failed download's placeholder."""

import io

import numpy as np
from PIL import Image

from lightning_app.data.images.formats import format_of
from lightning_app.data.images.sample import Sample

BLANK_SIDE = 256  # the size to decode at
_SMOOTHED_SIDE = 128  # Sensor noise averages out at this size.
_MAX_RANGE = 16  # grey levels
_MAX_COLOURED_RANGE = 4  # A clear sky or a painted wall is a picture.
_MAX_NOISE_RANGE = 15  # standard deviations. Stars stand out more.
_MIN_MASK_FLATNESS = 0.9  # the share of a mask's pixels that equal their neighbour


def is_blank(sample: Sample, image: Image.Image) -> bool:
    """Return whether a file has no content. `image` is its decoded form."""
    small = image.resize((_SMOOTHED_SIDE,) * 2, Image.Resampling.BOX)
    lows, highs = np.transpose(small.getextrema())  # of red, green and blue
    spread, is_coloured = max(highs - lows), np.ptp(highs) > _MAX_RANGE
    if spread > (_MAX_COLOURED_RANGE if is_coloured else _MAX_RANGE):
        return False
    grey = np.asarray(image.convert("L"))
    if np.ptp(grey) > _MAX_RANGE + _MAX_NOISE_RANGE * grey.std():
        return False
    if format_of(sample.data) not in ("png", "gif", "tif", "webp", "bmp"):
        return True
    try:
        file = Image.open(io.BytesIO(sample.data), formats=["PNG", "GIF", "TIFF", "WEBP", "BMP"])
        # The content may be in later frames, or be white on transparency.
        if getattr(file, "is_animated", False) or np.ptp(np.asarray(file.convert("RGBA"))[..., 3]):
            return False
    except (OSError, ValueError):
        return False
    is_mask = np.ptp(grey) and (grey[:, 1:] == grey[:, :-1]).mean() > _MIN_MASK_FLATNESS
    return not is_mask
