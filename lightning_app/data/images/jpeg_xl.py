"""Decoding of JPEG XL with libjxl.

imagecodecs returns only the pixels, so their size, depth and colour space are read here, from the
image header of ISO 18181-1.
"""

from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image

from lightning_app.data.images.colour import BT709, LINEAR, PRIMARIES, ColourSpace
from lightning_app.data.images.containers import boxes
from lightning_app.data.images.depth import narrow_range, to_8_bits
from lightning_app.data.images.formats import check_pixels

_MAX_HEADER_BYTES = 1 << 14
_ASPECT_RATIOS = [(1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1)]
_GREY, _XYB = 1, 2  # colour spaces
_CUSTOM = 2  # a white point or primaries
_ALPHA, _SPOT_COLOUR, _COLOUR_FILTER = 0, 2, 5  # extra channels


def original_jpeg(data: bytes) -> bytes | None:
    """Return the JPEG that a file was losslessly made from, if any. It has the ICC profile."""
    if any(box.kind == b"jbrd" for box in boxes(memoryview(data))):
        _Header(data)  # to check the size
        with suppress(imagecodecs.JpegxlError):  # Editing the metadata can make this impossible.
            return bytes(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1))
    return None


def load(data: bytes) -> Image.Image:
    """Decode the first frame to an upright 8-bit sRGB image, which may be grey or have alpha."""
    values, white, space = _read_values(data)
    if values.itemsize > 1 and not space.is_hdr and (levels := narrow_range(values, white)):
        return to_8_bits(values, *levels, opaque=white)
    if space != ColourSpace():
        return space.to_srgb(values, white)
    if white != 255:
        return to_8_bits(values, 0, white, opaque=white)
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def is_stretched(data: bytes) -> bool:
    """Return whether `load` stretches the values. Only a high bit depth needs decoding."""
    bits, space = _Header(data).metadata()
    return bits > 8 and not space.is_hdr and bool(narrow_range(*_read_values(data)[:2]))


def _read_values(data: bytes) -> tuple[np.ndarray, int, ColourSpace]:
    """Return the first frame's values [H, W, C], the value of white, and the colour space."""
    bits, space = _Header(data).metadata()
    values = np.atleast_3d(imagecodecs.jpegxl_decode(data, index=0, numthreads=1))
    return values, 1 if values.dtype.kind == "f" else 2**bits - 1, space


def codestream(file: memoryview) -> list[memoryview]:
    """Return the pieces of the codestream, which has the pixels, orientation and colour profile."""
    if file[0] == 0xFF:  # There is no container.
        return [file]
    starts = {b"jxlc": 0, b"jxlp": 4}  # the whole codestream, or a numbered part
    return [box.content[starts[box.kind] :] for box in boxes(file) if box.kind in starts]


class _Header:
    """A reader of the header's fields, in their order. It rejects an image that is too large."""

    def __init__(self, data: bytes) -> None:
        stream = b"".join(piece[:_MAX_HEADER_BYTES] for piece in codestream(memoryview(data)))
        self._rest = int.from_bytes(stream[2:_MAX_HEADER_BYTES], "little")
        check_pixels(*self._size())

    def metadata(self) -> tuple[int, ColourSpace]:
        """Return the bit depth and the colour space of the pixels that libjxl gives."""
        if self._bits(1):  # all defaults
            return 8, ColourSpace()
        if self._bits(1):
            self._skip_extra_fields()
        bits = self._bit_depth()
        self._bits(1)  # 16-bit buffers
        for _ in range(self._number((0, 0), (1, 0), (2, 4), (1, 12))):
            self._skip_extra_channel()
        is_xyb = self._bits(1)
        if self._bits(1):  # all defaults
            return bits, ColourSpace()
        has_profile, model = self._bits(1), self._enum()
        if has_profile or model == _XYB:
            # libjxl gives linear sRGB if it cannot convert from XYB to the profile's space.
            return bits, ColourSpace(transfer=LINEAR) if is_xyb else ColourSpace()
        if self._enum() == _CUSTOM:  # the white point
            self._chromaticities(1)
        code = 1 if model == _GREY else self._enum()
        primaries = self._chromaticities(3) if code == _CUSTOM else PRIMARIES.get(code, BT709)
        if self._bits(1):
            return bits, ColourSpace(primaries, gamma=1e7 / self._bits(24))
        return bits, ColourSpace(primaries, self._enum())

    def _bits(self, count: int) -> int:
        self._rest, value = divmod(self._rest, 2**count)  # The lowest bits come first.
        return value

    def _number(self, *codings: tuple[int, int]) -> int:
        """Read a U32 field: two bits choose one of four (offset, number of bits) codings."""
        offset, count = codings[self._bits(2)]
        return offset + self._bits(count)

    def _enum(self) -> int:
        return self._number((0, 0), (1, 0), (2, 4), (18, 6))

    def _size(self) -> tuple[int, int]:
        is_small = self._bits(1)

        def side() -> int:
            if is_small:
                return 8 * (1 + self._bits(5))
            return self._number((1, 9), (1, 13), (1, 18), (1, 30))

        height, ratio = side(), self._bits(3)
        if not ratio:
            return side(), height
        numerator, denominator = _ASPECT_RATIOS[ratio - 1]
        return height * numerator // denominator, height

    def _bit_depth(self) -> int:
        if not self._bits(1):
            return self._number((8, 0), (10, 0), (12, 0), (1, 6))
        bits = self._number((32, 0), (16, 0), (24, 0), (1, 6))
        self._bits(4)  # a float's exponent bits
        return bits

    def _chromaticities(self, points: int) -> tuple[float, ...]:
        codings = (0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21)
        packed = [self._number(*codings) for _ in range(2 * points)]
        # An odd number stands for a negative one. The unit is a millionth.
        return tuple((-(n + 1) if n % 2 else n) / 2e6 for n in packed)

    def _skip_extra_fields(self) -> None:
        self._bits(3)  # the orientation, which libjxl applies
        if self._bits(1):  # an intrinsic size
            self._size()
        if self._bits(1):  # a preview's height, aspect ratio and width
            eighths = (16, 0), (32, 0), (1, 5), (33, 9)
            codings = eighths if self._bits(1) else ((1, 6), (65, 8), (321, 10), (1345, 12))
            self._number(*codings)
            if not self._bits(3):
                self._number(*codings)
        if self._bits(1):  # an animation's rate, loops and timecodes
            self._number((100, 0), (1000, 0), (1, 10), (1, 30))
            self._number((1, 0), (1001, 0), (1, 8), (1, 10))
            self._number((0, 0), (0, 3), (0, 16), (0, 32))
            self._bits(1)

    def _skip_extra_channel(self) -> None:
        if self._bits(1):  # all defaults
            return
        kind = self._enum()
        self._bit_depth()
        self._number((0, 0), (3, 0), (4, 0), (1, 3))  # subsampling
        self._bits(8 * self._number((0, 0), (0, 4), (16, 5), (48, 10)))  # its name
        self._bits({_ALPHA: 1, _SPOT_COLOUR: 64}.get(kind, 0))
        if kind == _COLOUR_FILTER:
            self._number((1, 0), (0, 2), (3, 4), (19, 8))
