"""Discovery at scale, on synthetic embeddings, against its peers and against itself.

python benchmarks/scale.py [peers] [million]

K is 1,000, and the vocabulary is WordNet. Each run has a process of its own, and is timed from the
embeddings in memory to every image's name. Ours also encodes some 800 texts, to choose between
close names and senses. The seconds that it spends on those are shown apart, too.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.options import Options
from lightning_app.discovery.pipeline import Discoverer, DiscoverySettings
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.strings import Strings
from lightning_app.taxonomy.words.depictable import depictable_senses
from lightning_app.taxonomy.words.vocabulary import prompt

K = 1000


def name_vectors(discoverer):
    return embed_texts(discoverer.text_encoder, [prompt(name) for name in discoverer.names])


def synthetic(n, names, allowed):
    """Images that lean towards their class's name, and features in families of ten alike classes.

    Much of the noise lies in a few directions, as pose and background do.
    """
    torch.manual_seed(0)
    shuffled = torch.randperm(len(names)).tolist()
    chosen, classes = torch.tensor([*islice(filter(allowed, shuffled), K)]), torch.randint(K, (n,))

    def units(*shape):
        return F.normalize(torch.randn(*shape))

    centres = (
        units(1, 768) + 0.4 * F.normalize(names[chosen] - names.mean(0)),
        units(K // 10, 384).repeat_interleave(10, 0) + 0.6 * units(K, 384),
    )
    views = []
    for centre, noise in zip(centres, (0.45, 0.7), strict=True):
        view, poses = torch.empty(n, centre.shape[1]).half(), units(32, centre.shape[1])
        for rows, own in zip(view.split(8192), classes.split(8192), strict=True):
            rows[:] = centre[own] + noise * (units(*rows.shape) + units(len(rows), 32) @ poses)
        views.append(view)
    return chosen[classes].numpy(), *views


def ours(discoverer, images, features):
    keys = Strings(f"{row:09d}" for row in range(len(images)))
    findings = discoverer(EmbeddedImages(keys, keys, images, features)).findings
    number = {name: row for row, name in enumerate(discoverer.names)}
    names = [number.setdefault(category.name, len(number)) for category in findings.categories]
    return np.array(names)[findings.assignments]


def peer(discoverer, images, features):
    """One round of the paper's method, as the libraries' manuals suggest."""
    from sklearn.cluster import KMeans

    names, images = name_vectors(discoverer), F.normalize(images.float())
    clusters = KMeans(K, random_state=0).fit_predict(F.normalize(features.float()).numpy())
    votes = torch.cat([(part @ names.T).topk(3).indices for part in images.split(1024)])
    counts = np.zeros((K, len(names)), np.float32)
    np.add.at(counts, (clusters[:, None], votes.numpy()), 1)
    _, elected = linear_sum_assignment(counts / counts.sum(1, keepdims=True), maximize=True)
    return elected[(images @ names[elected].T).argmax(1)]


def measure(method, n):
    """Seconds, those of them for texts, the process's peak gigabytes, sACC and ACC."""
    with tempfile.TemporaryDirectory() as os.environ["IMAGETAXA_CACHE"]:
        discoverer = Discoverer(
            DiscoverySettings(options=Options(K)), Runtime.create(torch.device("cpu")), n
        )
        truth, *views = synthetic(
            n, name_vectors(discoverer), lambda row: depictable_senses(discoverer.names[row], False)
        )
        encoding, encode = [0.0], TextEncoder.__call__

        def timed(*args):
            begun, vectors = time.perf_counter(), encode(*args)
            encoding[0] += time.perf_counter() - begun
            return vectors

        TextEncoder.__call__ = timed
        start = time.perf_counter()
        given = method(discoverer, *views)
        seconds = time.perf_counter() - start
    table = np.zeros((K, K))
    np.add.at(table, tuple(np.unique(x, return_inverse=True)[1] for x in (given, truth)), 1)
    matched = table[linear_sum_assignment(table, maximize=True)].sum() / n
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return seconds, encoding[0], peak, (given == truth).mean(), matched


def row(method, n, base=None):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, texts, peak, named, matched = pool.submit(measure, method, n).result()
    figures = f"{seconds:.1f} | {texts:.1f} | {seconds / (base or seconds):.1f} | {peak:.1f}"
    print(f"| {method.__name__} | {n:,} | {figures} | {named:.1%} | {matched:.1%} |", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=["peers", "million"])
    rows = parser.parse_args().rows
    print("| | images | seconds | for texts | ratio | peak GB | sACC | ACC |\n" + "|---" * 8 + "|")
    base = row(ours, 100_000)
    if "peers" in rows:
        row(peer, 100_000, base)
    if "million" in rows:
        row(ours, 1_000_000, base)


if __name__ == "__main__":
    main()
