"""Finding the images that best match a sentence or an example image."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.curation.sentences import parse_sentence
from lightning_app.data.images import no_readable_images_error
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.query import load_query_encoder
from lightning_app.embedding.regions import MAX_IMAGES_WITH_REGIONS, RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.errors import InputError

# The user's names, each with the IDs of the images that have it: their rows, or their pictures.
Names = Mapping[str, Collection[Any]]

_NEGATION_WEIGHT = 0.9  # Higher weights find fewer unwanted images, and fewer wanted ones.


class Query(NamedTuple):
    """What to find.

    Attributes:
        wanted: The embedding [D] of a text or an example. None if everything is negated.
        unwanted: The embedding [D] of each negated phrase.
        conditions: The images' IDs for each of the user's names, and whether that name is wanted.
    """

    wanted: Tensor | None
    unwanted: Sequence[Tensor] = ()
    conditions: Sequence[tuple[Collection[Any], bool]] = ()

    def scores(self, embeddings: Tensor, ids: Sequence[Any]) -> Tensor:
        """Score images [N, D]. Those that meet more of the conditions score higher."""
        units = F.normalize(embeddings.float())
        scores = torch.ones(len(units)) if self.wanted is None else _cosines(units, self.wanted)
        if self.unwanted:
            negated = torch.stack([_cosines(units, vector) for vector in self.unwanted])
            scores -= _NEGATION_WEIGHT * negated.amax(0)
        for members, is_wanted in self.conditions:
            scores += torch.tensor([(it in members) == is_wanted for it in ids])
        return scores / (1 + len(self.conditions))


def sentence_query(text: str, embed_text: Callable[[str], Tensor], names: Names) -> Query:
    """Return the query for a sentence, which may have negations and the user's names."""
    wanted, unwanted, mentioned = parse_sentence(text, names)
    conditions = [(set(names[name]), is_wanted) for name, is_wanted in mentioned.items()]
    return Query(embed_text(wanted) if wanted else None, [*map(embed_text, unwanted)], conditions)


def rank_sentence(
    embeddings: Tensor, text: str, embed_text: Callable[[str], Tensor], names: Names, top: int
) -> list[tuple[int, float]]:
    """Return the rows and scores of the `top` images for a sentence, best first.

    Args:
        embeddings: [N, D], the whole images' embeddings by the vision-language model.
        text: A sentence, such as "Rex on a beach without people". It must not be blank.
        embed_text: That model's `Searcher.embed_text`.
        names: The rows that have each of the user's names, as `own_names` gives them.
        top: How many images to return.
    """
    rows = range(len(embeddings))
    scores = sentence_query(text, embed_text, names).scores(embeddings, rows)
    return best_scores(zip(rows, scores.tolist(), strict=True), top)


class Matches(NamedTuple):
    """The result of a search."""

    best: list[tuple[str, float]]  # the keys and scores of the best images, best first
    skipped: list[tuple[str, str]]  # the key of each unreadable image, and the reason


class Searcher:
    """Embeds queries and images. Each tower is loaded when it is first needed, and then kept.

    Args:
        model: A CLIP- or SigLIP-family model, by hub name or folder.
        runtime: Where and how it runs.
    """

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self._encoder = RegionCachingEncoder(model, runtime)  # so that `tag` encodes nothing again

    def embed_text(self, text: str) -> Tensor:
        """Return the embedding [D] of a text."""
        return self._text_encoder(text)

    def embed_example(self, example: Source) -> Tensor:
        """Return the embedding [D] of a source's only image, or raise `InputError`."""
        [batch] = embed(example, {"": self._encoder})
        for key, reason in batch.skipped:
            raise InputError(f"Cannot read the example {key} ({reason}): give an image file.")
        return batch.embeddings[""][0]

    def search(self, source: Source, query: Query, top: int) -> Matches:
        """Find the `top` images of a source for a query, which identifies images by picture.

        Raises:
            InputError: If no image can be read.
        """
        is_large = len(source) > MAX_IMAGES_WITH_REGIONS
        batches = embed(source, {"": self._pooled_encoder if is_large else self._encoder})
        skipped: list[tuple[str, str]] = []

        def scored() -> Iterator[tuple[str, float]]:
            for batch in batches.with_progress("Embedding", delay=3, leave=False):
                skipped.extend(batch.skipped)
                if samples := batch.samples:
                    scores = query.scores(batch.embeddings[""], [it.picture for it in samples])
                    yield from zip((it.key for it in samples), scores.tolist(), strict=True)

        if not (best := best_scores(scored(), top)):
            raise no_readable_images_error(skipped)
        return Matches(best, sorted(skipped))

    @cached_property
    def _text_encoder(self) -> Callable[[str], Tensor]:
        return load_query_encoder(self.model, self.runtime)

    @cached_property
    def _pooled_encoder(self) -> ImageEncoder:
        return ImageEncoder(self.model, self.runtime)


def best_scores(scored: Iterable[tuple[Any, float]], top: int) -> list[tuple[Any, float]]:
    """Return the `top` (key, score) pairs, with ties in key order and scores clipped to [0, 1]."""
    best = heapq.nsmallest(top, ((-score, key) for key, score in scored))
    return [(key, min(max(0.0, -cost), 1.0)) for cost, key in best]


def _cosines(units: Tensor, vector: Tensor) -> Tensor:
    if units.shape[1] != len(vector):
        raise InputError(
            f"The embeddings have {units.shape[1]} dimensions, but the model's have "
            f"{len(vector)}: pass the model that made them as `vision_language`."
        )
    # A matrix product would round differently in each row, so copies of a photo would not tie.
    return (units * F.normalize(vector.float(), dim=0)).sum(1)
