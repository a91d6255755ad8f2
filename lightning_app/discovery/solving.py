"""Building a `Problem` from embeddings and names, and running a method on it."""

from collections.abc import Sequence
from functools import partial

import torch

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.exact_names import encode_likely_names
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.method import Method
from lightning_app.discovery.methods.zero_shot import ZeroShot
from lightning_app.discovery.options import Options
from lightning_app.discovery.plain import PlainLexicon, plain_names
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.embedding.drafts import draft_if_faster
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import distinct, prompt
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows


def build_problem(
    images: EmbeddedImages,
    labels: Sequence[str | None],
    vocabulary: Sequence[str],
    encoder: TextEncoder,
    *,
    from_wordnet: bool = False,
    sensitive: bool = False,
    plain: bool = False,
) -> Problem:
    """Encode the names, and build a `Problem` on the device that discovery runs on.

    Args:
        images: N embedded images.
        labels: The name that the user gave each image, or None. These come first in the lexicon,
            as the user spelled them.
        vocabulary: The other names.
        encoder: The text encoder of the model that made `images.embeddings`.
        from_wordnet: Whether the vocabulary is WordNet's, and not the user's own.
        sensitive: Allow WordNet's sensitive senses. A user's own names may always have them.
        plain: As the default method does, prefer everyday words among WordNet's names, and only
            draft a long list of the user's own. `solve` then encodes the likely names exactly.
    """
    may_draft = plain and not from_wordnet
    plain, sensitive = plain and from_wordnet, sensitive or not from_wordnet
    if plain:
        vocabulary = plain_names(vocabulary, sensitive)
    known = distinct(label for label in labels if label)
    class_of = {normalise(name): index for index, name in enumerate(known)}
    names = known + [name for name in vocabulary if not known or normalise(name) not in class_of]
    texts = [prompt(name) for name in names]
    drafts = draft_if_faster(encoder, texts) if may_draft else None
    if drafts:
        vectors = drafts.vectors
    else:
        vectors = embed_texts(encoder, texts) if from_wordnet else encoder(texts)
    classes = [class_of[normalise(label)] if label else UNLABELLED for label in labels]
    device = encoder.device if encoder.device.type == "cuda" else "cpu"  # MPS has no float64.
    lexicon_class, encode = PlainLexicon if plain else Lexicon, partial(embed_texts, encoder)
    return Problem(
        UnitRows(images.embeddings.to(device)),
        UnitRows(images.features.to(device)),
        torch.tensor(classes, device=device),
        lexicon_class(
            names, vectors.to(device), encode, from_wordnet, sensitive, len(known), drafts
        ),
    )


def solve(problem: Problem, method: Method, options: Options) -> Discovery:
    """Check that `options.k` is feasible, and run the method. Labelled images keep their labels."""
    encode_likely_names(problem, method.tuning, options.seed)
    if not problem.unlabelled.any():
        return ZeroShot().discover(problem, options)
    if method.clusters and (k := options.k) is not None:
        require_names(len(problem.lexicon.names), k)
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
