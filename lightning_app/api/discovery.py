"""`discover`, and `Catalogue`, which sorts new images into the categories that it found."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, get_args

import torch
import yaml

from lightning_app.api import inputs
from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import Categories
from lightning_app.data.sources import Source
from lightning_app.discovery import catalogue
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Granularity, Options
from lightning_app.discovery.pipeline import Discoverer, DiscoverySettings
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.results_folder import staged_results
from lightning_app.strings import Strings

_MODEL_SETTINGS = ("vision_language", "self_supervised", "checkpoint")


# Building a model or a data loader uses torch's random generator, so restore the caller's state.
@torch.random.fork_rng(devices=[])
@as_input_errors()
def discover(
    images: Images | Embeddings,
    *,
    k: int | None = None,
    granularity: Granularity = "normal",
    vocabulary: File | Iterable[str] | None = None,
    labels: File | Mapping[Any, str] | None = None,
    method: str | Method = "default",
    sensitive: bool = False,
    features: Embeddings | None = None,
    vision_language: File | None = None,
    self_supervised: File | None = None,
    checkpoint: File | None = None,
    seed: int = 0,
    into: File | Categories | None = None,
    sample_size: int | None = None,
    fast: bool = False,
) -> Categories:
    """Sort images into categories, and name each category.

    Embeddings are cached, so a later `discover` or `tag` on the same images does not encode them
    again. Nothing else is written, and the caller's random state is left unchanged.

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image, a file's
            bytes, an array of pixels, or a list of them; or an [N, D] array of embeddings from the
            `vision_language` model.
        k: The number of categories, including labelled ones. By default, it is estimated.
        granularity: How broad the categories are when `k` is estimated: "coarse", "normal" or
            "fine".
        vocabulary: The names to choose from, as a list or a file with one on each line. By default,
            WordNet's nouns.
        labels: Known names for some of the images, as a mapping from key to name or a CSV file of
            key,name. A key is an image's path in the folder, its path as listed, or, for a PIL
            image or an embedding, its position.
        method: "default" is the most accurate. "paper" is the published method, and "zero-shot" is
            its baseline. Or your own `Method`, as an instance or a class path.
        sensitive: Allow slurs, and names that guess about a person, such as kinship or religion.
        features: An [N, F] array of the same images' features from a self-supervised model. Only
            for use with embeddings, which are otherwise clustered alone.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder. By default, SigLIP
            2.
        self_supervised: The transformers or timm backbone to cluster with, by hub name or folder.
            By default, DINOv2.
        checkpoint: A backbone from `fit --config gcd.yaml`, to use in place of `self_supervised`.
        seed: The seed for the clustering.
        into: An earlier result, or the folder of an earlier run. The images are sorted into its
            categories, as by `Catalogue`, instead of being clustered.
        sample_size: Find the categories in this many images and the labelled ones, then assign the
            others to them. By default, 200,000 for the default method and all for any other.
        fast: Run the vision-language model on only a few typical images, and estimate the rest
            from the self-supervised model. It is less accurate, and the result's `embeddings` are
            the self-supervised model's.

    Returns:
        A `Categories`, whose DataFrames list the categories, each image's category, and the images
        that could not be read.

    Raises:
        InputError: If an argument or a file cannot be used. The message says what to change.

    Example:
        >>> found = discover("photos/", k=3)
        >>> found.categories[["name", "size", "confidence"]]
    """
    inputs.check_choice("granularity", granularity, get_args(Granularity))
    if not isinstance(k, Integral | None) or not isinstance(seed, Integral):
        raise InputError(f"`k` and `seed` must be whole numbers, got {k!r} and {seed!r}.")
    if not isinstance(sample_size, Integral | None):
        raise InputError(f"`sample_size` must be a whole number, got {sample_size!r}.")
    models = inputs.given_paths(
        vision_language=vision_language, self_supervised=self_supervised, checkpoint=checkpoint
    )
    if into is not None:
        if any(given is not None for given in (k, labels, vocabulary)):
            raise InputError(
                "`into` reuses an earlier run's categories: leave out k, labels and vocabulary."
            )
        earlier = Catalogue(into, **models)
        if fast and "embeddings" in earlier._encoders:
            raise InputError("The earlier run was made without `fast`: leave it out.")
        return earlier(images, features=features)
    settings = DiscoverySettings(
        method=method,
        options=Options(None if k is None else int(k), granularity, int(seed)),
        vocabulary=inputs.vocabulary(vocabulary),
        labels=inputs.labels(labels),
        sensitive=sensitive,
        fast=fast,
        sample_size=None if sample_size is None else int(sample_size),
        **models,
    )
    if inputs.is_embeddings(images):
        embedded = _precomputed(images, features)
        discoverer = Discoverer(settings, Runtime.create(), len(embedded.keys))
        inputs.check_width(embedded.embeddings, discoverer.text_encoder)
        return Categories(discoverer(embedded).findings, embedded, None)
    source = _open_images(images, features)
    discoverer = Discoverer(settings, Runtime.create(), len(source))
    result = discoverer(_embed(source, discoverer.encoders()), source)
    origin = result.make_catalogue(), models
    return Categories(result.findings, result.images, source, origin)


class Catalogue:
    """The categories of an earlier discovery, loaded once, to sort new images into.

    An image's result does not depend on the other images in the call.

    Args:
        earlier: A result of `discover`, or a folder that the command or `save` wrote.
        vision_language: The earlier run's vision-language model, if it has moved. By default, the
            one in the result or in the folder's config.yaml, or else SigLIP 2.
        self_supervised: Likewise, its self-supervised model.
        checkpoint: Likewise, its backbone from `fit --config gcd.yaml`.

    Raises:
        InputError: If the folder holds no catalogue, or the models are not the earlier run's.

    Example:
        >>> catalogue = Catalogue("runs/discover")
        >>> catalogue("new.jpg").images
    """

    @as_input_errors()
    def __init__(
        self,
        earlier: File | Categories,
        *,
        vision_language: File | None = None,
        self_supervised: File | None = None,
        checkpoint: File | None = None,
    ) -> None:
        self._catalogue, models = _load(earlier)
        self._models = models | inputs.given_paths(
            vision_language=vision_language, self_supervised=self_supervised, checkpoint=checkpoint
        )
        settings = DiscoverySettings(into=self._catalogue, **self._models)
        self._encoders = Discoverer(settings, Runtime.create(), size=0).encoders()

    @property
    def names(self) -> list[str]:
        """The names of all the categories, the largest first."""
        return [category.name for category in self._catalogue.categories]

    @torch.random.fork_rng(devices=[])
    @as_input_errors()
    def __call__(
        self, images: Images | Embeddings, *, features: Embeddings | None = None
    ) -> Categories:
        """Sort images into the categories. The arguments are as for `discover`.

        Returns:
            A `Categories` that lists only the categories that received an image.
        """
        if inputs.is_embeddings(images):
            source, embedded = None, _precomputed(images, features)
            space = self._catalogue.space
            widths = len(space.image_mean), len(space.feature_mean)
            if (embedded.embeddings.shape[1], embedded.features.shape[1]) != widths:
                raise InputError(
                    "These categories need embeddings of {} dimensions and `features` of {}: give "
                    "both, or give the images.".format(*widths)
                )
        else:
            source = _open_images(images, features)
            embedded = _embed(source, self._encoders)
        findings = self._catalogue.sort(embedded.keys, embedded.embeddings, embedded.features)
        return Categories(findings, embedded, source, (self._catalogue, self._models))

    @as_input_errors()
    def save(self, folder: File) -> None:
        """Write catalogue.npz in `folder`, for `Catalogue(folder)` or `discover --into`."""
        with staged_results(Path(folder).expanduser()) as stage:
            self._catalogue.save(stage)

    def __repr__(self) -> str:
        return f"<catalogue of {len(self.names):,} categories>"


def _load(earlier: File | Categories) -> tuple[catalogue.Catalogue, dict[str, Any]]:
    """Return an earlier run's catalogue, and the settings that name its models."""
    if isinstance(earlier, Categories):
        if earlier._origin is None:
            raise InputError("A result of embeddings has no catalogue: discover from the images.")
        return earlier._origin
    if not isinstance(earlier, str | os.PathLike):
        raise InputError("Give a result of `discover`, or the folder that it wrote.")
    folder = Path(earlier).expanduser()
    loaded = catalogue.Catalogue.load(folder)
    try:
        settings = yaml.safe_load(read_text(folder / "config.yaml"))["model"]["init_args"]
        return loaded, {name: settings[name] for name in _MODEL_SETTINGS}
    except (FileNotFoundError, yaml.YAMLError, LookupError, TypeError):
        return loaded, {}  # The default models are still checked against the catalogue's digests.


def _open_images(images: Any, features: object) -> Source:
    if features is not None:
        raise InputError("`features` is only for precomputed embeddings: leave it out for images.")
    return inputs.source(images)


def _embed(source: Source, encoders: Mapping[str, ImageEncoder]) -> EmbeddedImages:
    batches = embed(source, encoders).with_progress("Embedding")
    return EmbeddedImages.concatenate(list(map(EmbeddedImages.from_batch, batches)))


def _precomputed(array: Any, features: Any) -> EmbeddedImages:
    """Validate the user's embeddings and optional features, and key them by row."""
    embeddings = inputs.unit_rows(array)
    features = embeddings if features is None else inputs.unit_rows(features)
    if len(features) != len(embeddings):
        raise InputError(f"`features` needs a row for each of the {len(embeddings):,} embeddings.")
    keys, no_truth = Strings(map(str, range(len(embeddings)))), Strings([""] * len(embeddings))
    return EmbeddedImages(keys, no_truth, embeddings.half(), features.half())
