"""Labelled sets for the discovery benchmarks, embedded as `discover` embeds them."""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import torch
from tqdm import tqdm

from lightning_app.data.labels import gcd_split
from lightning_app.data.sources import open_source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.problem import build_problem
from lightning_app.embedding import stage
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.metrics.discovery import score_discovery
from lightning_app.strings import Strings
from lightning_app.taxonomy.words.vocabulary import (
    default_candidates,
    listed_candidates,
    load_candidates,
)


@cache
def embed(images, checkpoint=None):
    """In the source's order."""
    source = open_source(images)
    settings = DiscoverySettings(vocabulary=[], checkpoint=checkpoint)
    encoders = DiscoveryJob(settings, Runtime.create()).encoders()
    batches = tqdm(stage.embed(source, encoders), "Embedding", delay=5)
    keys, truth, embeddings, features, *_ = zip(
        *map(EmbeddedImages.from_batch, batches), strict=True
    )
    keys, truth = Strings(chain(*keys)), Strings(chain(*truth))
    return EmbeddedImages(keys, truth, torch.cat(embeddings), torch.cat(features), keys)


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
    plain: bool = False  # the default method's vocabulary, and not WordNet

    def prepare(self):
        """The problem, and a function from its answer to the figures."""
        keys, truth, *_ = embed(self.images, self.checkpoint)
        rows = _long_tail(truth, self.seed) if self.long_tailed else list(range(len(keys)))
        keys, truth = [keys[row] for row in rows], [truth[row] for row in rows]
        split = gcd_split(dict(zip(keys, truth, strict=True)), self.seed)
        labels = [split.get(key) if self.labelled else None for key in keys]
        is_users = bool(self.vocabulary or self.true_names)
        names = listed_candidates(sorted(truth)) if self.true_names else _names(self.vocabulary)
        if self.plain and not is_users:
            names = default_candidates("subject", sensitive=False)
        encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
        embedded = embed(self.images, self.checkpoint).subset(rows)
        problem = build_problem(
            embedded, labels, names, encoder, is_users=is_users, may_draft=self.plain
        )

        def score(found, as_split=self.labelled):
            """With `as_split`, only the images that the split leaves unlabelled count."""
            titles = found.titles(problem.lexicon)
            given = [titles[cluster] for cluster in found.assignments]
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
    return load_candidates(file, sensitive=False)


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
