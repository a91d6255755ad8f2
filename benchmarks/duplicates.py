"""The duplicate search: planted copies against perceptual hashing, and time and memory at scale.

python benchmarks/duplicates.py planted DATA [--sets everyday birds]
python benchmarks/duplicates.py scale [--sizes 100000 1000000]

`planted` needs `pip install imagehash`. A copy is found if it is put with its original. A false
pair is two of a set's photos put together. Each is printed, since real sets hold some duplicates.
"""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from discovery_sets import embed
from planted_copies import plant

from lightning_app.curation.duplicates import find_duplicates
from lightning_app.data.listed import Listed
from lightning_app.data.sources import open_source

COPIES = {"everyday": 200, "birds": 80, "dogs": 80, "mini-imagenet": 40}
HASHES = [("phash", 10), ("phash", 16), ("dhash", 10), ("dhash", 16)]  # and the most differing bits


@dataclass
class Planted:
    """A set's photos, followed by the copies."""

    source: Listed
    keys: np.ndarray
    originals: np.ndarray  # each image's photo, as a row
    truth: np.ndarray
    embeddings: torch.Tensor
    features: torch.Tensor

    @classmethod
    def make(cls, images, count):
        with tempfile.TemporaryDirectory() as folder:
            planted = plant(images, count, folder)
            parts = embed(images), embed(folder)
            files = {s.key: s.data for name in (images, folder) for s in open_source(name).read()}
        keys = [key for part in parts for key in part.keys]
        rows = {key: row for row, key in enumerate(keys)}
        originals = np.array([rows[planted[key][0] if key in planted else key] for key in keys])
        return cls(
            Listed(files),
            np.array(keys),
            originals,
            np.array(parts[0].truth)[originals],
            torch.cat([part.embeddings for part in parts]),
            torch.cat([part.features for part in parts]),
        )

    def collections(self):
        """The rows of each collection to search, by the way that the set is cut up."""
        rows = np.arange(len(self.keys))
        copies = rows[self.originals != rows]
        yield "whole set", [rows]
        yield "every photo copied", [rows[np.isin(self.originals, self.originals[copies])]]
        classes = [rows[self.truth == name] for name in np.unique(self.truth)]
        if len(classes) > 1:
            yield "one class at a time", classes
        chance, fives = random.Random(0), []
        for copy in copies:
            same_class = (self.truth == self.truth[copy]) & (self.originals == rows)
            others = rows[same_class & (rows != self.originals[copy])].tolist()
            fives.append(np.array([self.originals[copy], *chance.sample(others, 3), copy]))
        yield "five images of one class", fives

    def ours(self, rows, features=True, pixels=True):
        """The pairs of rows that are put together."""
        groups = find_duplicates(
            self.embeddings[rows],
            self.features[rows] if features else None,
            self.source if pixels else None,
            self.keys[rows].tolist(),
        ).groups
        members = (rows[groups == group] for group in np.flatnonzero(np.bincount(groups) > 1))
        return [pair for group in members for pair in combinations(group, 2)]

    def hashed(self, name, most_bits):
        import imagehash

        images = (sample.decode() for sample in self.source.fetch(self.keys.tolist()))
        signs = np.array([getattr(imagehash, name)(image).hash.flatten() for image in images]) - 0.5
        return np.argwhere(np.triu(32 - 2 * signs @ signs.T <= most_bits, 1)).tolist()

    def score(self, pairs):
        """The share of the copies that are found, and the false pairs."""
        found = {copy for first, copy in pairs if first == self.originals[copy]}
        photos = {tuple(sorted(self.originals[list(pair)])) for pair in pairs}
        false = sorted(self.keys[[a, b]].tolist() for a, b in photos if a != b)
        return len(found) / (self.originals != np.arange(len(self.keys))).sum(), false


def planted(data, sets):
    print("| set | collections | method | found | false pairs |\n" + "|---" * 5 + "|")
    methods = {
        "embeddings and pixels": {},
        "the same, without features": {"features": False},
        "embeddings alone": {"pixels": False},
        "alone, without features": {"features": False, "pixels": False},
    }
    flagged = []
    for name in sets:
        case = Planted.make(str(data / name), COPIES[name])
        results = {
            (cut, method): [pair for rows in collections for pair in case.ours(rows, **options)]
            for cut, collections in case.collections()
            for method, options in methods.items()
        }
        for kind, bits in HASHES:
            results["whole set", f"{kind}, {bits} bits"] = case.hashed(kind, bits)
        for (cut, method), pairs in results.items():
            found, false = case.score(pairs)
            print(f"| {name} | {cut} | {method} | {found:.1%} | {len(false)} |", flush=True)
        false = case.score(results["whole set", "embeddings and pixels"])[1]
        flagged += [(name, *pair) for pair in false]
    for pair in flagged:
        print(*pair)


def synthetic(n, copies):
    """Embeddings in 1,000 classes, whose last rows are copies of the first.

    Much of the noise lies in a few directions, as pose and background do.
    """
    torch.manual_seed(0)
    classes, views = torch.randint(1000, (n,)), []

    def units(*shape):
        return F.normalize(torch.randn(*shape))

    for width, shared, noise in [(768, 1.5, 0.5), (384, 0.2, 0.5)]:
        centres, poses = shared * units(1, width) + units(1000, width), units(32, width)
        view = torch.empty(n, width, dtype=torch.float16)
        for rows, own in zip(view.split(8192), classes.split(8192), strict=True):
            rows[:] = centres[own] + noise * (units(*rows.shape) + units(len(rows), 32) @ poses)
        # Their cosine distances to the originals are between 0.001 and 0.045.
        edits = torch.empty(copies, 1).uniform_(0.05, 0.3) * units(copies, width)
        view[-copies:] = F.normalize(view[:copies].float()) + edits
        views.append(view)
    return views


def measure(n):
    """Seconds, CPU seconds, the process's peak gigabytes, the share found, and false flags."""
    copies = n // 50
    views = synthetic(n, copies)
    start, cpu_start = time.perf_counter(), time.process_time()
    groups = find_duplicates(*views).groups
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    found = (groups[-copies:] == np.arange(copies)).sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return seconds, cpu_seconds, peak, found / copies, (groups != np.arange(n)).sum() - found


def scale(sizes):
    print("| images | seconds | CPU seconds | peak GB | found | false pairs |\n" + "|---" * 6 + "|")
    for n in sizes:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, cpu, peak, found, false = pool.submit(measure, n).result()
        figures = f"{seconds:.1f} | {cpu:.1f} | {peak:.1f} | {found:.1%} | {false}"
        print(f"| {n:,} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("planted")
    command.add_argument("data", type=Path, help="a folder that holds the sets")
    command.add_argument("--sets", nargs="+", choices=COPIES, default=list(COPIES))
    command.set_defaults(run=lambda args: planted(args.data, args.sets))
    command = commands.add_parser("scale")
    command.add_argument("--sizes", nargs="+", type=int, default=[100_000, 1_000_000])
    command.set_defaults(run=lambda args: scale(args.sizes))
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
