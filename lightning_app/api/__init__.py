"""`discover` and `tag` for notebooks and scripts: short ways into the commands' own modules."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Literal

import torch

from lightning_app.api import inputs
from lightning_app.api.guest import as_guest, predict
from lightning_app.api.inputs import Embeddings, File, Images
from lightning_app.api.results import Categories, Tags
from lightning_app.commands.checkpoints import find_checkpoint, read_checkpoint
from lightning_app.discovery.default import Granularity
from lightning_app.encoders.image import Batch
from lightning_app.errors import InputError
from lightning_app.images import Sample
from lightning_app.modules.discovery import CategoryDiscoveryModule, Embedded
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.modules.tagger_results import Prediction, Tagged
from lightning_app.strings import Strings

__all__ = ["Categories", "Tags", "discover", "tag"]

_SCORED_AT_ONCE = 2048  # 60 MB of scores for the default tree


@as_guest()
def discover(
    images: Images | Embeddings,
    *,
    k: int | None = None,
    granularity: Granularity = "normal",
    vocabulary: File | Iterable[str] | None = None,
    labels: File | Mapping[Any, str] | None = None,
    method: Literal["default", "paper", "zero-shot"] = "default",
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
            its baseline.
        sensitive: Allow WordNet's names for race, religion, sexuality and illness, and its slurs.
        features: With embeddings, the same images' [N, F] from a self-supervised model.
        vision_language: A CLIP- or SigLIP-family model. Without it, the command's.
        self_supervised: Any transformers or timm backbone. Without it, the command's.
        checkpoint: A backbone fine-tuned by gcd.yaml, to use in place of `self_supervised`.
        seed: For the clustering.
    """
    inputs.check_choice("granularity", granularity, ["coarse", "normal", "fine"])
    inputs.check_choice("method", method, ["default", "paper", "zero-shot"])
    if not isinstance(k, Integral | None) or not isinstance(seed, Integral):
        raise InputError("k and seed are whole numbers: give ints.")
    module = CategoryDiscoveryModule(
        method,
        None if k is None else int(k),
        granularity,
        sensitive=sensitive,
        seed=int(seed),
        write=False,
        **_paths(
            vision_language=vision_language, self_supervised=self_supervised, checkpoint=checkpoint
        ),
    )
    if isinstance(vocabulary, str | os.PathLike):
        module.vocabulary = os.fspath(vocabulary)
    elif vocabulary is not None:
        module.vocabulary, module.names = "a list", inputs.names(vocabulary, "vocabulary")
    if isinstance(labels, str | os.PathLike):
        module.labels = os.fspath(labels)
    elif labels is not None:
        module.given = inputs.labels(labels)

    if not inputs.is_array(images):
        if features is not None:
            raise InputError("`features` goes with ready embeddings: leave it out for images.")
        source = inputs.source(images)
        predict(module, source)
        return Categories(module.findings, module.skipped, source)
    embeddings = inputs.unit_rows(images, inputs.text_width(module.vision_language))
    others = embeddings if features is None else inputs.unit_rows(features)
    if len(others) != len(embeddings):
        raise InputError(f"`features` needs a row for each of the {len(embeddings):,} embeddings.")
    keys = Strings(map(str, range(len(embeddings))))
    embedded = Embedded(keys, Strings([""] * len(keys)), embeddings.half(), others.half())
    return Categories(module.discover(embedded), [], None)


@as_guest()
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
        sensitive: Allow the default tree's tags on religion, illness, nudity and the like.
        vision_language: A CLIP- or SigLIP-family model. Without it, the command's.
        checkpoint: A tagger that `fit` trained. It brings its own models.
    """
    if not isinstance(threshold, Real):
        raise InputError(f"The threshold {threshold!r} is no score: give one from 0 to 1.")
    models = _paths(vision_language=vision_language)
    module = HyperbolicTaggerModule(threshold=threshold, sensitive=sensitive, write=False, **models)
    if isinstance(tree, str | os.PathLike):
        module.tree_file = os.fspath(tree)
    elif tree is not None:
        module.given = inputs.tree(tree)
    if checkpoint is not None:
        content = read_checkpoint(find_checkpoint(os.fspath(checkpoint)))
        module.on_load_checkpoint(content)
        module.load_state_dict(content["state_dict"])

    if inputs.is_array(images):
        return Tags(_tag_embeddings(module.eval(), images), None)
    source = inputs.source(images)
    predict(module, source)
    return Tags(module.tagged, source)


def _tag_embeddings(module: HyperbolicTaggerModule, embeddings: Embeddings) -> Tagged:
    settings = module.architecture
    if settings.train_backbone or not settings.shares_space:
        raise InputError("This checkpoint has its own image encoder: give it images.")
    views = inputs.unit_rows(embeddings, inputs.text_width(settings.vision_language))[:, None]
    prediction = None
    for rows in torch.arange(len(views)).split(_SCORED_AT_ONCE):
        scores = module.score(views[rows])
        prediction = prediction or Prediction(module.scorer.tree, module.threshold)
        prediction.add(Batch([Sample(str(row)) for row in rows.tolist()], {}, []), scores)
    assert prediction is not None
    return prediction.gather()


def _paths(**files: File | None) -> dict[str, Any]:
    """Those that were given. The others keep the module's defaults."""
    return {name: os.fspath(file) for name, file in files.items() if file is not None}
