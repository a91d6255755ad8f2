"""`discover` and `tag` for notebooks and scripts. They run the commands' own pipelines."""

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

_SCORED_AT_ONCE = 2048  # 60 MB of scores for the default tree


# Building a model or a data loader draws from torch's generator, whose state is the caller's.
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
    """Sort images into categories and name them.

    Args:
        images: A folder or shards; a list of paths and PIL images; or an [N, D] array of
            `vision_language`'s embeddings.
        k: The number of categories. Without it, it is estimated.
        granularity: How broad the categories are when `k` is estimated.
        vocabulary: The names to choose from, or a file of them. Without it, WordNet's nouns.
        labels: Names for some of the images, by key, or a CSV of key,name.
        method: `default` is the most accurate. `paper` is the published method, and `zero-shot`
            its baseline. Or your own `Method`, as an instance or a class path.
        sensitive: Allow names that guess about a person, such as kinship or religion, and slurs.
        features: With embeddings, the same images' [N, F] from a self-supervised model.
        vision_language: A CLIP- or SigLIP-family model. Without it, SigLIP 2.
        self_supervised: Any transformers or timm backbone. Without it, DINOv2.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        seed: For the clustering.

    Returns:
        The categories and each image's name, as DataFrames.

    Raises:
        InputError: If an argument or a file cannot be used.
    """
    inputs.check_choice("granularity", granularity, get_args(Granularity))
    if not isinstance(k, Integral | None) or not isinstance(seed, Integral):
        raise InputError("k and seed must be whole numbers.")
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
        raise InputError("`features` goes with precomputed embeddings: leave it out for images.")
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
    """Give every image its tags, along a tree.

    Args:
        images: A folder or shards; a list of paths and PIL images; or an [N, D] array of
            `vision_language`'s embeddings.
        tree: A tree's file, or a list of tags, each `name` or `name: definition`. Without it, the
            checkpoint's or the default tree.
        threshold: The score, from 0 to 1, at which an image gets a tag.
        sensitive: Allow the default tree's guesses about people, such as kinship or religion.
        vision_language: A CLIP- or SigLIP-family model. Without it, SigLIP 2.
        checkpoint: A tagger that `fit` trained. It brings its own models.

    Returns:
        Each image's tags, as a DataFrame.

    Raises:
        InputError: If an argument or a file cannot be used.
    """
    check_threshold(threshold)
    own_tree, runtime = inputs.tree(tree), Runtime.create()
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
    tagger = ImageTagger(encoders, trained, own_tree, sensitive)
    parts = [tagger.tag(batch, threshold) for batch in tqdm(batches, "Tagging", delay=1)]
    return Tags(Tagged.concatenate(parts), source)


def _discover_embeddings(settings: DiscoverySettings, given: Any, features: Any) -> Categories:
    embeddings = inputs.unit_rows(given)
    features = embeddings if features is None else inputs.unit_rows(features)
    if len(features) != len(embeddings):
        raise InputError(f"`features` needs a row for each of the {len(embeddings):,} embeddings.")
    discoverer = Discoverer(settings, Runtime.create(), len(embeddings))
    inputs.check_width(embeddings, discoverer.text_encoder)
    keys, no_truth = Strings(map(str, range(len(embeddings)))), Strings([""] * len(embeddings))
    embedded = EmbeddedImages(keys, no_truth, embeddings.half(), features.half())
    return Categories(discoverer(embedded).findings, [], None)


def _as_batches(given: Any, encoders: TaggerEncoders) -> list[Batch]:
    """Precomputed embeddings as batches of views. The whole image is also its only region."""
    if not encoders.architecture.in_text_space:
        raise InputError("This checkpoint has its own image encoder: give it images.")
    embeddings = inputs.unit_rows(given)
    inputs.check_width(embeddings, encoders.text)
    views = embeddings[:, None].expand(-1, 2, -1)
    samples = [Sample(str(row)) for row in range(len(views))]
    parts = (slice(row, row + _SCORED_AT_ONCE) for row in range(0, len(views), _SCORED_AT_ONCE))
    return [Batch(samples[part], {"views": views[part]}, []) for part in parts]


def _given_paths(**files: File | None) -> dict[str, Any]:
    """The arguments that are not None, as strings. The others keep their defaults."""
    return {name: os.fspath(file) for name, file in files.items() if file is not None}
