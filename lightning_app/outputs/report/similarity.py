"""Binary codes from which the page finds an image's most similar images.

Each bit is the sign of a random projection, so the share of bits in which two codes differ
estimates the angle between their vectors (Charikar, 2002). Writing them takes linear time, whereas
listing every image's neighbours would take quadratic time.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from lightning_app.vectors.rows import UnitRows

_TOTAL_BITS = 256 * 100_000  # 4 MB in the page. Fewer images get longer, more exact codes.
_MIN_BITS, _MAX_BITS = 256, 4096
_CHUNK_ROWS = 2048
_MAX_ROWS_FOR_MEAN = 4096
# Subtracting all of the mean would make the images of a uniform collection look unrelated.
_CENTRING = 0.8


def embedding_codes(unit: UnitRows, rows: np.ndarray) -> np.ndarray:
    """Return the uint32 codes [len(rows), words] of some rows of embeddings [N, D]."""
    mean = unit[rows[:: len(rows) // _MAX_ROWS_FOR_MEAN + 1]].mean(0)
    centre = _CENTRING * mean
    return _codes(lambda part: (unit[rows[part]] - centre).cpu().numpy(), len(rows), len(mean))


def score_codes(scores: csr_array) -> np.ndarray:
    """Return the uint32 codes [N, words] of tag scores [N, T]. An untagged image's code is 0."""
    return _codes(scores.__getitem__, *scores.shape)


def _codes(vectors: Callable[[slice], np.ndarray], count: int, dimensions: int) -> np.ndarray:
    """Return codes in whole 32-bit words for `count` vectors, which are read a slice at a time."""
    bits = np.clip(_TOTAL_BITS // count, _MIN_BITS, _MAX_BITS) // 32 * 32
    directions = np.random.default_rng(0).standard_normal((dimensions, bits), np.float32)
    chunks = (vectors(slice(start, start + _CHUNK_ROWS)) for start in range(0, count, _CHUNK_ROWS))
    signs = [np.packbits(chunk @ directions > 0, axis=1) for chunk in chunks]
    return np.concatenate(signs).view(np.uint32)
