"""`tag`, and `Tagger`, which keeps its models loaded between calls."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from lightning_app.api import inputs
from lightning_app.api.calls import public_call, settings_from, takes
from lightning_app.api.inputs import Embeddings, Images
from lightning_app.api.results import Tags
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import given_batch
from lightning_app.jobs.job import run_batches, run_job
from lightning_app.jobs.settings import TagSettings
from lightning_app.jobs.tag import TagJob

_EMBEDDINGS_PER_BATCH = 2048  # 60 MB of scores for the default tree


@takes(TagSettings)
@public_call()
def tag(images: Images | Embeddings, *, keys: Iterable[Any] | None = None, **settings: Any) -> Tags:
    """Tag each image with the names in a tree or a list.

    A tag never scores higher than its parent, so an image that gets a tag also gets its ancestors.
    Embeddings are cached, and shared with `discover`. Nothing else is written. To tag many times
    without loading the models again, use `Tagger`. `tree` may also be a list of tags, each "name"
    or "name: definition".

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image, a file's
            bytes, an array of pixels, or a list of them; or an [N, D] array of embeddings from the
            `vision_language` model. Embeddings have no regions, so they give fewer tags.
        keys: With an array of embeddings, the key of each row. A `.npz` file has its own.

    Returns:
        A `Tags`, whose DataFrames list each image's tags, and the images that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> tagged = tag("photos/", tree=["dog", "church", "parachute"])
        >>> tagged.tags.pivot(index="key", columns="name", values="score")
    """
    own, opened = _settings(settings), _open(images, keys)  # Both fail before tags are encoded.
    return _tag(TagJob(own, Runtime.create(precision=own.precision)), opened)


class Tagger:
    """A tagger that is loaded once, and then called on any number of images.

    It takes the keyword arguments of `tag`. In a service that sees each image only once, give
    `cache_regions=False`.

    Example:
        >>> tagger = Tagger(tree=["dog", "church", "parachute"])
        >>> tagger(Path("new.jpg").read_bytes()).tags
    """

    @public_call()
    def __init__(self, **settings: Any) -> None:
        own = _settings(settings)
        self._job = TagJob(own, Runtime.create(precision=own.precision))

    @property
    def names(self) -> list[str]:
        """The names of all the tags, with each parent before its children."""
        return list(self._job.tagger.tree.names)

    @public_call()
    def __call__(
        self,
        images: Images | Embeddings,
        *,
        threshold: float | None = None,
        keys: Iterable[Any] | None = None,
    ) -> Tags:
        """Tag images. The arguments and the result are as for `tag`."""
        job = copy.copy(self._job)  # The copy shares the models, so that calls may overlap.
        if threshold is not None:
            job.settings = replace(job.settings, threshold=threshold)
        return _tag(job, _open(images, keys))

    def __repr__(self) -> str:
        return f"<tagger of {len(self.names):,} tags>"


def _settings(keywords: dict[str, Any]) -> TagSettings:
    return settings_from(TagSettings, keywords | {"tree": inputs.tree(keywords.get("tree"))})


def _tag(job: TagJob, images: Source) -> Tags:
    if isinstance(images, EmbeddingRows):
        job.check_embeddings(images)
        samples, size = list(map(Sample, images.rows)), _EMBEDDINGS_PER_BATCH
        parts = (samples[row : row + size] for row in range(0, len(samples), size))
        run_batches(job, [given_batch(images, part, ["views"]) for part in parts])
    else:
        run_job(job, images)
    return Tags(job.found, images)


def _open(images: Any, keys: Iterable[Any] | None) -> Source:
    return inputs.embedding_rows(images, keys=keys) or inputs.source(images)
