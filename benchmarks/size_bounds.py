"""The Sinkhorn solver against the exact flow, on one assignment step over synthetic embeddings.

python benchmarks/size_bounds.py
"""

import time

import torch
import torch.nn.functional as F

from lightning_app.discovery.constrained import min_cost_flow, sinkhorn


def costs(n, k):
    """Long-tailed classes, so that the bounds bind."""
    generator = torch.Generator().manual_seed(0)
    centres = F.normalize(torch.randn(k, 64, generator=generator))
    classes = torch.multinomial(torch.logspace(0, -1, k), n, True, generator=generator)
    points = F.normalize(centres[classes] + 0.2 * torch.randn(n, 64, generator=generator))
    return torch.cdist(points, centres).square()


def measure(solve, cost, smallest, largest):
    start = time.perf_counter()
    assignment = solve(cost, smallest, largest)
    return time.perf_counter() - start, float(cost[range(len(cost)), assignment].sum())


def main():
    for solve in (min_cost_flow, sinkhorn):  # The first call imports.
        solve(costs(100, 4), 10, 100)
    print("| images × clusters | bounds | flow's time / Sinkhorn's | Sinkhorn's extra cost |")
    print("|---|---|---|---|")
    for n, k in [(1000, 50), (5000, 100), (20_000, 100), (50_000, 100)]:
        cost = costs(n, k)
        for bounds in [(n // k // 2, n), (n // k * 4 // 5, n // k * 6 // 5)]:
            (slow, best), (fast, found) = (
                measure(solve, cost, *bounds) for solve in (min_cost_flow, sinkhorn)
            )
            extra = found / best - 1
            print(
                f"| {n:,} × {k} | {bounds[0]} to {bounds[1]:,} | {slow / fast:.1f} | {extra:.3%} |"
            )


if __name__ == "__main__":
    main()
