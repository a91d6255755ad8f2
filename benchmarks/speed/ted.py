"""Times the fast tree edit distance against zss, on the same pairs of trees in one run.

python -m benchmarks.speed.ted [--nodes 60] [--pairs 30]
"""

import argparse
import random
import time

from lightning_app.metrics.edit_distance import edit_distance, zss_edit_distance
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tree


def grown(tree: Tree, tags: set[int], nodes: int, rng: random.Random) -> set[int]:
    """Add random tags with their ancestors until the set and the root are that many nodes."""
    while len(tags) + 1 < nodes:
        path = {tree.names.index(name) for name in tree.path(rng.randrange(len(tree)))}
        if len(tags | path) < nodes:
            tags = tags | path
    return tags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=60)
    parser.add_argument("--pairs", type=int, default=30)
    options = parser.parse_args()
    tree, rng = default_tree(), random.Random(0)
    print("| shared nodes, at least | zss | fast | ratio |\n|---|---|---|---|")
    for shared in (1, options.nodes // 2):
        seconds = {zss_edit_distance: 0.0, edit_distance: 0.0}
        for _ in range(options.pairs):
            common = grown(tree, set(), shared, rng)
            pair = [grown(tree, common, options.nodes, rng) for _ in range(2)]
            values = set()
            for distance in seconds:
                start = time.process_time()
                values.add(distance(tree, *pair))
                seconds[distance] += time.process_time() - start
            if len(values) > 1:
                raise SystemExit(f"The distances differ, {values}, for {pair}.")
        slow, fast = (1000 * total / options.pairs for total in seconds.values())
        print(f"| {shared} | {slow:.0f} ms | {fast:.1f} ms | {slow / fast:.0f}× |")


if __name__ == "__main__":
    main()
