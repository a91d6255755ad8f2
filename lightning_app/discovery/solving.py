"""Building a `Problem` from embeddings and names, and running a method on it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.method import Method
from lightning_app.discovery.methods.zero_shot import ZeroShot
from lightning_app.discovery.options import Options
from lightning_app.discovery.priors import fit_priors
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.embedding.drafts import draft_if_faster
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import USUAL_SUBJECTS, Candidate, distinct, prompt
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows


def build_problem(
    images: EmbeddedImages,
    labels: Sequence[str | None],
    vocabulary: Sequence[Candidate],
    encoder: TextEncoder,
    *,
    is_users: bool = True,
    sensitive: bool = False,
    aspect: str = "subject",
    may_draft: bool = False,
) -> Problem:
    """Encode the names, and build a `Problem` on the device that discovery runs on.

    Args:
        images: N embedded images.
        labels: The name that the user gave each image, or None. These come first in the lexicon,
            as the user spelled them.
        vocabulary: The other names. A label that is among them takes its definition.
        encoder: The text encoder of the model that made `images.embeddings`.
        is_users: Whether the vocabulary is the user's own.
        sensitive: Allow WordNet's sensitive senses. A user's own names may always have them.
        aspect: What the vocabulary describes.
        may_draft: Only draft a long list of the user's. `solve` encodes the likely names exactly.
    """
    known = distinct(label for label in labels if label)
    class_of = {normalise(name): index for index, name in enumerate(known)}
    candidates = list(vocabulary)
    if known:
        first = {normalise(candidate.name): candidate for candidate in reversed(vocabulary)}
        own = [replace(first.get(normalise(it), Candidate(it)), name=it) for it in known]
        candidates = own + [it for it in vocabulary if normalise(it.name) not in class_of]
    texts = [candidate.prompt for candidate in candidates]
    if drafts := draft_if_faster(encoder, texts) if may_draft and is_users else None:
        vectors = drafts.vectors
    else:
        vectors = encoder(texts) if is_users else embed_texts(encoder, texts)
    if aspect == "place":
        vectors = _without_subjects(vectors, embed_texts(encoder, [*map(prompt, USUAL_SUBJECTS)]))
    classes = [class_of[normalise(label)] if label else UNLABELLED for label in labels]
    device = encoder.device if encoder.device.type == "cuda" else "cpu"  # MPS has no float64.
    settings = is_users, sensitive or is_users, len(known), aspect, drafts
    return Problem(
        UnitRows(images.embeddings.to(device)),
        UnitRows(images.features.to(device)),
        torch.tensor(classes, device=device),
        Lexicon(candidates, vectors.to(device), partial(embed_texts, encoder), *settings),
    )


def solve(problem: Problem, method: Method, options: Options) -> Discovery:
    """Check that `options.k` is feasible, and run the method. Labelled images keep their labels."""
    fit_priors(problem, method.tuning, options.seed)
    if not problem.unlabelled.any():
        return ZeroShot().discover(problem, options)
    if method.clusters and (k := options.k) is not None:
        require_names(len(set(problem.lexicon.names)), k)
        known, unlabelled = problem.known, int(problem.unlabelled.sum())
        if not known <= k <= problem.most_categories:
            raise InputError(
                f"{known:,} labelled classes and {unlabelled:,} unlabelled images cannot make "
                f"{k:,} categories: choose a k from {known:,} to {problem.most_categories:,}."
            )
    return method.discover(problem, options)


def require_names(names: int, k: int) -> None:
    """Raise `InputError` if there are fewer names than categories."""
    if k > names:
        raise InputError(
            f"{names:,} names are too few for {k:,} categories: lower k, or add to the vocabulary."
        )


def _without_subjects(vectors: Tensor, subjects: Tensor) -> Tensor:
    """Project `subjects` [S, D] out of names [V, D], so that not every dog is at a `kennel`."""
    mean = vectors.mean(0)
    axes = torch.linalg.qr((subjects - mean).T).Q
    return vectors - (vectors - mean) @ axes @ axes.T
