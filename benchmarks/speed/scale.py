"""Discovery at scale, on synthetic embeddings, against a peer and against itself.

python -m benchmarks.speed.scale [ours] [peer] [million] [ten-million]

K is 1,000, and the vocabulary is the default. Each run has its own process and an empty text cache,
and is timed in CPU seconds. `ours` and `peer` are timed from 100,000 embeddings in memory to every
image's name. The millions are generated batch by batch, pass through the code that the command runs
on each rank, and are timed until all the files are written, without the generation.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment

from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.images import Sample
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.embedding.text import TextEncoder
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.job import run_job
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.taxonomy.words.depictable import depictable_senses

K = 1000
BATCH = 1000
NOISES = 0.45, 0.7


def name_vectors(discoverer):
    return embed_texts(discoverer.text_encoder, [it.prompt for it in discoverer.vocabulary])


def units(*shape):
    return F.normalize(torch.randn(*shape))


class Synthetic:
    """Images that lean towards their class's name, and features in families of ten alike classes.

    Much of the noise lies in a few directions, as pose and background do. The rest is drawn once,
    and each batch flips the signs of its columns, which is much faster than drawing it again.
    """

    def __init__(self, n, discoverer):
        torch.manual_seed(0)
        names = name_vectors(discoverer)
        shuffled = torch.randperm(len(names)).tolist()
        words = [candidate.name for candidate in discoverer.vocabulary]
        allowed = (row for row in shuffled if depictable_senses(words[row], False))
        self.names = torch.tensor([*islice(allowed, K)])
        self.centres = (
            units(1, 768) + 0.4 * F.normalize(names[self.names] - names.mean(0)),
            units(K // 10, 384).repeat_interleave(10, 0) + 0.6 * units(K, 384),
        )
        self.poses = [units(32, centre.shape[1]) for centre in self.centres]
        self.noises = [units(BATCH, centre.shape[1]) for centre in self.centres]
        self.classes = torch.randint(K, (n,))
        self.seconds = 0.0  # spent on generating batches

    root = None  # With the next two methods, it is a source that has no files.

    def __len__(self):
        return len(self.classes)

    def fetch(self, keys):
        return []

    def __iter__(self):
        for number, classes in enumerate(self.classes.split(BATCH)):
            start, random, views = time.process_time(), torch.Generator().manual_seed(number), []
            for centres, poses, noise, scale in zip(
                self.centres, self.poses, self.noises, NOISES, strict=True
            ):
                signs = torch.randn(noise.shape[1], generator=random).sign()
                weights = F.normalize(torch.randn(BATCH, 32, generator=random))
                view = centres.index_select(0, classes).addcmul_(noise, signs, value=scale)
                views.append(view.addmm_(weights, poses, alpha=scale).half())
            samples = [
                Sample(f"{number:06d}.tar/{row:09d}", picture=f"{number * BATCH + row:032x}")
                for row in range(BATCH)
            ]
            self.seconds += time.process_time() - start
            yield Batch(samples, {"embeddings": views[0], "features": views[1]}, [])


def name_rows(job):
    number = {it.name: row for row, it in enumerate(job.vocabulary)}
    names = [number.setdefault(label.name, len(number)) for label in job.found.labels]
    return np.array(names)[job.found.assignments]


def ours(job, images):
    arrays = images.embeddings.numpy(), images.features.numpy()
    run_job(job, EmbeddingRows(*arrays, images.keys))
    return name_rows(job)


def streamed(job, batches):
    job.start(batches)
    for batch in batches:
        job.step(batch)
    job.finish(lambda: batches)
    with tempfile.TemporaryDirectory() as out:
        job.save(Path(out), {"model": {}, "data": {"init_args": {"images": out}}})
    return name_rows(job)


def peer(discoverer, embedded):
    """One round of the paper's method, as the libraries' manuals suggest."""
    from sklearn.cluster import KMeans

    names, images = name_vectors(discoverer), F.normalize(embedded.embeddings.float())
    clusters = KMeans(K, random_state=0).fit_predict(F.normalize(embedded.features.float()).numpy())
    votes = torch.cat([(part @ names.T).topk(3).indices for part in images.split(1024)])
    counts = np.zeros((K, len(names)), np.float32)
    np.add.at(counts, (clusters[:, None], votes.numpy()), 1)
    _, elected = linear_sum_assignment(counts / counts.sum(1, keepdims=True), maximize=True)
    return elected[(images @ names[elected].T).argmax(1)]


def measure(method, n):
    """CPU seconds, those of them for texts, the process's peak gigabytes, sACC and ACC."""
    with tempfile.TemporaryDirectory() as os.environ["IMAGETAXA_CACHE"]:
        settings = DiscoverySettings(k=K, cache_regions=False)
        discoverer = DiscoveryJob(settings, Runtime.create(torch.device("cpu")))
        data = Synthetic(n, discoverer)
        parts = map(EmbeddedImages.from_batch, data)
        images = data if method is streamed else EmbeddedImages.concatenate(list(parts))
        encoding, encode = [0.0], TextEncoder.__call__

        def timed(*args, **kwargs):
            begun, vectors = time.process_time(), encode(*args, **kwargs)
            encoding[0] += time.process_time() - begun
            return vectors

        TextEncoder.__call__ = timed
        start, data.seconds = time.process_time(), 0.0
        given = method(discoverer, images)
        seconds = time.process_time() - start - data.seconds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    table = np.zeros((K, K))
    np.add.at(table, (np.unique(given, return_inverse=True)[1], data.classes.numpy()), 1)
    matched = table[linear_sum_assignment(table, maximize=True)].sum() / n
    return seconds, encoding[0], peak, (given == data.names[data.classes].numpy()).mean(), matched


ROWS = {
    "ours": (ours, 100_000),
    "peer": (peer, 100_000),
    "million": (streamed, 1_000_000),
    "ten-million": (streamed, 10_000_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    rows = [ROWS[name] for name in parser.parse_args().rows]
    print("| | images | CPU seconds | for texts | peak GB | sACC | ACC |\n" + "|---" * 7 + "|")
    for method, n in rows:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, texts, peak, named, matched = pool.submit(measure, method, n).result()
        figures = f"{seconds:.1f} | {texts:.1f} | {peak:.1f} | {named:.1%} | {matched:.1%}"
        print(f"| {method.__name__} | {n:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
