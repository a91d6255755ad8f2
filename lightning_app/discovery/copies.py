"""Exact copies, resized copies and bursts, which should count as one image.

A distance is 1 less the mean of two images' cosines under the two models. It alone cannot tell a
copy: a small thumbnail is further from its original than two birds of one species are from each
other. So a copy must also be much nearer than the image's other neighbours.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED, nearest
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.rows import PART

_IDENTICAL = 1e-5  # Images this near differ only by rounding.
_BURST, _FURTHEST = 0.08, 0.3  # as shares of the median distance in the collection
_NEIGHBOUR, _NEARER = 4, 0.5  # Between those, a copy is this much nearer than the 4th neighbour.
_BLOCK = 4096  # Every pair is compared in a collection this large, or a block of a larger one.
_SKETCH = 256  # dimensions that a larger collection is compared in


def find_originals(problem: Problem) -> Tensor:
    """[N]: for each image, the row of the one that stands for it and its copies.

    A labelled image stands for its unlabelled copies, and copies with different labels stay apart.
    """
    generator = torch.Generator().manual_seed(0)
    points, labels = _points(problem, generator), problem.labels
    originals = torch.arange(len(labels), device=labels.device)
    sample = points[:: -(-len(points) // 512)].float()
    typical = float((1 - sample @ sample.T).median())
    # Identical images go first, so that they are not each other's only neighbours afterwards.
    for burst, furthest in [(0, 0), (_BURST * typical, _FURTHEST * typical)]:
        leaders = torch.arange(len(labels), device=labels.device)
        for block in _blocks(points, originals.unique(), generator):
            block = block[(labels[block] == UNLABELLED).argsort(stable=True)]
            own = F.normalize(points[block].float())
            linked = _are_copies(1 - own @ own.T, max(burst, _IDENTICAL), furthest)
            if problem.known:
                given = labels[block]
                linked &= (given[:, None] == given) | (given[:, None] == UNLABELLED)
            leaders[block] = block[_leaders(linked)]
        originals = leaders[originals]
    return originals


def _points(problem: Problem, generator: torch.Generator) -> Tensor:
    """[N, R]: both models' embeddings as one unit vector. A large collection's are shortened."""
    views = zip(problem.embeddings.split(), problem.features.split(), strict=True)
    parts = (torch.cat(pair, 1) for pair in views)
    if len(problem.labels) <= _BLOCK:
        return F.normalize(torch.cat(list(parts)))
    width = problem.embeddings.mean.numel() + problem.features.mean.numel()
    projection = torch.randn(width, _SKETCH, generator=generator).to(problem.embeddings.mean)
    return torch.cat([F.normalize(part @ projection).half() for part in parts])


def _blocks(points: Tensor, rows: Tensor, generator: torch.Generator) -> list[Tensor]:
    """`rows` in groups of similar images: those nearest to each of some random ones."""
    if len(rows) <= _BLOCK:
        return [rows]
    chosen = torch.randperm(len(rows), generator=generator)[: math.isqrt(len(rows))]
    anchors = points[rows[chosen]].float()
    groups = torch.cat([nearest(points[part].float(), anchors) for part in rows.split(PART)])
    grouped = rows[groups.argsort(stable=True)].split(groups.unique(return_counts=True)[1].tolist())
    return [block for group in grouped for block in group.split(_BLOCK)]


def _are_copies(distances: Tensor, burst: float, furthest: float) -> Tensor:
    """[B, B] → which pairs are copies: those within `burst`, and some within `furthest`."""
    if furthest <= burst:
        return distances < burst
    neighbours = distances.topk(min(_NEIGHBOUR + 1, len(distances)), largest=False).values
    limits = (_NEARER * neighbours[:, -1]).clamp(burst, furthest)
    return distances < torch.minimum(limits[:, None], limits)


def _leaders(linked: Tensor) -> Tensor:
    """[B]: each row's first linked leader. Links do not chain, or a slow pan would be one image."""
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
