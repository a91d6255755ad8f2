"""From embeddings, names and labels to a `Problem`, and from that to a method's answer."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from lightning_app.discovery import default, paper
from lightning_app.discovery.estimate import estimate_k
from lightning_app.discovery.initial import Granularity
from lightning_app.discovery.kmeans import UNLABELLED
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.plain import PlainLexicon, plain_names
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.rows import UnitRows
from lightning_app.discovery.tuning import Tuning
from lightning_app.encoders.index import embed_texts
from lightning_app.encoders.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.taxonomy.vocabulary import distinct, prompt
from lightning_app.taxonomy.wordnet import normalise

Method = Literal["default", "paper", "zero-shot", "upper-bound"]


def pose(
    images: Tensor,
    features: Tensor,
    labels: Sequence[str | None],
    vocabulary: Sequence[str],
    encoder: TextEncoder,
    from_wordnet: bool,
    sensitive: bool,
    plain: bool = False,
) -> Problem:
    """The labelled names come first in its lexicon, as the user spelled them.

    `plain` makes WordNet's vocabulary the default method's, of the words that people use.
    """
    if plain:
        vocabulary = plain_names(vocabulary, sensitive)
    known = distinct(label for label in labels if label)
    number = {normalise(name): place for place, name in enumerate(known)}
    names = known + [name for name in vocabulary if not known or normalise(name) not in number]
    texts = [prompt(name) for name in names]
    vectors = embed_texts(encoder, texts) if from_wordnet else encoder(texts)
    classes = torch.tensor([number[normalise(label)] if label else UNLABELLED for label in labels])
    device = encoder.device if encoder.device.type == "cuda" else "cpu"  # MPS has no float64.
    kind, encode = PlainLexicon if plain else Lexicon, partial(embed_texts, encoder)
    lexicon = kind(names, vectors.to(device), encode, from_wordnet, sensitive, len(known))
    views = UnitRows(images.to(device)), UnitRows(features.to(device))
    return Problem(*views, classes.to(device), lexicon)


def solve(
    problem: Problem,
    method: Method,
    k: int | None,
    granularity: Granularity,
    seed: int,
    options: paper.PaperOptions,
) -> Discovery:
    if method in {"zero-shot", "upper-bound"} or not problem.free.any():
        return paper.zero_shot(problem)
    if k is not None:
        _check_k(problem, k)
    if method == "default":
        return default.discover(problem, k, granularity, seed, Tuning())
    if k is None and problem.known > 1 and granularity == "normal":
        k = min(estimate_k(options.points(problem), problem.labels, seed), problem.most_categories)
    elif k is None:  # The paper has no estimate of its own for this case.
        k = len(default.discover(problem, None, granularity, seed, Tuning(rerank=0)).names)
    return paper.discover(problem, k, seed, options)


def require_names(names: int, k: int) -> None:
    if k > names:
        raise InputError(
            f"{names:,} names cannot name {k:,} categories: lower k, or add to the vocabulary."
        )


def _check_k(problem: Problem, k: int) -> None:
    require_names(len(problem.lexicon.names), k)
    known = problem.known
    if not known <= k <= problem.most_categories:
        raise InputError(
            f"{known:,} labelled classes and {int(problem.free.sum()):,} unlabelled images cannot "
            f"make {k:,} categories: choose a k from {known:,} to {problem.most_categories:,}."
        )
