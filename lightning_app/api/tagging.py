"""`tag`, and `Tagger`, which keeps its models loaded between calls."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from lightning_app.api import inputs
from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import Tags
from lightning_app.commands.checkpoints import find_checkpoint
from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.errors import InputError
from lightning_app.tagging.checkpoint import Architecture
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.pipeline import Tagged, check_threshold, load_tagger

_EMBEDDINGS_PER_BATCH = 2048  # 60 MB of scores for the default tree


@as_input_errors()
def tag(
    images: Images | Embeddings,
    *,
    tree: File | Iterable[str] | None = None,
    threshold: float = 0.5,
    sensitive: bool = False,
    vision_language: File | None = None,
    checkpoint: File | None = None,
) -> Tags:
    """Tag each image with the names in a tree or a list.

    A tag never scores higher than its parent, so an image that gets a tag also gets its ancestors.
    Embeddings are cached, and shared with `discover`. Nothing else is written. To tag many times
    without loading the models again, use `Tagger`.

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image, a file's
            bytes, an array of pixels, or a list of them; or an [N, D] array of embeddings from the
            `vision_language` model. Embeddings have no regions, so they give fewer tags.
        tree: A tree file, or a list of tags, each "name" or "name: definition". By default, the
            checkpoint's tree, or else the default tree.
        threshold: The minimum score, from 0 to 1, for an image to get a tag. 0 lists every tag.
        sensitive: Include the default tree's guesses about people, such as kinship or religion.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder. By default, SigLIP
            2. It is ignored with a checkpoint, which specifies its own models.
        checkpoint: A tagger from `fit --config hitag.yaml`. By default, tagging is zero-shot.

    Returns:
        A `Tags`, whose DataFrames list each image's tags, and the images that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> tagged = tag("photos/", tree=["dog", "church", "parachute"])
        >>> tagged.tags.pivot(index="key", columns="name", values="score")
    """
    check_threshold(threshold)
    opened = _open(images)  # A wrong path is reported before the tags are encoded.
    tagger = Tagger(
        tree=tree, sensitive=sensitive, vision_language=vision_language, checkpoint=checkpoint
    )
    return tagger._tag(opened, threshold)


class Tagger:
    """A tagger that is loaded once, and then called on any number of images.

    Args:
        tree: The tags, as for `tag`.
        sensitive: Include the default tree's guesses about people.
        vision_language: A CLIP- or SigLIP-family model, as for `tag`.
        checkpoint: A tagger from `fit --config hitag.yaml`. By default, tagging is zero-shot.
        cache_regions: Cache each image's regions, at 77 kB an image. Turn it off in a service that
            sees each image only once.

    Raises:
        InputError: If an argument or a file cannot be used.

    Example:
        >>> tagger = Tagger(tree=["dog", "church", "parachute"])
        >>> tagger(Path("new.jpg").read_bytes()).tags
    """

    @torch.random.fork_rng(devices=[])
    @torch.no_grad()
    @as_input_errors()
    def __init__(
        self,
        *,
        tree: File | Iterable[str] | None = None,
        sensitive: bool = False,
        vision_language: File | None = None,
        checkpoint: File | None = None,
        cache_regions: bool = True,
    ) -> None:
        user_tree, models = inputs.tree(tree), inputs.given_paths(vision_language=vision_language)
        file = None if checkpoint is None else find_checkpoint(os.fspath(checkpoint))
        model = file or Architecture(**models)
        self._tagger = load_tagger(model, Runtime.create(), user_tree, sensitive, cache_regions)
        self._encoders = self._tagger.encoders

    @property
    def names(self) -> list[str]:
        """The names of all the tags, with each parent before its children."""
        return list(self._tagger.tree.names)

    @as_input_errors()
    def __call__(self, images: Images | Embeddings, *, threshold: float = 0.5) -> Tags:
        """Tag images. The arguments and the result are as for `tag`."""
        check_threshold(threshold)
        return self._tag(_open(images), threshold)

    def __repr__(self) -> str:
        return f"<tagger of {len(self._tagger.tree):,} tags>"

    @torch.random.fork_rng(devices=[])
    @torch.no_grad()
    def _tag(self, images: Source | Tensor, threshold: float) -> Tags:
        batches: Iterable[Batch]
        if isinstance(images, Tensor):
            source, batches = None, _as_batches(images, self._encoders)
        else:
            source = images
            batches = embed(images, {"views": self._encoders.image}).with_progress("Tagging")
        parts = [self._tagger.tag(batch, threshold, keep_embeddings=True) for batch in batches]
        return Tags(Tagged.concatenate(parts), source)


def _open(images: Any) -> Source | Tensor:
    """Return validated embeddings [N, D] if that is what was given, or else the images' source."""
    return inputs.unit_rows(images) if inputs.is_embeddings(images) else inputs.source(images)


def _as_batches(embeddings: Tensor, encoders: TaggerEncoders) -> list[Batch]:
    """Convert precomputed embeddings to batches, with the whole image as its only region."""
    if not encoders.architecture.in_text_space:
        raise InputError("This checkpoint has its own image encoder: give images, not embeddings.")
    inputs.check_width(embeddings, encoders.text)
    views = embeddings[:, None].expand(-1, 2, -1)
    samples = [Sample(str(row)) for row in range(len(views))]
    size = _EMBEDDINGS_PER_BATCH
    parts = (slice(row, row + size) for row in range(0, len(views), size))
    return [Batch(samples[part], {"views": views[part]}, []) for part in parts]
