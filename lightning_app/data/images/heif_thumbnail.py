"""Checking that a HEIC file's thumbnail shows its picture, which an editor may have changed.

A few parts of the picture are decoded and compared with the same parts of the thumbnail. A change
that is confined to the other parts is not noticed.
"""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from lightning_app.data.images import heif

_PARTS = 4
# If a picture has no tiles: the share of its height to compare, and of its bytes to decode.
_TOP_SHARE, _TOP_BYTES_SHARE = 1 / 8, 1 / 6
_BLOCK_SIDE = 64  # The top is decoded in whole rows of such blocks.
# In grey levels: the contrast that some part needs, and the error allowed in a flat part.
_MIN_CONTRAST, _FLAT_ERROR = 6, 2.5
_ERROR_PER_CONTRAST = 0.15


def has_true_thumbnail(data: bytes, side: int) -> bool:
    """Return whether a file has a thumbnail of at least `side` that is known to match its picture.

    Pillow's `draft` checks that the two have the same shape, crop, rotation and mirroring.
    """
    with suppress(Exception):  # The whole picture is then decoded, which reports any damage.
        return _matches(heif.without_orientation(data), side)
    return False


def _matches(file: bytes, side: int) -> bool:
    """Compare a few parts of the picture, tiles or else pieces of its top, with the thumbnail."""
    thumbnail = _opened(file)
    (width, height), tiling = thumbnail.size, thumbnail.info.get("tiling")
    if not thumbnail.draft(None, (side, side)):  # This switches from the picture to its thumbnail.
        return False
    scale = np.tile(np.divide(thumbnail.size, (width, height)), 2)
    boxes = _whole_tiles(tiling) if tiling else _top_parts(width, height)
    expected = {part: _cells(thumbnail, box * scale) for part, box in boxes.items()}
    contrast = {part: cells[..., 0].std() for part, cells in expected.items()}
    # Flat parts would match too many pictures, so take the highest contrast in each band.
    bands = np.array_split(list(boxes), min(_PARTS, len(boxes)))
    parts = [max(band.tolist(), key=contrast.__getitem__) for band in bands]
    if max(contrast.values()) < _MIN_CONTRAST:
        return False
    if tiling:
        actual = [_cells(_opened(heif.tile(file, part))) for part in parts]
    else:
        top = _opened(heif.truncated(file, _TOP_BYTES_SHARE + _BLOCK_SIDE / height))
        actual = [_cells(top, boxes[part]) for part in parts]
    return all(map(_is_close, actual, (expected[part] for part in parts)))


def _is_close(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Compare each channel of two grids of cells. Scaling errs more where there is contrast."""
    allowed = _FLAT_ERROR + _ERROR_PER_CONTRAST * expected.std((0, 1))
    return bool((np.abs(actual - expected).mean((0, 1)) <= allowed).all())


def _whole_tiles(tiling: dict[str, int]) -> dict[int, np.ndarray]:
    """Return the box of each tile that the picture's edge does not cut, by its index."""
    width, height = tiling["tile_width"], tiling["tile_height"]
    places = np.ndindex(tiling["image_height"] // height, tiling["image_width"] // width)
    return {
        row * tiling["num_columns"] + column: _box(column, row, width, height)
        for row, column in places
    }


def _top_parts(width: int, height: int) -> dict[int, np.ndarray]:
    """Return a row of boxes along the top, which can be decoded without the rest of the data."""
    return {part: _box(part, 0, width / _PARTS, height * _TOP_SHARE) for part in range(_PARTS)}


def _box(column: int, row: int, width: float, height: float) -> np.ndarray:
    """Return the left, top, right and bottom of a rectangle in a grid of equal ones."""
    return np.array([column * width, row * height, (column + 1) * width, (row + 1) * height])


def _opened(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file), formats=["HEIF"])


def _cells(image: Image.Image, box: np.ndarray | None = None) -> np.ndarray:
    """Return the mean Y, Cb and Cr [6, 6, 3] of a grid over a box. Its edges may cut pixels."""
    edges = None if box is None else tuple(np.minimum(box, image.size * 2).tolist())
    small = image.resize((48, 48), Image.Resampling.BILINEAR, edges, reducing_gap=1)
    return np.asarray(small.convert("YCbCr").reduce(8), float)
