"""Size-constrained k-means, on synthetic embeddings.

python -m benchmarks.speed.size_bounds [steps] [peer]

`steps` compares the Sinkhorn solver with the exact flow, on one assignment step. `peer` compares a
whole clustering with that of k-means-constrained, which has to be installed.
"""

import argparse
import time

import torch
import torch.nn.functional as F

from lightning_app.discovery.paper.constrained import SizeBounds, min_cost_flow, sinkhorn
from lightning_app.metrics.discovery import score_discovery
from lightning_app.vectors.kmeans import cluster_means, kmeans


def synthetic(n, k):
    """Points, classes and centres. The classes are long-tailed, so that the bounds bind."""
    generator = torch.Generator().manual_seed(0)
    centres = F.normalize(torch.randn(k, 64, generator=generator))
    classes = torch.multinomial(torch.logspace(0, -1, k), n, True, generator=generator)
    points = F.normalize(centres[classes] + 0.2 * torch.randn(n, 64, generator=generator))
    return points, classes, centres


def timed(work, *args):
    start = time.perf_counter()
    return work(*args), time.perf_counter() - start


def steps():
    print("| images × clusters | bounds | flow's time / Sinkhorn's | Sinkhorn's extra cost |")
    print("|---|---|---|---|")
    for n, k in [(1000, 50), (5000, 100), (20_000, 100), (50_000, 100)]:
        points, _, centres = synthetic(n, k)
        cost = torch.cdist(points, centres).square()
        for bounds in [(n // k // 2, n), (n // k * 4 // 5, n // k * 6 // 5)]:
            (exact, slow), (found, fast) = (
                timed(solve, cost, *bounds) for solve in (min_cost_flow, sinkhorn)
            )
            extra = cost[range(n), found].sum() / cost[range(n), exact].sum() - 1
            print(
                f"| {n:,} × {k} | {bounds[0]} to {bounds[1]:,} | {slow / fast:.1f} | {extra:.3%} |"
            )


def peer(n=20_000, k=100, smallest=100, largest=400):
    """One start each."""
    from k_means_constrained import KMeansConstrained

    points, classes, _ = synthetic(n, k)
    theirs = KMeansConstrained(k, smallest, largest, n_init=1, random_state=0)
    runs = {
        "ours": lambda: kmeans(points, k, 0, None, SizeBounds(smallest, largest), 1).assignments,
        "k-means-constrained": lambda: torch.tensor(theirs.fit_predict(points.numpy())).long(),
    }
    print("| | seconds | objective | sizes | ACC |\n|---|---|---|---|---|")
    for name, run in runs.items():
        clusters, seconds = timed(run)
        objective = (points - cluster_means(points, clusters, k)[clusters]).square().sum()
        names = ([f"group {number}" for number in own.tolist()] for own in (clusters, classes))
        sizes = "{} to {}".format(*clusters.bincount().aminmax())
        accuracy = score_discovery(*names, ())["ACC"]
        print(f"| {name} | {seconds:.2f} | {objective:,.0f} | {sizes} | {accuracy:.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", default=["steps"])
    for solve in (min_cost_flow, sinkhorn):  # The first call imports.
        solve(torch.rand(100, 4), 10, 100)
    for table in parser.parse_args().tables:
        {"steps": steps, "peer": peer}[table]()


if __name__ == "__main__":
    main()
