"""Embedding a collection's nearest-neighbour graph, so that a linear model propagates labels.

Label propagation is linear in the labels. Propagating the features instead, once, leaves only a
small ridge regression to fit after each of the user's answers.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from torch import Tensor

from lightning_app.vectors.neighbours import nearest_neighbours
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows, shuffled_rows
from lightning_app.vectors.whitening import Whitening

# benchmarks/quality/review.py measures these.
_MODEL_WEIGHTS = 1.5, 1.0  # of the vision-language and the self-supervised model
_PRINCIPAL_AXES = 128
_WHITENING, _WHITENING_NEIGHBOURS = 1.0, 8
_NEIGHBOURS, _EDGE_TEMPERATURE = 10, 0.2
_DAMPING, _STEPS = 0.7, 10  # A point takes this share from its neighbours, in each step.
_KERNEL_SHARPNESS = 2.0
_DIMENSIONS = 256
_SAMPLE_SIZE = 2000  # images that the projections are fitted to


def embed_graph(embeddings: Tensor, features: Tensor) -> Tensor:
    """Return float16 unit vectors [N, R], from two models' embeddings [N, D] and [N, F]."""
    sample = shuffled_rows(len(embeddings))[:_SAMPLE_SIZE]
    points = _principal_components([UnitRows(embeddings), UnitRows(features)], sample)
    if len(points) > _NEIGHBOURS:
        points = _propagated(_whitened(points, sample))
    return _kernel_features(points, sample)


def _principal_components(views: Sequence[UnitRows], sample: Tensor) -> Tensor:
    def joint(rows: Tensor) -> Tensor:
        parts = zip(_MODEL_WEIGHTS, views, strict=True)
        return torch.cat([weight * F.normalize(it[rows] - it.mean) for weight, it in parts], 1)

    axes = torch.linalg.svd(joint(sample), full_matrices=False).Vh[:_PRINCIPAL_AXES]
    chunks = torch.arange(len(views[0])).split(CHUNK_ROWS)
    return torch.cat([F.normalize(joint(rows) @ axes.T) for rows in chunks])


def _whitened(points: Tensor, sample: Tensor) -> Tensor:
    """Shrink the directions in which neighbours differ, which are mostly pose and background."""
    sampled = points[sample]
    neighbours = nearest_neighbours([UnitRows(sampled)], _WHITENING_NEIGHBOURS)[0]
    differences = (sampled[:, None] - sampled[neighbours]).flatten(0, 1)
    return Whitening.fit(points.mean(0), differences, _WHITENING).whiten(points)


def _propagated(points: Tensor) -> Tensor:
    """Smooth the points by a random walk with restarts on the symmetric neighbour graph."""
    neighbours, distances = nearest_neighbours([UnitRows(points)], _NEIGHBOURS)
    weights = ((distances[:, :1] - distances) / _EDGE_TEMPERATURE).exp().flatten()
    rows = torch.arange(len(points)).repeat_interleave(_NEIGHBOURS)
    edges = coo_array((weights, (rows, neighbours.flatten())), (len(points),) * 2)
    edges = (edges + edges.T).tocsr()
    degrees, smoothed = edges.sum(1)[:, None], points.numpy()
    for _ in range(_STEPS):
        smoothed = _DAMPING * (edges @ smoothed) / degrees + (1 - _DAMPING) * points.numpy()
    return F.normalize(torch.from_numpy(smoothed))


def _kernel_features(points: Tensor, sample: Tensor) -> Tensor:
    """Return features for a centred Gaussian kernel, by Nyström's method."""
    landmarks = points[sample]

    def kernel(chunk: Tensor) -> Tensor:
        return (_KERNEL_SHARPNESS * (chunk @ landmarks.T - 1)).exp()

    gram = kernel(landmarks)
    eigenvalues, eigenvectors = (it[..., -_DIMENSIONS:] for it in torch.linalg.eigh(gram))
    projection = eigenvectors * eigenvalues.clamp(min=1e-3).rsqrt()
    # Divide by n + 1, or centring a single image would give a zero vector.
    mean = (gram @ projection).sum(0) / (len(sample) + 1)
    chunks = (kernel(chunk) @ projection - mean for chunk in points.split(CHUNK_ROWS))
    return torch.cat([F.normalize(chunk).half() for chunk in chunks])
