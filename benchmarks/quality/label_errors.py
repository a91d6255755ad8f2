"""Planted label errors and outliers: the audit's checks, beside cleanlab on the same embeddings.

    pip install cleanlab
    python -m benchmarks.quality.label_errors labels DATA [--sets NAME...]
    python -m benchmarks.quality.label_errors outliers DATA [--sets NAME...]
    python -m benchmarks.quality.label_errors scale 100000

Each set is a folder of class folders, or shards with labels. Figures are means over the seeds.
"""

import argparse
import resource
import time
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks.common import add_data, set_folders
from benchmarks.quality.discovery_sets import embed
from lightning_app.curation.classes import Classes
from lightning_app.curation.duplicates import DuplicateFinder
from lightning_app.curation.label_errors import find_label_errors
from lightning_app.curation.outliers import find_outliers
from lightning_app.data.sources import open_source
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy.words.vocabulary import prompt
from lightning_app.vectors.kmeans import cluster_means
from lightning_app.vectors.rows import UnitRows

WRONG_SHARE, OUTLIER_SHARE = 0.05, 0.01


def joined(embeddings, features):
    return torch.cat([F.normalize(embeddings.float()), F.normalize(features.float())], 1)


def plant(truth, points, noise, seed):
    """Labels of which 5% are another class: a random one, or the one with the nearest mean."""
    rng, count = np.random.default_rng(seed), truth.max() + 1
    rows = rng.choice(len(truth), round(WRONG_SHARE * len(truth)), replace=False)
    labels = truth.copy()
    if noise == "random":
        labels[rows] = (truth[rows] + rng.integers(1, count, len(rows))) % count
    else:
        means = F.normalize(cluster_means(points, torch.from_numpy(truth), count))
        labels[rows] = (means @ means.T).fill_diagonal_(-1).argmax(1).numpy()[truth[rows]]
    return labels


def cleanlab_flags(labels, points):
    """cleanlab's flags by method: from a cross-validated classifier, and Datalab's default kNN."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.neighbors import KNeighborsClassifier

    points = points.numpy()
    models = {f"cleanlab, logistic C={c}": LogisticRegression(C=c, max_iter=200) for c in (10, 100)}
    models["cleanlab, 10 neighbours"] = KNeighborsClassifier(10, metric="cosine")
    for name, model in models.items():
        probabilities = cross_val_predict(model, points, labels, cv=5, method="predict_proba")
        yield name, find_label_issues(labels, probabilities, n_jobs=1)


def figures(flags, planted):
    hits = (flags & planted).sum()
    return {
        "flagged": hits / planted.sum(),
        "others / planted": (flags.sum() - hits) / planted.sum(),
        "F1": 2 * hits / (flags.sum() + planted.sum()),
    }


def label_rows(folder, options):
    images = embed(folder)
    embeddings, features = images.embeddings, images.features
    names, truth = Classes.of(images.truth)
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
    texts = embed_texts(encoder, list(map(prompt, names)))
    # Each class gets another's name, which is at least as useless as a number.
    namings = {"audit": texts, "audit, useless names": texts.roll(len(texts) // 2, 0)}
    points = joined(embeddings, features)
    views = [UnitRows(embeddings), UnitRows(features)]
    groups = DuplicateFinder(views, open_source(folder), images.keys).groups()
    for noise in ("random", "similar"):
        for seed in range(options.seeds):
            labels = plant(truth, points, noise, seed)
            wrong, case = labels != truth, (Path(folder).name, noise)
            for method, naming in namings.items():
                found = find_label_errors(labels, embeddings, features, naming, groups)
                named = (found.likelier == truth)[found.flags & wrong].mean()
                yield (*case, method), figures(found.flags, wrong) | {"right name": named}
            if noise == "similar" and not options.no_cleanlab:
                for method, flags in cleanlab_flags(labels, points):
                    yield (*case, method), figures(flags, wrong)


def outlier_rows(folder, other, options):
    """Adds 1% of images from another set, each of a different class."""
    own, foreign = embed(folder), embed(other)
    count = round(OUTLIER_SHARE * len(own.keys))
    for seed in range(options.seeds):
        order = np.random.default_rng(seed).permutation(len(foreign.keys))
        rows = list({foreign.truth[row]: row for row in order.tolist()}.values())[:count]
        embeddings = torch.cat([own.embeddings, foreign.embeddings[rows]])
        features = torch.cat([own.features, foreign.features[rows]])
        flags = find_outliers([UnitRows(embeddings), UnitRows(features)]).flags
        planted = np.arange(len(flags)) >= len(own.keys)
        shares = {"flagged": flags[planted].mean(), "own images flagged": flags[~planted].mean()}
        yield (Path(folder).name, f"with {Path(other).name}"), shares


def print_means(rows):
    cases = defaultdict(list)
    for case, values in rows:
        cases[case].append(values)
    means = {case: pd.DataFrame(runs).mean() for case, runs in cases.items()}
    print(pd.DataFrame(means).T.to_string(float_format="{:.3f}".format, na_rep=""), flush=True)


def scale(n, count=1000):
    """Times the label check on synthetic embeddings of the default models' widths."""
    torch.manual_seed(0)
    truth = torch.randint(count, (n,))
    centres = [torch.randn(count, width) for width in (768, 384)]
    views = [torch.empty(n, it.shape[1], dtype=torch.float16) for it in centres]
    for view, means in zip(views, centres, strict=True):
        for part, classes in zip(view.split(8192), truth.split(8192), strict=True):
            part[:] = means[classes] + torch.randn(part.shape)
    labels = plant(truth.numpy(), None, "random", 0)
    start, processor_start = time.perf_counter(), time.process_time()
    flags = find_label_errors(labels, *views, F.normalize(centres[0])).flags
    seconds, processor = time.perf_counter() - start, time.process_time() - processor_start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{n:,} images: {seconds:.0f} s, {processor:.0f} CPU s, peak {peak:.1f} GiB")
    print_means([("audit", figures(flags, labels != truth.numpy()))])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(dest="what", required=True)
    for name in ("labels", "outliers"):
        add_data(part := parts.add_parser(name), ["dogs", "birds", "mini-imagenet"])
        part.add_argument("--seeds", type=int, default=5)
        part.add_argument("--no-cleanlab", action="store_true")
    parts.add_parser("scale").add_argument("images", type=int)
    options = parser.parse_args()
    if options.what == "scale":
        scale(options.images)
    elif options.what == "outliers":
        pairs = permutations(set_folders(options), 2)
        print_means(row for pair in pairs for row in outlier_rows(*pair, options))
    else:
        for folder in set_folders(options):
            print_means(label_rows(folder, options))


if __name__ == "__main__":
    main()
