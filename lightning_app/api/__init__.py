"""`discover` and `tag` for notebooks and scripts. They run the same pipelines as the commands."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, get_args

import torch
from tqdm import tqdm

from lightning_app.api import inputs
from lightning_app.api.errors import as_input_errors
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import Categories, Tags
from lightning_app.commands.checkpoints import find_checkpoint, read_checkpoint
from lightning_app.data.images import Sample
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.method import Method
from lightning_app.discovery.options import Granularity, Options
from lightning_app.discovery.pipeline import Discoverer, DiscoverySettings
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.errors import InputError
from lightning_app.strings import Strings
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.pipeline import ImageTagger, Tagged, check_threshold

__all__ = ["Categories", "Tags", "discover", "tag"]

_EMBEDDINGS_PER_BATCH = 2048  # 60 MB of scores for the default tree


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
) -> Categories:
    """Sort images into categories, and name each category.

    Embeddings are cached, so a later `discover` or `tag` on the same images does not encode them
    again. Nothing else is written, and the caller's random state is left unchanged.

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image or a list of
            them; or an [N, D] array of embeddings from the `vision_language` model.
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
    settings = DiscoverySettings(
        method=method,
        options=Options(None if k is None else int(k), granularity, int(seed)),
        vocabulary=inputs.vocabulary(vocabulary),
        labels=inputs.labels(labels),
        sensitive=sensitive,
        **_given_paths(
            vision_language=vision_language, self_supervised=self_supervised, checkpoint=checkpoint
        ),
    )
    if inputs.is_array(images):
        return _discover_embeddings(settings, images, features)
    if features is not None:
        raise InputError("`features` is only for precomputed embeddings: leave it out for images.")
    source = inputs.source(images)
    discoverer = Discoverer(settings, Runtime.create(), len(source))
    batches = tqdm(embed(source, discoverer.encoders()), "Embedding", delay=1)
    embedded = EmbeddedImages.concatenate(list(map(EmbeddedImages.from_batch, batches)))
    return Categories(discoverer(embedded).findings, embedded.skipped, source)


@torch.random.fork_rng(devices=[])
@torch.no_grad()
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
    Embeddings are cached, and shared with `discover`. Nothing else is written.

    Args:
        images: A folder, a glob pattern or WebDataset shards; a path, a PIL image or a list of
            them; or an [N, D] array of embeddings from the `vision_language` model. Embeddings have
            no regions, so they give fewer tags.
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
    user_tree, runtime = inputs.tree(tree), Runtime.create()
    source = None if inputs.is_array(images) else inputs.source(images)
    if checkpoint is None:
        architecture = Architecture(**_given_paths(vision_language=vision_language))
        trained, encoders = None, TaggerEncoders(architecture, [], runtime)
    else:
        content = read_checkpoint(find_checkpoint(os.fspath(checkpoint)))
        trained = TrainedTagger.from_checkpoint(content)
        trained.modules().to(runtime.device).eval()
        encoders = TaggerEncoders(trained.architecture, trained.background, runtime)
    batches = embed(source, {"views": encoders.image}) if source else _as_batches(images, encoders)
    tagger = ImageTagger(encoders, trained, user_tree, sensitive)
    parts = [tagger.tag(batch, threshold) for batch in tqdm(batches, "Tagging", delay=1)]
    return Tags(Tagged.concatenate(parts), source)


def _discover_embeddings(settings: DiscoverySettings, array: Any, features: Any) -> Categories:
    embeddings = inputs.unit_rows(array)
    features = embeddings if features is None else inputs.unit_rows(features)
    if len(features) != len(embeddings):
        raise InputError(f"`features` needs a row for each of the {len(embeddings):,} embeddings.")
    discoverer = Discoverer(settings, Runtime.create(), len(embeddings))
    inputs.check_width(embeddings, discoverer.text_encoder)
    keys, no_truth = Strings(map(str, range(len(embeddings)))), Strings([""] * len(embeddings))
    embedded = EmbeddedImages(keys, no_truth, embeddings.half(), features.half())
    return Categories(discoverer(embedded).findings, [], None)


def _as_batches(array: Any, encoders: TaggerEncoders) -> list[Batch]:
    """Convert precomputed embeddings to batches, with the whole image as its only region."""
    if not encoders.architecture.in_text_space:
        raise InputError("This checkpoint has its own image encoder: give images, not embeddings.")
    embeddings = inputs.unit_rows(array)
    inputs.check_width(embeddings, encoders.text)
    views = embeddings[:, None].expand(-1, 2, -1)
    samples = [Sample(str(row)) for row in range(len(views))]
    size = _EMBEDDINGS_PER_BATCH
    parts = (slice(row, row + size) for row in range(0, len(views), size))
    return [Batch(samples[part], {"views": views[part]}, []) for part in parts]


def _given_paths(**files: File | None) -> dict[str, Any]:
    """Return the arguments that are not None, as strings. The others keep their defaults."""
    return {name: os.fspath(file) for name, file in files.items() if file is not None}
