"""How typical each image is of its category, and which images are outliers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.data.images import UnreadableImageError
from lightning_app.data.images.contents import BLANK_SIDE, is_blank
from lightning_app.data.sources import Source
from lightning_app.data.thumbnails import uniform_images
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.refine import cosine_to_own_cluster
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import UNLABELLED, cluster_members, cluster_sums
from lightning_app.vectors.rows import CHUNK_ROWS, UnitRows

# An image is an outlier if its similarity to its category is below this share of the median.
OUTLIER_RATIO = 0.5
_BLANK_TYPICALITY = -1


def typicality_and_outliers(
    problem: Problem, clusters: Tensor, keys: Sequence[str], source: Source | None
) -> tuple[Tensor, Tensor]:
    """Return each image's cosine [N] to the rest of its cluster, and the outliers, bool [N].

    Blank frames do not count. They are looked for by their `keys`, if there is a `source`. Copies
    count once, except in a category that has nothing but copies, such as a few bursts. A labelled
    image is never an outlier.
    """
    rows, groups = _distinct(problem.views, clusters)
    clusters = clusters[rows]
    views = [view.subset(rows) for view in problem.views]
    typicality = _typicality(views, clusters)
    blank = torch.zeros_like(rows, dtype=torch.bool)
    if source is not None:
        blank[_blanks([keys[row] for row in rows.tolist()], clusters, typicality, source)] = True
    if blank.all():
        blank[:] = False
    elif blank.any():
        real = (~blank).nonzero()[:, 0]
        typicality[real] = _typicality([view.subset(real) for view in views], clusters[real])
        typicality[blank] = _BLANK_TYPICALITY
    outliers = (blank | (typicality < _threshold(typicality[~blank])))[groups]
    has_single_images = clusters.bincount((groups.bincount() == 1).float()) > 0
    if (is_all_copies := (~has_single_images[clusters] & ~blank)[groups]).any():
        with_copies = _typicality(problem.views, clusters[groups])
        outliers = (with_copies < _threshold(with_copies)).where(is_all_copies, outliers)
    return typicality[groups], outliers & problem.unlabelled


def counted_rows(
    views: Sequence[UnitRows], clusters: Tensor, typicality: np.ndarray | None
) -> Tensor:
    """Return the rows that define the categories: no copies, and blank frames only on their own."""
    rows, _ = _distinct(views, clusters)
    if typicality is None:
        return rows
    is_real = torch.from_numpy(typicality > _BLANK_TYPICALITY).to(rows.device)
    has_real = clusters.bincount(is_real.float()) > 0
    return rows[is_real[rows] | ~has_real[clusters[rows]]]


def _threshold(typicality: Tensor) -> float:
    """Return the typicality below which an image is an outlier.

    A negative median means that the categories' images are unrelated, so none of them stands out.
    """
    median = float(typicality.median())
    return OUTLIER_RATIO * median if median >= 0 else -torch.inf


def _distinct(views: Sequence[UnitRows], clusters: Tensor) -> tuple[Tensor, Tensor]:
    """Return one row [M] for each group of copies in each cluster, and each image's group [N]."""
    originals = find_originals(views, torch.full_like(clusters, UNLABELLED))
    pairs = (originals * (clusters.max() + 1) + clusters).cpu().numpy()
    _, rows, groups = np.unique(pairs, return_index=True, return_inverse=True)
    return torch.from_numpy(rows).to(clusters), torch.from_numpy(groups).to(clusters)


def _blanks(keys: list[str], clusters: Tensor, typicality: Tensor, source: Source) -> list[int]:
    """Return the rows of blank frames.

    They are either the most or the least typical images of their category. So each category is read
    from both ends, for as long as that finds more.
    """
    order = typicality.argsort(stable=True)
    members = [order[own] for own in cluster_members(clusters[order])]
    queues = [rows for part in members for rows in (part.tolist(), part.flip(0).tolist())]
    found: set[int] = set()
    depth = 1
    while queues:
        wanted = {keys[row]: row for rows in queues for row in rows[depth // 2 : depth]}
        new = set()
        for sample in source.fetch(uniform_images(source, wanted)):
            with suppress(UnreadableImageError):  # It has changed since it was embedded.
                if is_blank(sample, sample.decode(BLANK_SIDE)):
                    new.add(wanted[sample.key])
        queues = [rows for rows in queues if new.intersection(rows[depth // 2 : depth])]
        found, depth = found | new, 2 * depth
    return sorted(found)


def _typicality(views: Sequence[UnitRows], clusters: Tensor) -> Tensor:
    """Return each image's cosine [N] to the rest of its category, averaged over the models."""
    return torch.stack([_similarity_to_own(view, clusters) for view in views]).mean(0)


def _similarity_to_own(embeddings: UnitRows, clusters: Tensor) -> Tensor:
    """Return each image's cosine [N] to the rest of its cluster, in centred embeddings."""
    # The mean of an only cluster is all that its images share, so it is not subtracted.
    mean = embeddings.mean if len(clusters.unique()) > 1 else 0

    def chunks() -> Iterator[tuple[Tensor, Tensor]]:
        centred = (F.normalize(chunk - mean) for chunk in embeddings.split())
        return zip(centred, clusters.split(CHUNK_ROWS), strict=True)

    k = int(clusters.max()) + 1
    sums = reduce(torch.add, (cluster_sums(*chunk, k) for chunk in chunks()))
    return torch.cat([cosine_to_own_cluster(*chunk, sums) for chunk in chunks()])
