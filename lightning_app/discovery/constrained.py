"""The assignment step of constrained semi-supervised k-means (CSS-k-means, §3.3.1)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_app.errors import InputError

# Above this many image-cluster pairs, the exact flow takes a third of a second in every iteration.
EXACT_LIMIT = 1_000_000
_COST_STEPS = 10**6
_SAMPLE = 40  # images for each cluster, from which Sinkhorn sets the prices
_BLUR = 0.03  # its regularisation, as a share of the mean cost of a wrong cluster
_CEILING = 50  # on cost / blur, to keep the kernel within float32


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
    """The cheapest assignments [N] for cost [N, K] within feasible bounds (Bradley et al. 2000).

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

    Transport on a sample of the images sets a price on each cluster, and every image then takes
    its cheapest. A cluster has `smallest` places that must be filled and some spare ones. One more
    row, which may take spare places only, fills those that the images leave.
    """
    from ot.bregman import sinkhorn_knopp

    n, k = cost.shape
    rows = torch.randperm(n, generator=torch.Generator().manual_seed(0))[: _SAMPLE * k]
    least, wanted = cost[rows].min(1)
    regret = cost[rows] - least[:, None]
    blur = _BLUR * float(regret.mean()) or 1
    # Spare places that no cluster could fill only slow the convergence.
    most = min(largest / n, 2 * int(wanted.bincount().max()) / len(rows))
    places = cost.new_tensor([smallest / n] * k + [most - smallest / n] * k).clamp(min=1e-9)
    supply = cost.new_full((len(rows) + 1,), 1 / len(rows))
    supply[-1] = (places.sum() - 1).clamp(min=1e-9)
    filler = cost.new_tensor([[_CEILING] * k + [0] * k])
    costs = torch.cat([(regret / blur).clamp(max=_CEILING).repeat(1, 2), filler])
    _, log = sinkhorn_knopp(supply, places, costs, 1, numItermax=60, log=True, warn=False)
    prices = -blur * log["v"].view(2, k).sum(0).log()
    return _repair(cost, (cost + prices).argmin(1), smallest, largest)


def _repair(cost: Tensor, assignments: Tensor, smallest: int, largest: int) -> Tensor:
    """Make the cheapest moves that bring every cluster within the bounds.

    A round may push another cluster out of them, but always by less than it mends.
    """
    while True:
        sizes = assignments.bincount(minlength=cost.shape[1])
        if (count := int(sizes.max()) - largest) > 0:
            images = (assignments == sizes.argmax()).nonzero()[:, 0]
            targets = (sizes < largest).nonzero()[:, 0]
        elif (count := smallest - int(sizes.min())) > 0:
            images = (sizes > smallest)[assignments].nonzero()[:, 0]
            targets = sizes.argmin()[None]
        else:
            return assignments
        offer, column = cost[images[:, None], targets].min(1)
        extra = offer - cost[images, assignments[images]]
        cheapest = extra.topk(min(count, len(images)), largest=False).indices
        assignments[images[cheapest]] = targets[column[cheapest]]
