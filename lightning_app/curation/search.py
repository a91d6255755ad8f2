"""Finding the images that best match a sentence or an example image."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.curation.sentences import parse_sentence
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.images import no_readable_images_error
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.regions import MAX_IMAGES_WITH_REGIONS, RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError

Matches = list[tuple[str, float]]  # the keys and scores of the best images, best first

_NEGATION_WEIGHT = 0.9  # Higher weights find fewer unwanted images, and fewer wanted ones.


class Query(NamedTuple):
    """What to find."""

    wanted: Tensor | None  # the embedding [D] of a text or an example; None if all is negated
    unwanted: Sequence[Tensor] = ()  # the embedding [D] of each negated phrase
    # The pictures of each of the user's names, and whether that name is wanted
    conditions: Sequence[tuple[Collection[str], bool]] = ()

    @classmethod
    def of(
        cls, text: str, embed_text: Callable[[str], Tensor], names: Mapping[str, Iterable[str]]
    ) -> Self:
        """Read a sentence, such as "Rex on a beach without people". `names` has their pictures."""
        wanted, unwanted, mentioned = parse_sentence(text, names)
        conditions = [(set(names[name]), is_wanted) for name, is_wanted in mentioned.items()]
        return cls(embed_text(wanted) if wanted else None, [*map(embed_text, unwanted)], conditions)

    def best(self, embeddings: Tensor, pictures: Sequence[str], top: int) -> Matches:
        """Return the `top` of some pictures, given their embeddings [N, D]."""
        return _top(zip(pictures, self.scores(embeddings, pictures), strict=True), top)

    def scores(self, embeddings: Tensor, pictures: Sequence[str]) -> list[float]:
        """Score images [N, D]. Those that meet more of the conditions score higher."""
        units = F.normalize(embeddings.float())
        scores = torch.ones(len(units)) if self.wanted is None else _cosines(units, self.wanted)
        if self.unwanted:
            negated = torch.stack([_cosines(units, vector) for vector in self.unwanted])
            scores -= _NEGATION_WEIGHT * negated.amax(0)
        for members, is_wanted in self.conditions:
            scores += torch.tensor([(it in members) == is_wanted for it in pictures])
        return (scores / (1 + len(self.conditions))).tolist()


class Searcher:
    """Embeds queries and images. Each tower is loaded when it is first needed, and then kept."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self._encoder = RegionCachingEncoder(model, runtime)  # so that `tag` encodes nothing again

    @cached_property
    def embed_text(self) -> Callable[[str], Tensor]:
        """The function from a text to its embedding [D]. A GPU is too slow to start for it."""
        encoder = TextEncoder(self.model, Runtime.create(torch.device("cpu")))
        return lambda text: encoder([text])[0]

    def embed_example(self, example: Source) -> Tensor:
        """Return the embedding [D] of a source's only image, or raise `InputError`."""
        [batch] = embed(example, {"": self._encoder})
        for key, reason in batch.skipped:
            raise InputError(f"Cannot read the example {key} ({reason}): give an image file.")
        return batch.embeddings[""][0]

    def search(
        self, source: Source, query: Query, top: int
    ) -> tuple[Matches, list[tuple[str, str]]]:
        """Return a source's `top` images, and the key and the reason of each unreadable one.

        Raises:
            InputError: If no image can be read.
        """
        if isinstance(source, EmbeddingRows) and not query.conditions:  # Batches are slower.
            return query.best(torch.from_numpy(source.embeddings), source.keys, top), []
        is_large = len(source) > MAX_IMAGES_WITH_REGIONS
        batches = embed(source, {"": self._pooled_encoder if is_large else self._encoder})
        skipped: list[tuple[str, str]] = []

        def scored() -> Iterator[tuple[str, float]]:
            for batch in batches.with_progress("Embedding", delay=3, leave=False):
                skipped.extend(batch.skipped)
                if samples := batch.samples:
                    scores = query.scores(batch.embeddings[""], [it.picture for it in samples])
                    yield from zip((it.key for it in samples), scores, strict=True)

        if not (best := _top(scored(), top)):
            raise no_readable_images_error(skipped)
        return best, sorted(skipped)

    @cached_property
    def _pooled_encoder(self) -> ImageEncoder:
        return ImageEncoder(self.model, self.runtime)


def _top(scored: Iterable[tuple[str, float]], top: int) -> Matches:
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
