"""Conversion to 8 bits of pixels [H, W, C] with more. C is 1 or 3, plus 1 if there is alpha."""

import numpy as np
from PIL import Image

_STANDARD_WHITES = 1, 255, 65535
_MIN_SPAN = 1 / 4  # Values that span less of their range look flat.
_MAX_MASK_LEVELS = 32


def to_8_bits(values: np.ndarray, black: float, white: float, opaque: float = 0) -> Image.Image:
    """Scale the colours linearly from [black, white] to [0, 255], with clipping. NaN becomes 0.

    `opaque` is the highest alpha. By default it is 1 for floats, and else the type's maximum.
    """
    channels = values.shape[2]
    lows, highs = np.full(channels, float(black)), np.full(channels, float(white))
    if channels % 2 == 0:  # The last channel is alpha.
        lows[-1] = 0
        highs[-1] = opaque or (1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max)
    strips = []
    for strip in np.array_split(values, 64):  # to limit the memory of the float intermediates
        scaled = (strip.clip(lows, highs) - lows) * (255 / (highs - lows))
        strips.append(np.nan_to_num(scaled, copy=False).round().astype(np.uint8))
    pixels = np.concatenate(strips)
    return Image.fromarray(pixels[..., 0] if channels == 1 else pixels)


def display_range(values: np.ndarray) -> tuple[float, float]:
    """Return the values to show as black and as white.

    A standard range is used if the values fill enough of it. Otherwise they are stretched:
    instruments store 12-bit values, metres or temperatures in a type that is far wider.
    """
    low, high = _used_range(values)
    for white in _STANDARD_WHITES:
        is_in_range = low > -white / 16 and white / 8 < high < white * 1.1
        looks_flat = 0 < high - low < _MIN_SPAN * white
        if is_in_range and not looks_flat:
            return 0, white
    return (low, high) if high > low else (0, 65535)


def narrow_range(values: np.ndarray, white: float) -> tuple[float, float] | None:
    """Return the range to stretch, if the values look flat with their format's declared `white`."""
    low, high = _used_range(values)
    return (low, high) if 0 < high - low < _MIN_SPAN * max(white, high) else None


def _used_range(values: np.ndarray) -> tuple[float, float]:
    """Return the 0.1 and 99.9 percentiles of the colour values, or their extremes if equal."""
    step, colours = max(min(values.shape[:2]) // 256, 1), 1 if values.shape[2] < 3 else 3
    sample = values[::step, ::step, :colours].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    levels = np.unique(sample)
    if len(levels) > _MAX_MASK_LEVELS:
        # One level that is far from all others, such as 0 or -9999, marks dead or missing pixels.
        span = levels[-2] - levels[1]
        sample = sample[(sample >= levels[1] - span) & (sample <= levels[-2] + span)]
    if not len(sample):
        return 0, 0
    low, high = np.percentile(sample, [0.1, 99.9])
    return (low, high) if high > low else (sample.min(), sample.max())
