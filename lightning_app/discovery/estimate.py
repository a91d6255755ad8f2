"""Estimating K from the labelled images, as in GCD (the paper's appendix A)."""

from functools import cache

from scipy.optimize import linear_sum_assignment, minimize_scalar
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED, kmeans

_MOST_PER_KNOWN = 5  # The search ends at this many clusters for each labelled class.


def estimate_k(points: Tensor, labels: Tensor, seed: int) -> int:
    """The K at which plain k-means on all points [N, D] has the best ACC on the labelled ones."""
    labelled, known = labels != UNLABELLED, int(labels.max()) + 1
    most = min(known * _MOST_PER_KNOWN, known + int((~labelled).sum()))

    @cache
    def misses(k: int) -> int:
        clusters = kmeans(points, k, seed, restarts=3).assignments
        table = (clusters * known + labels)[labelled].bincount(minlength=k * known).view(k, known)
        return int(labelled.sum() - table[linear_sum_assignment(table.cpu(), maximize=True)].sum())

    # ACC is flat while the labelled classes stay whole. The small slope prefers the larger K
    # there, which leaves room for the classes that have no labels.
    best = minimize_scalar(
        lambda k: misses(round(k)) - k / (most + 1), bounds=(known, most), options={"xatol": 0.5}
    )
    return round(best.x)
