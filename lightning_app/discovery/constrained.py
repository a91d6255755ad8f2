"""The assignment step of constrained semi-supervised k-means (CSS-k-means, §3.3.1)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_app.errors import InputError

# Above this many image-cluster pairs, the exact flow takes over a second in every iteration.
EXACT_LIMIT = 500_000
_COST_STEPS = 10**6
_BLUR = 0.01  # Sinkhorn's regularisation, as a share of the mean cost of a wrong cluster


@dataclass(frozen=True)
class SizeBounds:
    """Puts points with their nearest centres, subject to bounds on every cluster's size."""

    smallest: int = 0
    largest: int | None = None

    def __call__(self, points: Tensor, centres: Tensor) -> Tensor:
        n, k = len(points), len(centres)
        largest = n if self.largest is None else min(self.largest, n)
        if not k * self.smallest <= n <= k * largest:
            raise InputError(
                f"{k} clusters of {self.smallest} to {largest} images cannot hold {n} unlabelled "
                f"images: set min_size to at most {n // k}, and max_size to at least {-(-n // k)}."
            )
        cost = torch.cdist(points, centres).square()
        sizes = cost.argmin(1).bincount(minlength=k)
        if self.smallest <= sizes.min() and sizes.max() <= largest:
            return cost.argmin(1)
        solve = min_cost_flow if n * k <= EXACT_LIMIT else sinkhorn
        return solve(cost, self.smallest, largest)


def min_cost_flow(cost: Tensor, smallest: int, largest: int) -> Tensor:
    """The cheapest assignment [N] for cost [N, K] within feasible bounds (Bradley et al. 2000).

    Each image supplies one unit. Each cluster consumes `smallest` and passes the rest to a sink.
    """
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    n, k = cost.shape
    regret = (cost - cost.amin(1, keepdim=True)).cpu().double().numpy()
    whole = np.rint(regret * _COST_STEPS / (regret.max() or 1)).astype(np.int64)
    clusters, sink = np.arange(n, n + k), n + k
    graph = SimpleMinCostFlow()
    arcs = graph.add_arcs_with_capacity_and_unit_cost(
        np.arange(n).repeat(k), np.tile(clusters, n), np.ones(n * k, np.int64), whole.ravel()
    )
    graph.add_arcs_with_capacity_and_unit_cost(
        clusters, np.full(k, sink), np.full(k, largest - smallest), np.zeros(k, np.int64)
    )
    supplies = np.concatenate([np.ones(n, np.int64), np.full(k, -smallest), [k * smallest - n]])
    graph.set_nodes_supplies(np.arange(sink + 1), supplies)
    if (status := graph.solve()) != graph.OPTIMAL:  # Reading the flows would then crash.
        raise ValueError(f"The flow has no solution: {status}")
    return torch.from_numpy(graph.flows(arcs).reshape(n, k).argmax(1)).to(cost.device)


def sinkhorn(cost: Tensor, smallest: int, largest: int) -> Tensor:
    """Like `min_cost_flow`, through entropic optimal transport: within bounds, nearly cheapest.

    Each cluster has `smallest` places that must be filled and some spare ones. One more row, which
    may take spare places only, fills those that the images leave.
    """
    from ot.bregman import sinkhorn_knopp

    n, k = cost.shape
    regret = (cost - cost.amin(1, keepdim=True)).double()
    regret /= regret.mean().clamp(min=1e-30)
    # Spare places that no cluster could fill only slow the convergence.
    most = min(largest, max(int(cost.argmin(1).bincount().max()), -(-n // k)) * 2)
    spare = most - smallest
    places = torch.tensor([smallest] * k + [spare] * k).to(regret).clamp(min=1e-9)
    supply = torch.cat([regret.new_ones(n), (places.sum() - n).clamp(min=1e-9)[None]])
    ceiling = 300 * _BLUR  # exp(-300) is still above 0 in float64
    filler = torch.tensor([ceiling] * k + [0] * k).to(regret)
    costs = torch.cat([regret.clamp(max=ceiling).repeat(1, 2), filler[None]])
    plan = sinkhorn_knopp(supply, places, costs, _BLUR, numItermax=200, stopThr=1, warn=False)
    assignment = (plan[:n, :k] + plan[:n, k:]).argmax(1)
    return _repair(regret.cpu(), assignment.cpu(), smallest, largest).to(cost.device)


def _repair(cost: Tensor, assignment: Tensor, smallest: int, largest: int) -> Tensor:
    """Rounding a plan breaks the bounds by a few images. Make the cheapest moves that mend them."""
    sizes = assignment.bincount(minlength=cost.shape[1])
    while True:
        if sizes.max() > largest:
            images = (assignment == sizes.argmax()).nonzero()[:, 0]
            targets = (sizes < largest).nonzero()[:, 0]
        elif sizes.min() < smallest:
            images = (sizes[assignment] > smallest).nonzero()[:, 0]
            targets = sizes.argmin()[None]
        else:
            return assignment
        extra = cost[images[:, None], targets] - cost[images, assignment[images]][:, None]
        row, column = divmod(int(extra.argmin()), len(targets))
        sizes[assignment[images[row]]] -= 1
        sizes[targets[column]] += 1
        assignment[images[row]] = targets[column]
