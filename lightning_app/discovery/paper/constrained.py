"""The assignment step of constrained semi-supervised k-means (CSS-k-means, SCD paper §3.3.1)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_app.errors import InputError

# Above this many image-cluster pairs, the exact solver takes over 0.3 s in every iteration.
MAX_EXACT_PAIRS = 1_000_000
_COST_STEPS = 10**6  # The exact solver needs integers, so costs are rounded to this many levels.
_SAMPLES_PER_CLUSTER = 40  # images per cluster in the sample that Sinkhorn is run on
_REGULARISATION = 0.03  # Sinkhorn's entropic regularisation, as a share of the mean excess cost
_MAX_SCALED_COST = 50  # caps cost / regularisation, to keep Sinkhorn's kernel within float32


@dataclass(frozen=True)
class SizeBounds:
    """Assigns points to their nearest centres, subject to bounds on every cluster's size."""

    min_size: int = 0
    max_size: int | None = None

    def __call__(self, points: Tensor, centres: Tensor) -> Tensor:
        """Return the clusters [N] of points [N, D], given the centres [K, D]."""
        n, k = len(points), len(centres)
        max_size = n if self.max_size is None else min(self.max_size, n)
        if not k * self.min_size <= n <= k * max_size:
            raise InputError(
                f"{k} clusters of {self.min_size} to {max_size} images cannot hold {n} unlabelled "
                f"images: set min_size to at most {n // k}, and max_size to at least {-(-n // k)}."
            )
        cost = torch.cdist(points, centres).square()
        nearest = cost.argmin(1)
        sizes = nearest.bincount(minlength=k)
        if self.min_size <= sizes.min() and sizes.max() <= max_size:
            return nearest
        solve = min_cost_flow if n * k <= MAX_EXACT_PAIRS else sinkhorn
        return solve(cost, self.min_size, max_size)


def min_cost_flow(cost: Tensor, min_size: int, max_size: int) -> Tensor:
    """Solve size-constrained assignment exactly, as a minimum cost flow (Bradley et al. 2000).

    Each image supplies one unit. Each cluster consumes `min_size` and passes the rest to a sink.
    Returns the assignments [N] of the lowest total `cost` [N, K]. The bounds must be feasible.
    """
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    n, k = cost.shape
    excess = (cost - cost.amin(1, keepdim=True)).cpu().double().numpy()
    integer_cost = np.rint(excess * _COST_STEPS / (excess.max() or 1)).astype(np.int64)
    clusters, sink = np.arange(n, n + k), n + k
    graph = SimpleMinCostFlow()
    arcs = graph.add_arcs_with_capacity_and_unit_cost(
        np.arange(n).repeat(k), np.tile(clusters, n), np.ones(n * k, np.int64), integer_cost.ravel()
    )
    graph.add_arcs_with_capacity_and_unit_cost(
        clusters, np.full(k, sink), np.full(k, max_size - min_size), np.zeros(k, np.int64)
    )
    supplies = np.concatenate([np.ones(n, np.int64), np.full(k, -min_size), [k * min_size - n]])
    graph.set_nodes_supplies(np.arange(sink + 1), supplies)
    if (status := graph.solve()) != graph.OPTIMAL:  # Reading the flows would then crash.
        raise ValueError(f"The minimum cost flow has no solution: {status}")
    return torch.from_numpy(graph.flows(arcs).reshape(n, k).argmax(1)).to(cost.device)


def sinkhorn(cost: Tensor, min_size: int, max_size: int) -> Tensor:
    """Approximate `min_cost_flow` by entropic optimal transport. The size bounds hold exactly.

    Transport on a sample of the images gives each cluster a price (its dual variable). Every image
    then takes the cluster of the lowest cost plus price. Each cluster has two columns: `min_size`
    of required capacity, and some optional capacity. A dummy row fills the optional capacity that
    the images leave unused.
    """
    from ot.bregman import sinkhorn_knopp

    n, k = cost.shape
    rows = torch.randperm(n, generator=torch.Generator().manual_seed(0))[: _SAMPLES_PER_CLUSTER * k]
    min_cost, nearest = cost[rows].min(1)
    excess = cost[rows] - min_cost[:, None]
    epsilon = _REGULARISATION * float(excess.mean()) or 1
    # Optional capacity that no cluster could fill only slows the convergence.
    max_share = min(max_size / n, 2 * int(nearest.bincount().max()) / len(rows))
    capacity = cost.new_tensor([min_size / n] * k + [max_share - min_size / n] * k).clamp(min=1e-9)
    supply = cost.new_full((len(rows) + 1,), 1 / len(rows))
    supply[-1] = (capacity.sum() - 1).clamp(min=1e-9)
    dummy_row = cost.new_tensor([[_MAX_SCALED_COST] * k + [0] * k])
    costs = torch.cat([(excess / epsilon).clamp(max=_MAX_SCALED_COST).repeat(1, 2), dummy_row])
    _, log = sinkhorn_knopp(supply, capacity, costs, 1, numItermax=60, log=True, warn=False)
    prices = -epsilon * log["v"].view(2, k).sum(0).log()
    return _repair(cost, (cost + prices).argmin(1), min_size, max_size)


def _repair(cost: Tensor, assignments: Tensor, min_size: int, max_size: int) -> Tensor:
    """Move images at the lowest extra cost until every cluster is within the size bounds.

    A round may push another cluster out of bounds, but the total violation always falls.
    """
    while True:
        sizes = assignments.bincount(minlength=cost.shape[1])
        if (count := int(sizes.max()) - max_size) > 0:
            images = (assignments == sizes.argmax()).nonzero()[:, 0]
            targets = (sizes < max_size).nonzero()[:, 0]
        elif (count := min_size - int(sizes.min())) > 0:
            images = (sizes > min_size)[assignments].nonzero()[:, 0]
            targets = sizes.argmin()[None]
        else:
            return assignments
        target_cost, column = cost[images[:, None], targets].min(1)
        extra = target_cost - cost[images, assignments[images]]
        cheapest = extra.topk(min(count, len(images)), largest=False).indices
        assignments[images[cheapest]] = targets[column[cheapest]]
