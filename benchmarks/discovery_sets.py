"""Labelled sets for the discovery benchmarks, embedded as `discover` embeds them."""

import random
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import torch
from tqdm import tqdm

from lightning_app.datamodules.images import RankShare
from lightning_app.datamodules.labels import gcd_split
from lightning_app.datamodules.sources import open_source
from lightning_app.discovery.methods import pose
from lightning_app.encoders.image import Collate, ImageEncoder
from lightning_app.encoders.precision import best_device
from lightning_app.encoders.text import TextEncoder
from lightning_app.encoders.tuned import TunedEncoder
from lightning_app.metrics.discovery import score_discovery
from lightning_app.modules.discovery import CategoryDiscoveryModule, Embedded
from lightning_app.taxonomy.vocabulary import distinct, load_vocabulary

MODULE = CategoryDiscoveryModule()  # for its defaults


@cache
def embed(images, checkpoint=None):
    device = best_device()
    encoders = {
        "images": ImageEncoder(MODULE.vision_language, device),
        "features": TunedEncoder(Path(checkpoint), device, "auto")
        if checkpoint
        else ImageEncoder(MODULE.self_supervised, device),
    }
    shares = RankShare(open_source(images), 64, 0, 1, 0)
    samples, found = [], {name: [] for name in encoders}
    for batch in map(Collate(encoders), tqdm(shares, "Embedding", delay=5)):
        samples += batch.samples
        for name, encoder in encoders.items():
            found[name].append(encoder.embed(batch.inputs[name]))
    keys, truth = [sample.key for sample in samples], [sample.label for sample in samples]
    return Embedded(keys, truth, *(torch.cat(parts) for parts in found.values()))


@dataclass(frozen=True)
class Case:
    """One run's input."""

    images: str
    vocabulary: str | None = None  # a file; WordNet without one
    seed: int = 0
    labelled: bool = False  # by the GCD split
    long_tailed: bool = False
    true_names: bool = False
    checkpoint: str | None = None
    plain: bool = False  # WordNet as the default method takes it

    def pose(self):
        """The problem, and a function from its answer to the figures."""
        keys, truth, images, features = embed(self.images, self.checkpoint)
        rows = _long_tail(truth, self.seed) if self.long_tailed else list(range(len(keys)))
        keys, truth = [keys[row] for row in rows], [truth[row] for row in rows]
        split = gcd_split(dict(zip(keys, truth, strict=True)), self.seed)
        labels = [split.get(key) if self.labelled else None for key in keys]
        names = distinct(sorted(truth)) if self.true_names else _names(self.vocabulary)
        from_wordnet = not (self.vocabulary or self.true_names)
        encoder = TextEncoder(MODULE.vision_language, best_device())
        flags = from_wordnet, not from_wordnet, from_wordnet and self.plain
        problem = pose(images[rows], features[rows], labels, names, encoder, *flags)

        def score(found, as_split=self.labelled):
            """With `as_split`, only the images that the split leaves unlabelled count."""
            titles = found.titles(problem.lexicon)
            given = [titles[cluster] for cluster in found.assignment]
            scored = [row for row, key in enumerate(keys) if not (as_split and key in split)]
            predicted, true = ([names[row] for row in scored] for names in (given, truth))
            figures = score_discovery(predicted, true, set(split.values()) if as_split else ())
            return figures | {"K": len(set(given))}

        return problem, score

    @property
    def classes(self):
        return len(set(embed(self.images).truth))

    def but(self, **changes):
        return replace(self, **changes)


@cache
def _names(file):
    return load_vocabulary(file, sensitive=False)


def _long_tail(truth, seed):
    """Rows whose class sizes fall geometrically, from the full size to a tenth of it."""
    classes = {}
    for row, name in enumerate(truth):
        classes.setdefault(name, []).append(row)
    order = random.Random(seed).sample(sorted(classes), len(classes))
    largest = min(map(len, classes.values()))
    sizes = (largest * 10 ** (-rank / (len(order) - 1)) for rank in range(len(order)))
    kept = (classes[name][: round(size)] for name, size in zip(order, sizes, strict=True))
    return sorted(row for rows in kept for row in rows)
