"""Each image's nearest neighbours: exact in a small collection, and by HNSW in a large one.

The distance between two images is 1 minus their cosine similarity, averaged over the models. The
index is USearch's. Faiss bundles an OpenMP library that crashes beside torch's on macOS.
One graph of a million images is slow and misses many neighbours, so each k-means cell has its own.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.hardware import usable_cores
from lightning_app.vectors.kmeans import kmeans, nearest
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, dot_products, in_chunks, shuffled_rows

_MAX_EXACT_ROWS = 10_000
_BLOCK_ROWS = 1024  # rows compared at a time
_CODE_BYTES = 128  # the length of the random projection that the index holds
_CODE_DEVIATION = 32  # of a code's bytes, so that int8 holds four standard deviations
_CELL_ROWS, _SAMPLE_ROWS = 10_000, 500  # per cell: its mean size, and k-means' sample
_BORDER = 1.1  # A code is also indexed in a second cell whose centre is at most this much farther.
_GRAPH: dict[str, Any] = {"connectivity": 16, "expansion_add": 48, "expansion_search": 32}


def best_matches(queries: Tensor | UnitRows, keys: Tensor, m: int) -> Tensor:
    """Return the indices [Q, m] of the `m` keys with the highest dot product with each query.

    `queries` are [Q, D] and `keys` are [V, D]. The whole Q × V matrix is never held in memory.
    """
    chunks = tqdm(in_chunks(queries, keys), "Matching", delay=5, leave=False)
    m = min(m, len(keys))
    return torch.cat([dot_products(chunk, keys).topk(m).indices for chunk in chunks])


def nearest_neighbours(views: Sequence[UnitRows], k: int) -> tuple[Tensor, Tensor]:
    """Return the rows [N, k] and exact distances [N, k] of each image's neighbours, nearest first.

    `views` are the N images' embeddings from each model, on the CPU. `k` must be less than N.
    """
    if len(views[0]) <= _MAX_EXACT_ROWS:
        points = torch.cat([view[:] for view in views], 1)
        found = best_matches(points, points, k + 1)
    else:
        found = _search_cells(_codes(views), k + 1)
    rows = torch.arange(len(found))
    distances = distances_between(views, rows, found)
    distances, order = distances.masked_fill(found == rows[:, None], torch.inf).sort(stable=True)
    return found.gather(1, order[:, :k]), distances[:, :k]


def distances_between(views: Sequence[UnitRows], rows: Tensor, others: Tensor) -> Tensor:
    """Return the distances [P, k] from each of `rows` [P] to its own `others` [P, k]."""
    distances = torch.ones(others.shape)
    size = max(_BLOCK_ROWS // others.shape[1], 1)
    for start in range(0, len(rows), size):
        block = slice(start, start + size)
        for view in views:
            targets = view[others[block].flatten()].unflatten(0, others[block].shape)
            distances[block] -= (targets @ view[rows[block]][..., None])[..., 0] / len(views)
    return distances.clamp(min=0)


def exact_distances(views: Sequence[UnitRows], rows: np.ndarray, k: int) -> Tensor:
    """Return the distances [Q, k] from `rows` [Q] to their nearest others, by a full search."""
    queries = torch.cat([view[rows] for view in views], 1) / len(views)
    best = torch.full((len(rows), k + 1), -torch.inf)  # The nearest is the image itself.
    blocks = torch.arange(len(views[0])).split(_BLOCK_ROWS)
    for block in tqdm(blocks, "Confirming neighbours", delay=5, leave=False):
        points = torch.cat([view[block] for view in views], 1)
        for part, kept in zip(queries.split(_BLOCK_ROWS), best.split(_BLOCK_ROWS), strict=True):
            kept[:] = torch.cat([kept, part @ points.T], 1).topk(k + 1).values
    return 1 - best[:, 1:]


def _codes(views: Sequence[UnitRows]) -> Tensor:
    """Shorten the embeddings to int8 [N, `_CODE_BYTES`], which roughly keep their distances."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.zeros(len(views[0]), _CODE_BYTES)
    for view in views:
        projection = torch.randn(view.raw.shape[1], _CODE_BYTES, generator=generator)
        for block, units in zip(codes.split(_BLOCK_ROWS), view.split(_BLOCK_ROWS), strict=True):
            block.addmm_(units, projection)
    codes -= codes.mean(0)
    codes *= _CODE_DEVIATION / codes.std().clamp(min=1e-6)
    return codes.round_().clamp_(-127, 127).to(torch.int8)


def _search_cells(codes: Tensor, k: int) -> Tensor:
    """Return each code's approximate nearest neighbours [N, k]. They usually include itself."""
    from usearch.index import Index

    first, second = _cells(codes, k)
    found = torch.empty(len(codes), k, dtype=torch.int64)
    for cell in tqdm(first.unique(), "Finding neighbours", delay=5, leave=False):
        members = ((first == cell) | (second == cell)).nonzero()[:, 0]
        index = Index(ndim=codes.shape[1], metric="l2sq", dtype="i8", **_GRAPH)
        index.add(members.numpy(), codes[members].numpy(), threads=1)  # More threads vary it.
        rows = members[first[members] == cell]
        matches = index.search(codes[rows].numpy(), k, threads=usable_cores())
        keys = torch.from_numpy(matches.keys.astype("int64"))
        # Where the graph gave fewer than k matches, the unused places hold no valid key.
        found[rows] = keys.where(torch.from_numpy(matches.distances).isfinite(), rows[:, None])
    return found


def _cells(codes: Tensor, min_size: int) -> tuple[Tensor, Tensor]:
    """Partition the codes by k-means, into cells of at least `min_size`.

    Returns each code's first cell [N] and second cell [N], which differ only near a cell's border.
    """
    count = math.ceil(len(codes) / _CELL_ROWS)
    sample = codes[shuffled_rows(len(codes))[: count * _SAMPLE_ROWS]].float()
    centres = kmeans(sample, count, seed=0, restarts=1).centres
    centres = centres[nearest(sample, centres).bincount(minlength=count) > min_size]
    if len(centres) < 2:
        return (torch.zeros(len(codes), dtype=torch.int64),) * 2
    parts = []
    for chunk in codes.split(CHUNK_ROWS):
        distances, cells = torch.cdist(chunk.float(), centres).topk(2, largest=False)
        is_near = distances[:, 1] < _BORDER * distances[:, 0]
        parts.append(cells.where(is_near[:, None], cells[:, :1]))
    first, second = torch.cat(parts).T
    return first, second
