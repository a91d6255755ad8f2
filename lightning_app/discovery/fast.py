"""Fast discovery, which runs the vision-language model on only a few typical images.

The images are split into many small groups by their self-supervised features, and each group's most
typical image is embedded. Kernel ridge regression from the features then estimates the other
images' embeddings. Those estimates are too smooth, so that unlike images would seem to agree on a
name. Each is therefore blended with the embedding of the nearest typical image.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.data.base import SelectedImages
from lightning_app.data.sources import Source
from lightning_app.discovery.hierarchy import Hierarchy
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.refine import move_to_nearest
from lightning_app.discovery.space import Space, choose_sample, smooth
from lightning_app.discovery.tuning import Tuning
from lightning_app.embedding import stage
from lightning_app.embedding.image import ImageEncoder
from lightning_app.errors import InputError
from lightning_app.strings import Strings
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import UNLABELLED, cluster_members, cluster_sums, nearest
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows

FEATURES_ONLY = Tuning(vision_language=False, text=0)
_EMBEDDED_SHARE = 0.15  # of the images that the hierarchy is built on
_MIN_EMBEDDED = 64
_MIN_PER_CATEGORY = 2  # on average, if their number is given
_RIDGE = 0.1
_NEAREST_WEIGHT = 0.75  # of the nearest typical image's embedding, in the blend


def estimate_embeddings(
    problem: Problem, embed: Callable[[list[int]], Tensor], options: Options
) -> UnitRows:
    """Embed a few typical images, and estimate the embeddings [N, D] of all.

    `problem.embeddings` are only its features again. `embed` returns the vision-language embeddings
    [M, D] of the images in M sorted rows.
    """
    counted = find_originals(problem.views, problem.labels).unique()
    sample = counted[choose_sample(problem.subset(counted), options.k or 0, options.seed)]
    space = Space.fit(problem.views, sample, FEATURES_ONLY)
    points = space(*problem.views)
    count = round(_EMBEDDED_SHARE * len(sample))
    count = min(max(count, _MIN_EMBEDDED, _MIN_PER_CATEGORY * (options.k or 0)), len(sample))
    rows = sample[typical_rows(points[sample], problem.labels[sample], count)]
    embedded = UnitRows(embed(rows.tolist()).to(points.device))[:]
    estimates = UnitRows(regress(points, rows, embedded))
    pairs = zip(estimates.split(), nearest(points, points[rows]).split(CHUNK_ROWS), strict=True)
    blended = [part.lerp(embedded[own], _NEAREST_WEIGHT).half() for part, own in pairs]
    return UnitRows(torch.cat(blended))


def embed_chosen(source: Source, encoder: ImageEncoder, keys: Strings, rows: list[int]) -> Tensor:
    """Return the embeddings [len(rows), D] of some of the `keys`, which were readable earlier."""
    chosen, found = list(keys[rows]), {}
    batches = stage.embed(SelectedImages(source, chosen), {"only": encoder})
    for batch in batches.with_progress("Embedding typical images"):
        for sample, embedding in zip(batch.samples, batch.embeddings["only"], strict=True):
            found[sample.key] = embedding
    if missing := [key for key in chosen if key not in found]:
        raise InputError(f"{missing[0]} changed or disappeared during the run: run it again.")
    return torch.stack([found[key] for key in chosen])


def typical_rows(points: Tensor, labels: Tensor, count: int) -> Tensor:
    """Split unit vectors [N, R] into `count` ≤ N clusters. Return their most typical rows, sorted.

    A class in `labels` [N] that has none of these rows adds its own most typical one.
    """
    no_labels = torch.full_like(labels, UNLABELLED)
    groups = Hierarchy(smooth(points, FEATURES_ONLY), no_labels).cut(count)
    rows = _medoids(points, move_to_nearest(points, groups, no_labels)[0])
    missing = ((labels != UNLABELLED) & ~torch.isin(labels, labels[rows])).nonzero()[:, 0]
    if len(missing):
        classes = labels[missing].unique(return_inverse=True)[1]
        rows = torch.cat([rows, missing[_medoids(points[missing], classes)]])
    return rows.sort().values


def regress(points: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
    """Extend the `targets` [M, D] of some `rows` [M] to all the unit vectors `points` [N, R].

    Returns float16 [N, D]: the targets in their own rows, and kernel ridge regression elsewhere.
    """
    landmarks, mean = points[rows], targets.mean(0)

    def kernel(queries: Tensor) -> Tensor:
        return (queries @ landmarks.T - 1).exp()

    ridge = _RIDGE * torch.eye(len(rows), device=points.device)
    weights = torch.linalg.solve(kernel(landmarks) + ridge, targets - mean)
    parts = [torch.addmm(mean, kernel(part), weights).half() for part in points.split(CHUNK_ROWS)]
    return torch.cat(parts).index_copy_(0, rows, targets.half())


def _medoids(points: Tensor, clusters: Tensor) -> Tensor:
    """Return the row [K] of the point nearest to each cluster's centre. None may be empty."""
    centres = F.normalize(cluster_sums(points, clusters))
    cosines = (points * centres[clusters]).sum(1)
    return torch.stack([rows[cosines[rows].argmax()] for rows in cluster_members(clusters)])
