"""`discover`, `tag` and `audit`, and the objects that keep their models loaded between calls."""

import copy
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_app.api import inputs
from lightning_app.api.calls import public_call, settings_from, takes
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import MODEL_SETTINGS, Audit, Categories, Tags
from lightning_app.discovery.catalogue import Classifier
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.jobs.audit import AuditJob
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.job import run_job
from lightning_app.jobs.settings import AuditSettings, DiscoverySettings, TagSettings
from lightning_app.jobs.tag import TagJob
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.run_folder import RunFolder


@takes(DiscoverySettings)
@public_call()
def discover(
    images: Images | Embeddings,
    *,
    features: Embeddings | None = None,
    keys: Iterable[Any] | None = None,
    **settings: Any,
) -> Categories:
    """Sort images into categories, and name each category.

    Embeddings are cached, so a later `discover` or `tag` on the same images does not encode them
    again. Nothing else is written, and the caller's random state is left unchanged.

    In place of a file or a name, `vocabulary` may be a list, `labels` a mapping from key to name,
    `method` an instance, and `into` an earlier result. A key is an image's path in the folder, its
    path as listed, or, for a PIL image or an embedding, its position.

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image, a file's
            bytes, an array of pixels, or a list of them; or an [N, D] array of embeddings from the
            `vision_language` model.
        features: An [N, F] array of the same images' features from a self-supervised model. Only
            for use with embeddings, which are otherwise clustered alone.
        keys: With an array of embeddings, the key of each row. A `.npz` file has its own.

    Returns:
        A `Categories`, whose DataFrames list the categories, each image's category, and the images
        that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> found = discover("photos/", k=3)
        >>> found.categories[["name", "size", "confidence"]]
    """
    run_job(job := _discovery_job(settings), inputs.source(images, features, keys))
    return Categories.of(job)


class Catalogue:
    """The categories of an earlier discovery, loaded once, to sort new images into.

    An image's result does not depend on the other images in the call, apart from a GPU's rounding.

    Args:
        earlier: A result of `discover`, or a folder that the command or `save` wrote.
        settings: `vision_language`, `self_supervised` or `checkpoint`, if the earlier run's model
            has moved, and `precision`.

    Raises:
        InputError: If the folder holds no catalogue, or the models are not the earlier run's.

    Example:
        >>> catalogue = Catalogue("runs/discover")
        >>> catalogue("new.jpg").images
    """

    @public_call()
    def __init__(self, earlier: File | Categories, **settings: Any) -> None:
        self._job = _discovery_job(settings | {"into": earlier})
        self._job.encoders()  # Check the models now, and share them between calls.
        assert self._job.earlier
        self._classifier = self._job.earlier

    @property
    def names(self) -> list[str]:
        """The names of all the categories, the largest first."""
        return list(dict.fromkeys(category.name for category in self._classifier.categories))

    @public_call()
    def __call__(
        self,
        images: Images | Embeddings,
        *,
        features: Embeddings | None = None,
        keys: Iterable[Any] | None = None,
    ) -> Categories:
        """Sort images into the categories. The arguments are as for `discover`.

        Returns:
            A `Categories` that lists only the categories that received an image.
        """
        run_job(job := copy.copy(self._job), inputs.source(images, features, keys))
        return Categories.of(job)

    @public_call()
    def save(self, folder: File) -> None:
        """Write catalogue.npz in `folder`, for `Catalogue(folder)` or `discover --into`."""
        models = {name: getattr(self._job.settings, name) for name in MODEL_SETTINGS}
        names = {name: _model_name(model) for name, model in models.items() if model}
        with staged_results(user_path(folder)) as stage:
            replace(self._classifier, model_names=names).save(stage)

    def __repr__(self) -> str:
        return f"<catalogue of {len(self.names):,} categories>"


@takes(TagSettings)
@public_call()
def tag(images: Images | Embeddings, *, keys: Iterable[Any] | None = None, **settings: Any) -> Tags:
    """Tag each image with the names in a tree or a list.

    A tag never scores higher than its parent, so an image that gets a tag also gets its ancestors.
    Only the cache is written, whose embeddings are shared with `discover`. To tag many times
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
    tag_settings = settings_from(TagSettings, settings)
    source = inputs.source(images, keys=keys)  # A mistake is reported before the tags are encoded.
    run_job(job := TagJob.create(tag_settings), source)
    return Tags(job.found, source)


class Tagger:
    """A tagger that is loaded once, and then called on any number of images.

    It takes the keyword arguments of `tag`. In a service that sees each image only once, give
    `cache_regions=False`.

    Example:
        >>> tagger = Tagger(tree=["dog", "church", "parachute"])
        >>> tagger(Path("new.jpg").read_bytes()).tags
    """

    @takes(TagSettings)
    @public_call()
    def __init__(self, **settings: Any) -> None:
        """Load the models, and encode the tags.

        Args:
        """
        self._job = TagJob.create(settings_from(TagSettings, settings))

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
        run_job(job, inputs.source(images, keys=keys))
        return Tags(job.found, job.source)

    def __repr__(self) -> str:
        return f"<tagger of {len(self.names):,} tags>"


@takes(AuditSettings)
@public_call()
def audit(images: Images, **settings: Any) -> Audit:
    """Find duplicates, labels that are probably wrong, and outliers.

    Embeddings are cached, and shared with `discover` and `tag`. Nothing else is written. `labels`
    may also be a mapping from key to name.

    Args:
        images: A folder, a glob pattern or shards, or a list of images.

    Returns:
        An `Audit`, whose DataFrames list the findings, and the images that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> findings = audit("photos/").findings
        >>> findings[findings.kind == "label"]
    """
    job = AuditJob.create(settings_from(AuditSettings, settings))
    run_job(job, inputs.source(images))
    return Audit(job.result)


def _discovery_job(keywords: Mapping[str, Any]) -> DiscoveryJob:
    given = {name: value for name, value in keywords.items() if value is not None}
    if "into" in given:
        given = _earlier_run(given.pop("into")) | given
    return DiscoveryJob.create(settings_from(DiscoverySettings, given))


def _earlier_run(earlier: File | Categories) -> dict[str, Any]:
    """Return the settings that name an earlier run's catalogue and its models."""
    if isinstance(earlier, Categories):
        if earlier._into_settings:
            return earlier._into_settings
        if not earlier._folder:
            raise InputError("A result of embeddings has no catalogue: discover from the images.")
        earlier = earlier._folder
    if not isinstance(earlier, str | os.PathLike):
        raise InputError("Give a result of `discover`, or the folder that it wrote.")
    folder, models = RunFolder(user_path(earlier)), {}
    # Without a config, the default models are still checked against the catalogue's digests.
    with suppress(InputError):
        stored = folder.settings
        models = {it: folder.find_file(stored[it]) for it in MODEL_SETTINGS if stored.get(it)}
    return {**models, **Classifier.load(folder.path).model_names, "into": folder.path}


def _model_name(model: File) -> str:
    """Return a hub name as it is, and a path in a form that works from any folder."""
    return str(Path(model).absolute() if Path(model).exists() else model)
