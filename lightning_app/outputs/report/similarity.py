"""Binary codes from which the page finds an image's most similar images.

Each bit is the sign of a random projection, so the share of bits in which two codes differ
estimates the angle between their vectors (Charikar, 2002). Writing them takes linear time, whereas
listing every image's neighbours would take quadratic time.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from lightning_app.vectors.rows import UnitRows

_TOTAL_BITS = 256 * 100_000  # 4 MB in the page. Fewer images get longer, more exact codes.
_MIN_BITS, _MAX_BITS = 256, 4096
_CHUNK_ROWS = 2048
_MAX_ROWS_FOR_MEAN = 4096
# Subtracting all of the mean would make the images of a uniform collection look unrelated.
_CENTRING = 0.8


def embedding_codes(embeddings: UnitRows | Tensor, rows: np.ndarray) -> np.ndarray:
    """Return the uint32 codes [len(rows), words] of some rows of `embeddings` [N, D]."""
    unit = embeddings if isinstance(embeddings, UnitRows) else UnitRows(embeddings)
    mean = unit[rows[:: len(rows) // _MAX_ROWS_FOR_MEAN + 1]].mean(0)
    directions = mean.new_tensor(_directions(len(mean), len(rows)))
    chunks = (unit[rows[chunk]] - _CENTRING * mean for chunk in _chunks(len(rows)))
    return _pack_signs((chunk @ directions).cpu().numpy() for chunk in chunks)


def score_codes(scores: csr_array) -> np.ndarray:
    """Return the uint32 codes [N, words] of tag scores [N, T]. An untagged image's code is 0."""
    directions = _directions(*scores.shape[::-1])
    return _pack_signs(scores[chunk] @ directions for chunk in _chunks(scores.shape[0]))


def _directions(dimensions: int, num_images: int) -> np.ndarray:
    """Return a random direction for each bit [dimensions, bits], in whole 32-bit words."""
    bits = np.clip(_TOTAL_BITS // num_images, _MIN_BITS, _MAX_BITS) // 32 * 32
    return np.random.default_rng(0).standard_normal((dimensions, bits), np.float32)


def _chunks(length: int) -> Iterable[slice]:
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, length, _CHUNK_ROWS))


def _pack_signs(projections: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.packbits(part > 0, axis=1) for part in projections]).view(np.uint32)
