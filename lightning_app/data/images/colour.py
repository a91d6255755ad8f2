"""Conversion to sRGB from colour spaces that a file names by number (ITU-T H.273), such as HDR."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pillow_heif
from PIL import Image

from lightning_app.data.images.containers import png_chunks
from lightning_app.data.images.formats import format_of

# Transfer characteristics
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18
# The chromaticities (x, y) of red, green and blue, by the number of the colour primaries
BT709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
PRIMARIES = {9: (0.708, 0.292, 0.17, 0.797, 0.131, 0.046), 11: _P3, 12: _P3}
_D65 = np.array([0.3127, 0.329, 0.3583]) / 0.329
_ICC_CODES = re.compile(rb"cicp\0{4}(..)", re.DOTALL)  # an ICC profile's tag for the two numbers

_REFERENCE_WHITE = 203  # cd/m², from ITU-R BT.2408
_KNEE = 0.5  # Light below this fraction of reference white is never compressed.
_STRIP_PIXELS = 1 << 18


@dataclass(frozen=True)
class ColourSpace:
    """An RGB colour space. `gamma`, if given, is an exponent that replaces `transfer`."""

    primaries: tuple[float, ...] = BT709
    transfer: int = SRGB
    gamma: float | None = None

    @property
    def is_hdr(self) -> bool:
        return self.transfer in {PQ, HLG}

    def to_srgb(self, values: np.ndarray, maximum: float) -> Image.Image:
        """Convert pixels to 8-bit sRGB, and compress any highlights above reference white.

        `values` are grey or RGB [H, W, C], with or without alpha. A full signal is `maximum`.
        """
        height, width, channels = values.shape
        colours = [0, 0, 0] if channels < 3 else [0, 1, 2]
        step = max(min(height, width) // 256, 1)
        peak = np.percentile(self._light(values[::step, ::step, colours], maximum).max(-1), 99.9)
        result = np.empty((height, width, 3 if channels % 2 else 4), np.uint8)
        rows = max(_STRIP_PIXELS // width, 1)
        for top in range(0, height, rows):
            strip, out = values[top : top + rows], result[top : top + rows]
            light = _compress_highlights(self._light(strip[..., colours], maximum), float(peak))
            signal = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
            out[..., :3] = (signal * 255).round()
            if channels % 2 == 0:
                out[..., 3] = (np.nan_to_num(strip[..., -1] / maximum).clip(0, 1) * 255).round()
        return Image.fromarray(result)

    def _light(self, values: np.ndarray, maximum: float) -> np.ndarray:
        """Convert RGB values [..., 3] to linear sRGB, in which reference white is 1."""
        signal = np.nan_to_num(values.astype(np.float32) / np.float32(maximum))
        signal = signal.clip(0, 1 if self.is_hdr else 100)
        to_xyz = _rgb_to_xyz(self.primaries)
        if self.gamma:
            light = signal**self.gamma
        elif self.transfer == PQ:  # ITU-R BT.2100, table 4
            m1, m2, c1, c2, c3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
            power = signal ** (1 / m2)
            ratio = (power - c1).clip(0) / (c2 - c3 * power)
            light = ratio ** (1 / m1) * (10000 / _REFERENCE_WHITE)
        elif self.transfer == HLG:  # table 5, on a display of 1,000 cd/m²
            bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
            scene = np.where(signal <= 0.5, signal**2 / 3, bright)
            luminance = (scene @ to_xyz[1]).clip(0)[..., None]
            light = scene * luminance**0.2 * (1000 / _REFERENCE_WHITE)
        elif self.transfer == LINEAR:
            light = signal
        else:  # sRGB
            light = np.where(signal < 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
        return (light @ np.linalg.solve(_rgb_to_xyz(BT709), to_xyz).T).clip(0)


def hdr_space(data: bytes) -> ColourSpace | None:
    """Return the colour space of a HEIC, AVIF or PNG file if it is PQ or HLG. It never raises."""
    codes = []  # pairs of primaries and transfer characteristics
    if (format := format_of(data)) == "png":
        header = takewhile(lambda chunk: chunk.kind != b"IDAT", png_chunks(memoryview(data)))
        codes = [tuple(chunk.content[:2]) for chunk in header if chunk.kind == b"cICP"]
    elif format in {"heic", "avif"}:
        with suppress(Exception):  # Decoding reports a damaged file.
            info = pillow_heif.open_heif(data).info
            codes = [tuple(pair) for pair in _ICC_CODES.findall(info.get("icc_profile", b""))]
            if nclx := info.get("nclx_profile"):
                codes.append((nclx["color_primaries"], nclx["transfer_characteristics"]))
    for pair in codes:
        if pair[1:] in {(PQ,), (HLG,)}:  # A damaged pair may be too short.
            return ColourSpace(PRIMARIES.get(pair[0], BT709), pair[1])
    return None


def _rgb_to_xyz(primaries: tuple[float, ...]) -> np.ndarray:
    """Return the matrix [3, 3] that maps linear RGB to XYZ, and its white to D65."""
    x, y = np.reshape(primaries, (3, 2)).T
    matrix = np.stack([x, y, 1 - x - y])
    return (matrix * np.linalg.solve(matrix, _D65)).astype(np.float32)


def _compress_highlights(light: np.ndarray, peak: float) -> np.ndarray:
    """Map linear RGB [..., 3] from [0, peak] to [0, 1], and keep its hue.

    Above the knee this is the extended Reinhard curve, which changes nothing if `peak` is 1.
    """
    brightest = light.max(-1, keepdims=True).clip(_KNEE)
    excess, limit = (brightest - _KNEE) / (1 - _KNEE), (max(peak, 1) - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * excess * (1 + excess / limit**2) / (1 + excess)
    return (light * (compressed / brightest)).clip(0, 1)
