"""BERTopic beside the default method, on the same embeddings, with K unknown to both.

pip install bertopic && python -m benchmarks.quality.bertopic_peer DATA [--seeds 3]

BERTopic gets SigLIP's embeddings, as its image mode would compute them, or both models' joined.
Its outliers go to their nearest topic, as its manual suggests. It writes no captions, so its time
is for clustering alone, while ours includes naming. An untimed run first compiles its UMAP.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from bertopic import BERTopic
from umap import UMAP

from benchmarks.common import add_data
from benchmarks.quality.discovery_sets import Case, embed
from lightning_app.discovery.method import find_method, solve
from lightning_app.discovery.options import Options
from lightning_app.metrics.discovery import score_discovery


def ours(case):
    problem, _ = case.prepare()
    return lambda: (
        solve(problem, find_method("default"), Options(None, "normal", case.seed)).assignments
    )


def peer(*views):
    def prepare(case):
        embedded = embed(case.images)
        points = torch.cat([F.normalize(getattr(embedded, view).float()) for view in views], 1)
        documents = ["an image"] * len(points)

        def run():
            defaults = {"n_neighbors": 15, "n_components": 5, "min_dist": 0, "metric": "cosine"}
            model = BERTopic(umap_model=UMAP(**defaults, random_state=case.seed))
            topics, _ = model.fit_transform(documents, points.numpy())
            if -1 in topics:
                topics = model.reduce_outliers(
                    documents, topics, strategy="embeddings", embeddings=points.numpy()
                )
            return torch.tensor(topics)

        return run

    return prepare


def measure(prepare, case):
    run = prepare(case)
    start = time.perf_counter()
    clusters = [f"cluster {number}" for number in run().tolist()]
    seconds = time.perf_counter() - start
    accuracy = score_discovery(clusters, embed(case.images).truth, ())["ACC"]
    return len(set(clusters)), 100 * accuracy, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    cases = {name: Case(str(options.data / name)) for name in ("mini-imagenet", "dogs")}
    cases["birds"] = Case(str(options.data / "birds"), str(options.data / "bird-names.txt"))
    rows = {
        "ours": ours,
        "BERTopic": peer("embeddings"),
        "BERTopic, both": peer("embeddings", "features"),
    }
    measure(rows["BERTopic"], cases["birds"])
    print(f"| K / ACC / seconds | {' | '.join(cases)} |\n" + "|---" * 4 + "|")
    for title, prepare in rows.items():
        cells = []
        for case in cases.values():
            runs = [measure(prepare, case.but(seed=seed)) for seed in range(options.seeds)]
            means = map(statistics.fmean, zip(*runs, strict=True))
            cells.append("{:.0f} / {:.1f} / {:.1f}".format(*means))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
