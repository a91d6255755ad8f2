"""k-means, its size constraints and the linear assignment, against brute force."""

import itertools

import pytest
import torch

from lightning_app.discovery.naming import NAMELESS, match_names
from lightning_app.discovery.paper import constrained
from lightning_app.discovery.paper.constrained import SizeBounds, min_cost_flow, sinkhorn
from lightning_app.errors import InputError
from lightning_app.vectors.kmeans import UNLABELLED, kmeans


def total_cost(cost, assignment):
    return float(cost[range(len(cost)), assignment].sum())


def test_kmeans_finds_the_hand_computed_optimum():
    result = kmeans(torch.tensor([[0.0], [2], [10], [11], [12], [30]]), 3, seed=0)
    assert sorted(result.centres[:, 0].tolist()) == [1, 11, 30]
    assert result.inertia == pytest.approx(4)


@pytest.mark.parametrize("seed", range(5))
def test_kmeans_converges_and_is_deterministic_for_a_seed(seed):
    points = torch.randn(200, 5, generator=torch.Generator().manual_seed(seed))
    assignment, centres, inertia = kmeans(points, 7, seed)
    assert assignment.equal(torch.cdist(points, centres).argmin(1))
    assert inertia == pytest.approx(float((points - centres[assignment]).square().sum()), 1e-4)
    assert assignment.equal(kmeans(points, 7, seed).assignments)


def test_kmeans_handles_identical_points():
    assert kmeans(torch.ones(5, 2), 3, seed=0).inertia == pytest.approx(0, abs=1e-5)


def test_labelled_points_never_move():
    points = torch.tensor([[0.0], [0.1], [0.2], [5], [5.1], [5.2], [20]])
    labels = torch.tensor([1, UNLABELLED, 0, 0, 0, UNLABELLED, UNLABELLED])
    assert kmeans(points, 3, 0, labels).assignments.tolist() == [1, 1, 0, 0, 0, 0, 2]


@pytest.mark.parametrize("seed", range(30))
def test_min_cost_flow_equals_brute_force(seed):
    generator = torch.Generator().manual_seed(seed)
    n, k = 5 + seed % 3, 2 + seed % 2
    min_size, max_size = seed % (n // k + 1), -(-n // k) + seed % 4
    cost = torch.rand(n, k, generator=generator) + torch.arange(k) / 2

    def allowed(assignment):
        return all(min_size <= assignment.count(cluster) <= max_size for cluster in range(k))

    options = filter(allowed, map(list, itertools.product(range(k), repeat=n)))
    found = min_cost_flow(cost, min_size, max_size).tolist()
    assert allowed(found)
    best = min(total_cost(cost, option) for option in options)
    assert total_cost(cost, found) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(("min_size", "max_size"), [(40, 600), (0, 70), (45, 55), (50, 50)])
def test_sinkhorn_keeps_the_bounds_within_a_percent_of_the_flow(min_size, max_size):
    generator = torch.Generator().manual_seed(min_size)
    points, centres = (torch.randn(n, 8, generator=generator) for n in (600, 12))
    cost = torch.cdist(points, centres).square()
    found = sinkhorn(cost, min_size, max_size)
    sizes = found.bincount(minlength=12)
    assert min_size <= sizes.min() <= sizes.max() <= max_size
    exact = min_cost_flow(cost, min_size, max_size)
    assert total_cost(cost, found) < 1.01 * total_cost(cost, exact)


@pytest.mark.parametrize("limit", [0, constrained.MAX_EXACT_PAIRS])
def test_either_solver_fills_an_undersized_cluster_with_its_nearest_points(monkeypatch, limit):
    monkeypatch.setattr(constrained, "MAX_EXACT_PAIRS", limit)
    points = torch.tensor([[0.0], [1], [2], [3], [9]])
    assert SizeBounds(2)(points, torch.tensor([[1.0], [9]])).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("bounds", [SizeBounds(4), SizeBounds(0, 3)])
def test_the_error_for_infeasible_bounds_suggests_feasible_ones(bounds):
    with pytest.raises(InputError, match=r"3 clusters .* 10 unlabelled .* most 3, .* least 4"):
        bounds(torch.zeros(10, 2), torch.zeros(3, 2))


@pytest.mark.parametrize("seed", range(20))
def test_matching_equals_brute_force_and_uses_only_offered_names(seed):
    generator = torch.Generator().manual_seed(seed)
    weights = torch.rand(4, 3, generator=generator) * (torch.rand(4, 3, generator=generator) < 0.5)
    clusters, names = weights.nonzero().T
    found = match_names(clusters, names * 10, weights[clusters, names], 4).tolist()
    gains = [float(weights[c, name // 10]) for c, name in enumerate(found) if name != NAMELESS]
    best = max(
        float(weights[list(order), range(3)].sum()) for order in itertools.permutations(range(4), 3)
    )
    assert all(gains)
    assert len(gains) == len(set(found) - {NAMELESS})
    assert sum(gains) == pytest.approx(best)
