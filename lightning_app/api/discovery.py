"""`discover`, and `Catalogue`, which sorts new images into the categories that it found."""

import copy
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lightning_app.api import inputs
from lightning_app.api.calls import public_call, settings_from, takes
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import MODEL_SETTINGS, Categories
from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.job import run_batches, run_job
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.strings import Strings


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
    return _discover(_job(settings), images, features, keys)


class Catalogue:
    """The categories of an earlier discovery, loaded once, to sort new images into.

    An image's result does not depend on the other images in the call.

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
        self._job = _job(settings | {"into": earlier})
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
        return _discover(copy.copy(self._job), images, features, keys)

    @public_call()
    def save(self, folder: File) -> None:
        """Write catalogue.npz in `folder`, for `Catalogue(folder)` or `discover --into`."""
        models = {name: getattr(self._job.settings, name) for name in MODEL_SETTINGS}
        names = {name: _model_name(model) for name, model in models.items() if model}
        with staged_results(Path(folder).expanduser()) as stage:
            replace(self._classifier, model_names=names).save(stage)

    def __repr__(self) -> str:
        return f"<catalogue of {len(self.names):,} categories>"


def _model_name(model: File) -> str:
    """Return a hub name as it is, and a path in a form that works from any folder."""
    return str(Path(model).absolute() if Path(model).exists() else model)


def _job(keywords: dict[str, Any]) -> DiscoveryJob:
    given = {name: value for name, value in keywords.items() if value is not None}
    given["vocabulary"] = inputs.vocabulary(given.get("vocabulary"))
    given["labels"] = inputs.labels(given.get("labels"))
    if "into" in given:
        given = _earlier_run(given.pop("into")) | given
    settings = settings_from(DiscoverySettings, given)
    return DiscoveryJob(settings, Runtime.create(precision=settings.precision))


def _earlier_run(earlier: File | Categories) -> dict[str, Any]:
    """Return the settings that name an earlier run's catalogue and its models."""
    if isinstance(earlier, Categories) and earlier._folder:
        earlier = earlier._folder
    if isinstance(earlier, Categories):
        if not earlier._as_earlier:
            raise InputError("A result of embeddings has no catalogue: discover from the images.")
        return earlier._as_earlier
    if not isinstance(earlier, str | os.PathLike):
        raise InputError("Give a result of `discover`, or the folder that it wrote.")
    folder, models = RunFolder(Path(earlier).expanduser()), {}
    # Without a config, the default models are still checked against the catalogue's digests.
    with suppress(InputError, LookupError):
        stored = folder.config["model"]["init_args"]
        models = {name: folder.find_file(stored[name]) for name in MODEL_SETTINGS if stored[name]}
    return {**models, **Classifier.load(folder.path).model_names, "into": folder.path}


def _discover(job: DiscoveryJob, images: Any, features: Any, keys: Any) -> Categories:
    if not (given := inputs.embedding_rows(images, features, keys)):
        run_job(job, source := inputs.source(images))
        return Categories.of(job, source, job.images)
    job.check_embeddings(given)
    embeddings = torch.from_numpy(given.embeddings).half()
    features = embeddings if given.features is None else torch.from_numpy(given.features).half()
    names = Strings(given.rows)
    embedded = EmbeddedImages.numbered(embeddings, features)._replace(keys=names, pictures=names)
    run_batches(job, [embedded])
    return Categories.of(job, given, embedded)
