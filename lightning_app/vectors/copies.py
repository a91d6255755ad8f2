"""Detection of exact copies, resized copies and bursts, which should count as one image.

The distance between two images is 1 minus their cosine similarity, averaged over both models. A
threshold on it is not enough: a small thumbnail is further from its original than two birds of one
species are from each other. So a copy must also be much nearer than the image's other neighbours.
`views` are the N images' embeddings from each model.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.vectors.kmeans import UNLABELLED, cluster_members, nearest
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows

_IDENTICAL_DISTANCE = 1e-5  # Images within this distance differ only by rounding.
# As shares of the collection's median distance:
_BURST_DISTANCE = 0.08  # Nearer images are always copies.
_MAX_COPY_DISTANCE = 0.3  # Further images are never copies.
# In between, a copy must be nearer than half the distance to the image's 4th neighbour.
_NEIGHBOUR_RANK = 4
_NEIGHBOUR_RATIO = 0.5
_SAMPLE_SIZE = 512  # for the median distance
_MAX_BLOCK_SIZE = 4096  # All pairs are compared within a block. A larger collection is split up.
_PROJECTION_WIDTH = 256  # of the random projection that a larger collection is compared in


def find_originals(views: Sequence[UnitRows], labels: Tensor) -> Tensor:
    """Return, for each image, the row [N] of the image that represents it and its copies.

    An image with no copy represents itself. By `labels` [N], a labelled image represents its
    unlabelled copies, and copies with different labels are not merged.
    """
    generator = torch.Generator().manual_seed(0)
    points = _points(views, generator)
    originals = torch.arange(len(labels), device=labels.device)
    median = median_distance(views)
    # A first pass merges identical images, which would be each other's only neighbours.
    for burst, max_distance in [(0, 0), (_BURST_DISTANCE * median, _MAX_COPY_DISTANCE * median)]:
        leaders = torch.arange(len(labels), device=labels.device)
        for block in _blocks(points, originals.unique(), generator):
            # Labelled images come first, so that they become the leaders.
            block = block[(labels[block] == UNLABELLED).argsort(stable=True)]
            unit = F.normalize(points[block].float())
            linked = _are_copies(1 - unit @ unit.T, max(burst, _IDENTICAL_DISTANCE), max_distance)
            if labels.max() != UNLABELLED:
                classes = labels[block]
                linked &= (classes[:, None] == classes) | (classes[:, None] == UNLABELLED)
            leaders[block] = block[_leader_clustering(linked)]
        originals = leaders[originals]
    return originals


def median_distance(views: Sequence[UnitRows]) -> float:
    """Estimate the median distance between any two images."""
    step = math.ceil(len(views[0]) / _SAMPLE_SIZE)
    sample = F.normalize(torch.cat([view[::step] for view in views], 1))
    return float((1 - sample @ sample.T).median())


def first_identical(views: Sequence[UnitRows]) -> np.ndarray:
    """Return, for each image, the first row [N] that has exactly its embeddings."""
    seen: dict[bytes, int] = {}
    chunks = zip(*(view.split() for view in views), strict=True)
    vectors = (vector for chunk in chunks for vector in torch.cat(chunk, 1).numpy())
    digests = (hashlib.sha256(vector).digest() for vector in vectors)
    return np.array([seen.setdefault(digest, row) for row, digest in enumerate(digests)], int)


def _points(views: Sequence[UnitRows], generator: torch.Generator) -> Tensor:
    """Join the models' embeddings into unit vectors [N, R], shorter ones in a large collection."""
    if len(views[0]) <= _MAX_BLOCK_SIZE:
        return F.normalize(torch.cat([view[:] for view in views], 1))
    width = sum(view.raw.shape[1] for view in views)
    projection = torch.randn(width, _PROJECTION_WIDTH, generator=generator)
    projection = projection.to(views[0].raw.device)
    chunks = zip(*(view.split() for view in views), strict=True)
    return torch.cat([F.normalize(torch.cat(chunk, 1) @ projection).half() for chunk in chunks])


def _blocks(points: Tensor, rows: Tensor, generator: torch.Generator) -> list[Tensor]:
    """Split `rows` into blocks of similar images, by their nearest random anchor."""
    if len(rows) <= _MAX_BLOCK_SIZE:
        return [rows]
    chosen = torch.randperm(len(rows), generator=generator)[: math.isqrt(len(rows))]
    anchors = points[rows[chosen]].float()
    groups = torch.cat([nearest(points[part].float(), anchors) for part in rows.split(CHUNK_ROWS)])
    grouped = (rows[members] for members in cluster_members(groups) if len(members))
    return [block for group in grouped for block in group.split(_MAX_BLOCK_SIZE)]


def _are_copies(distances: Tensor, burst: float, max_distance: float) -> Tensor:
    """Mark the pairs that are copies, as bool [B, B], given their distances [B, B].

    Pairs within `burst` are copies. Pairs within `max_distance` are copies if they are much nearer
    than both images' other neighbours.
    """
    if max_distance <= burst:
        return distances < burst
    neighbours = distances.topk(min(_NEIGHBOUR_RANK + 1, len(distances)), largest=False).values
    limits = (_NEIGHBOUR_RATIO * neighbours[:, -1]).clamp(burst, max_distance)
    return distances < torch.minimum(limits[:, None], limits)


def _leader_clustering(linked: Tensor) -> Tensor:
    """Return each row's leader [B], given which pairs are linked, as bool [B, B].

    A row joins the first earlier leader that it is linked to, or else becomes a leader. Links are
    not transitive, or all the frames of a slow camera pan would count as one image.
    """
    leaders = torch.arange(len(linked), device=linked.device)
    earlier = linked.tril(-1)
    waiting = earlier.any(1).nonzero()[:, 0]
    is_leader = torch.ones_like(leaders, dtype=torch.bool).index_fill(0, waiting, False)
    for row in waiting.tolist():
        found = (earlier[row] & is_leader).nonzero()
        if len(found):
            leaders[row] = found[0, 0]
        else:
            is_leader[row] = True
    return leaders
