"""A 2-D map of embeddings: neighbours attract and random others repel, much as in UMAP.

Places are complex numbers. The layout is chaotic, so it starts from nothing but the seed and an
exact graph of neighbours: the same embeddings give the same map with any number of threads.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

MOST_MAPPED = 6000  # Finding their neighbours takes quadratic time.
_NEIGHBOURS, _STRANGERS = 8, 6  # that pull and push each point in a step, at most
_ALIKE = 4
_STEPS = 150
_KINSHIP = 0.4  # the weight of an image's category in its vector, where its own has 1
_ROOM, _NUDGES = 0.4, 30  # A dot's room is a share of what an even spread would give it.
_LEVELS = 2048  # Dot products of unit vectors, scaled by this and rounded, are exact in float32.


class Map(NamedTuple):
    places: np.ndarray  # [N, 2], in [0, 1]
    alike: np.ndarray  # [K, S], each category's nearest others, the nearest first


def draw_map(embeddings: np.ndarray, homes: np.ndarray) -> Map:
    """`embeddings` [N, D] are sorted by `homes` [N], which holds each of 0 … K − 1."""
    random = np.random.default_rng(0)
    points = _unit(embeddings - embeddings.mean(0))
    centres = _unit(np.add.reduceat(points, np.flatnonzero(np.diff(homes, prepend=-1))))
    alike = _nearest(centres, _ALIKE)
    # The categories are laid out first, so that like ones end up near each other.
    middles = _arrange(_noise(random, len(centres)), alike, random)
    starts = 2 * middles[homes] + 0.3 * _noise(random, len(points))
    # More neighbours than a category has images would tie it to the next.
    count = min(_NEIGHBOURS, max(len(points) // len(centres) - 1, 4))
    places = _arrange(starts, _nearest(_unit(points + _KINSHIP * centres[homes]), count), random)
    return Map(_in_square(_loosen(_in_square(np.stack([places.real, places.imag], 1)))), alike)


def _arrange(places: np.ndarray, neighbours: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Move `places` [N] towards their `neighbours` [N, S], in ever smaller steps."""
    for rate in np.linspace(1, 0, _STEPS, endpoint=False).tolist():
        near = places[neighbours.T] - places
        far = places[random.integers(len(places), size=(_STRANGERS, len(places)))] - places
        near_squared, far_squared = (gap.real**2 + gap.imag**2 for gap in (near, far))
        pull = near * (0.25 / (1 + near_squared))
        push = far * (1 / ((0.05 + far_squared) * (1 + far_squared)))
        places = places + rate * (pull.sum(0) - push.sum(0))
    return places


def _loosen(pairs: np.ndarray) -> np.ndarray:
    """Nudge apart the dots [N, 2] that overlap, so that each can be seen and pointed at."""
    # The room grows slowly, or the dots of one crowd would leap over those of the next.
    for room in np.linspace(0, min(_ROOM / len(pairs) ** 0.5, 0.02), _NUDGES):
        distances, others = KDTree(pairs).query(pairs, range(1, min(len(pairs), 7) + 1))
        overlaps = (room / distances.clip(min=1e-9) - 1).clip(min=0)
        pairs = pairs + 0.4 * np.einsum("ns,nsd->nd", overlaps, pairs[:, None] - pairs[others])
    return pairs


def _in_square(pairs: np.ndarray) -> np.ndarray:
    return (pairs - pairs.min(0)) / np.ptp(pairs, axis=0).clip(min=1e-6)


def _nearest(points: np.ndarray, count: int) -> np.ndarray:
    """[N, S]: each unit vector's nearest others."""
    whole = torch.from_numpy((points * _LEVELS).round())
    found = []
    for rows in torch.arange(len(whole)).split(1024):
        likeness = (whole[rows] @ whole.T).scatter_(1, rows[:, None], -torch.inf)
        found.append(likeness.topk(min(count, len(whole) - 1)).indices)
    return torch.cat(found).numpy()


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


def _noise(random: np.random.Generator, count: int) -> np.ndarray:
    return random.standard_normal(2 * count, np.float32).view(np.complex64)
