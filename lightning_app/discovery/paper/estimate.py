"""Estimation of the number of categories from labelled images, as in GCD (SCD appendix A)."""

from functools import cache

from scipy.optimize import linear_sum_assignment, minimize_scalar
from torch import Tensor

from lightning_app.vectors.kmeans import UNLABELLED, kmeans

_MAX_CLUSTERS_PER_CLASS = 5  # The search stops at this many per labelled class.


def estimate_k(points: Tensor, labels: Tensor, seed: int) -> int:
    """Find the K at which k-means has the best clustering accuracy (ACC) on the labelled points.

    All the `points` [N, D] are clustered, without their `labels` [N].
    """
    labelled, known = labels != UNLABELLED, int(labels.max()) + 1
    max_k = min(known * _MAX_CLUSTERS_PER_CLASS, known + int((~labelled).sum()))

    @cache
    def errors(k: int) -> int:
        clusters = kmeans(points, k, seed, restarts=3).assignments
        table = (clusters * known + labels)[labelled].bincount(minlength=k * known).view(k, known)
        return int(labelled.sum() - table[linear_sum_assignment(table.cpu(), maximize=True)].sum())

    # ACC is constant over the K at which no labelled class is split. The small slope breaks that
    # tie in favour of the larger K, which leaves room for the classes that have no labels.
    best = minimize_scalar(
        lambda k: errors(round(k)) - k / (max_k + 1), bounds=(known, max_k), options={"xatol": 0.5}
    )
    return round(best.x)
