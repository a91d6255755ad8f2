"""Finding the images that are most similar to a text or to an example image."""

import heapq
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from lightning_app.data.images import no_readable_images_error
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.query import load_query_encoder
from lightning_app.embedding.regions import MAX_IMAGES_WITH_REGIONS, RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.errors import InputError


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
        """Return the embedding [D] of a query that `clean_query` returned."""
        return self._text_encoder(text)

    def embed_example(self, example: Source) -> Tensor:
        """Return the embedding [D] of a source's only image, or raise `InputError`."""
        [batch] = embed(example, {"": self._encoder})
        for key, reason in batch.skipped:
            raise InputError(f"Cannot read the example {key} ({reason}): give an image file.")
        return batch.embeddings[""][0]

    def search(self, source: Source, query: Tensor, top: int) -> Matches:
        """Find the `top` images of a source that are most similar to a query's embedding [D].

        Raises:
            InputError: If no image can be read.
        """
        is_large = len(source) > MAX_IMAGES_WITH_REGIONS
        batches = embed(source, {"": self._pooled_encoder if is_large else self._encoder})
        skipped: list[tuple[str, str]] = []

        def readable(batches: Iterable[Batch]) -> Iterator[tuple[list[str], Tensor]]:
            for batch in batches:
                skipped.extend(batch.skipped)
                if batch.samples:
                    yield [sample.key for sample in batch.samples], batch.embeddings[""]

        progress = batches.with_progress("Embedding", delay=3, leave=False)
        if not (best := most_similar(readable(progress), query, top)):
            raise no_readable_images_error(skipped)
        return Matches(best, sorted(skipped))

    @cached_property
    def _text_encoder(self) -> Callable[[str], Tensor]:
        return load_query_encoder(self.model, self.runtime)

    @cached_property
    def _pooled_encoder(self) -> ImageEncoder:
        return ImageEncoder(self.model, self.runtime)


def most_similar(
    batches: Iterable[tuple[Iterable[str], Tensor]], query: Tensor, top: int
) -> list[tuple[str, float]]:
    """Rank images by their cosine similarity to a query, holding one batch at a time.

    Args:
        batches: The keys and the embeddings [B, D] of each batch.
        query: An embedding [D].
        top: How many images to return.

    Returns:
        The best keys and their scores, best first, with ties in the order of their keys. A score
        is the cosine similarity, or 0 if that is negative.
    """
    unit = F.normalize(query.float(), dim=0)
    ranked = (
        (-cosine, key)
        for keys, embeddings in batches
        # A matrix product would round differently in each row, so copies of a photo would not tie.
        for key, cosine in zip(
            keys, (F.normalize(embeddings.float()) * unit).sum(1).tolist(), strict=True
        )
    )
    return [(key, min(max(0.0, -cost), 1.0)) for cost, key in heapq.nsmallest(top, ranked)]


def clean_query(text: str) -> str:
    """Compose a query's accents and collapse its white space. Raise `InputError` if it is empty."""
    if any(unicodedata.category(character) == "Cs" for character in text):
        raise InputError("The query is not valid Unicode: set your terminal's encoding to UTF-8.")
    if not (words := unicodedata.normalize("NFC", text).split()):
        raise InputError('The query is empty: say what to find, such as "a dog on a beach".')
    return " ".join(words)
