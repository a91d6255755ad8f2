"""The duplicate search on planted copies, against perceptual hashing.

python -m benchmarks.quality.duplicates DATA [--sets everyday birds]

It needs `pip install imagehash`. A copy is found if it is put with its original. A false
pair is two of a set's photos put together. Each is printed, since real sets hold some duplicates.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import torch

from benchmarks.common import add_data
from benchmarks.quality.discovery_sets import embed
from benchmarks.quality.planted_copies import AUGMENTATION, SHARING, plant
from lightning_app.curation.duplicates import DuplicateFinder
from lightning_app.data.listed import Listed
from lightning_app.data.sources import open_source
from lightning_app.vectors.rows import UnitRows

COPIES = {"everyday": 160, "dogs": 120, "birds": 120, "imagenette": 120, "mini-imagenet": 120}
HASHES = [("phash", 10), ("phash", 16)]  # and the most differing bits


@dataclass
class Planted:
    """A set's photos, followed by the copies."""

    source: Listed
    keys: np.ndarray
    originals: np.ndarray  # each image's photo, as a row
    embeddings: torch.Tensor
    features: torch.Tensor

    @classmethod
    def make(cls, images, count):
        with tempfile.TemporaryDirectory() as folder:
            planted = plant(images, count, folder, edits=SHARING + AUGMENTATION)
            parts = embed(images), embed(folder)
            files = {s.key: s.data for name in (images, folder) for s in open_source(name).read()}
        keys = [key for part in parts for key in part.keys]
        rows = {key: row for row, key in enumerate(keys)}
        originals = np.array([rows[planted[key][0] if key in planted else key] for key in keys])
        return cls(
            Listed(files),
            np.array(keys),
            originals,
            torch.cat([part.embeddings for part in parts]),
            torch.cat([part.features for part in parts]),
        )

    def ours(self, features=True):
        """The pairs of rows that are put together."""
        views = [UnitRows(self.embeddings), UnitRows(self.features)][: 1 + features]
        groups = DuplicateFinder(views, self.source, self.keys.tolist()).groups()
        members = (np.flatnonzero(groups == it) for it in np.flatnonzero(np.bincount(groups) > 1))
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("--sets", nargs="+", choices=COPIES, default=list(COPIES))
    args = parser.parse_args()
    print("| set | method | found | false pairs | CPU seconds |\n" + "|---" * 5 + "|")
    for name in args.sets:
        case = Planted.make(str(args.data / name), COPIES[name])
        methods = {"imagetaxa": case.ours, "without features": partial(case.ours, features=False)}
        methods |= {
            f"{kind}, {bits} bits": partial(case.hashed, kind, bits) for kind, bits in HASHES
        }
        for method, run in methods.items():
            start = time.process_time()
            found, false = case.score(run())
            figures = f"{found:.1%} | {len(false)} | {time.process_time() - start:.1f}"
            print(f"| {name} | {method} | {figures} |", flush=True)
            if method == "imagetaxa" and false:
                print(*false, file=sys.stderr)


if __name__ == "__main__":
    main()
