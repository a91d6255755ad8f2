"""`tag`, and `Tagger`, which keeps its models loaded between calls."""

import copy
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_app.api import inputs
from lightning_app.api.calls import public_call, settings_from, takes
from lightning_app.api.inputs import Embeddings, Images
from lightning_app.api.results import Tags
from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.jobs.job import run_batches, run_job
from lightning_app.jobs.settings import TagSettings
from lightning_app.jobs.tag import TagJob
from lightning_app.tagging.encoders import TaggerEncoders

_EMBEDDINGS_PER_BATCH = 2048  # 60 MB of scores for the default tree


@takes(TagSettings)
@public_call()
def tag(images: Images | Embeddings, **settings: Any) -> Tags:
    """Tag each image with the names in a tree or a list.

    A tag never scores higher than its parent, so an image that gets a tag also gets its ancestors.
    Embeddings are cached, and shared with `discover`. Nothing else is written. To tag many times
    without loading the models again, use `Tagger`. `tree` may also be a list of tags, each "name"
    or "name: definition".

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image, a file's
            bytes, an array of pixels, or a list of them; or an [N, D] array of embeddings from the
            `vision_language` model. Embeddings have no regions, so they give fewer tags.

    Returns:
        A `Tags`, whose DataFrames list each image's tags, and the images that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> tagged = tag("photos/", tree=["dog", "church", "parachute"])
        >>> tagged.tags.pivot(index="key", columns="name", values="score")
    """
    own, opened = _settings(settings), _open(images)  # Both fail before the tags are encoded.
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
    def __call__(self, images: Images | Embeddings, *, threshold: float | None = None) -> Tags:
        """Tag images. The arguments and the result are as for `tag`."""
        job = copy.copy(self._job)  # The copy shares the models, so that calls may overlap.
        if threshold is not None:
            job.settings = replace(job.settings, threshold=threshold)
        return _tag(job, _open(images))

    def __repr__(self) -> str:
        return f"<tagger of {len(self.names):,} tags>"


def _settings(keywords: dict[str, Any]) -> TagSettings:
    return settings_from(TagSettings, keywords | {"tree": inputs.tree(keywords.get("tree"))})


def _tag(job: TagJob, images: Source | Tensor) -> Tags:
    if isinstance(images, Tensor):
        run_batches(job, _as_batches(images, job.tagger.encoders))
    else:
        run_job(job, images)
    return Tags(job.found, job.source)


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
