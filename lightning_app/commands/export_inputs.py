"""What `export` needs beyond a run's tables: its images' embeddings, and an audit's labels."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lightning_app.commands.checkpoints import find_checkpoint
from lightning_app.curation.classes import classes_and_splits
from lightning_app.data.labels import read_labels
from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.embedding.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.outputs.exports.embeddings import Embedded
from lightning_app.outputs.exports.splits import TRAIN
from lightning_app.outputs.runs import Label, Run
from lightning_app.tagging.checkpoint import read_header
from lightning_app.tagging.checkpoint_file import read_checkpoint


def with_audited_labels(run: Run, config: Mapping[str, Any], source: Source) -> Run:
    """Give an audit's run the user's own labels and splits, for the images that it did not flag.

    Args:
        run: The audit, as `read_run` returns it.
        config: Its config.yaml, which may name a labels file.
        source: The images.
    """
    own, unreadable, reasons = {}, {}, dict(run.left_out)
    for sample in tqdm(source.read(), "Reading", len(source), delay=1):
        if sample.error:  # As in the audit, a folder of other files is not a class.
            unreadable[sample.key] = sample.error
        else:
            own[sample.key] = sample.label or ""
    audited = {*reasons, *run.duplicates, *run.duplicates.values()}
    if audited and audited.isdisjoint([*own, *unreadable]):
        raise InputError(f"The audit's images, such as {min(audited)}, are gone: audit them again.")
    keys, reasons = sorted(own), unreadable | reasons
    file = config["model"].get("init_args", {}).get("labels")
    given = read_labels(Path(file)) if file else None
    classes, found_splits = classes_and_splits(source, keys, [own[key] for key in keys], given)
    if not classes.names:
        raise InputError("The images have no labels: audit class folders, or give audit --labels.")
    labels, splits = {}, {}
    for row, key in enumerate(keys):
        if not (name := classes.name_of(row)):
            reasons.setdefault(key, "it has no label")
        elif key not in reasons:
            labels[key], splits[key] = [Label((name,), 1.0)], found_splits[row] or TRAIN
    splits = splits if len(set(splits.values())) > 1 else {}
    return replace(run, labels=labels, left_out=list(reasons.items()), splits=splits)


def embed_run(config: Mapping[str, Any], source: Source, keys: Container[str]) -> Embedded:
    """Embed a run's images with the models in its config. They are normally all in the cache.

    Args:
        config: The run's config.yaml.
        source: The images.
        keys: The run's images. Any that were added to `source` since are left out.
    """
    settings = config["model"].get("init_args", {})
    runtime = Runtime.create(precision=settings.get("precision", "auto"))
    models = {"embeddings": settings.get("vision_language", DEFAULT_VISION_LANGUAGE)}
    if "tree" in settings and config.get("ckpt_path"):  # A tagger's checkpoint names its own model.
        architecture, *_ = read_header(read_checkpoint(find_checkpoint(config["ckpt_path"])))
        models["embeddings"] = architecture.vision_language
    encoders = {"embeddings": ImageEncoder(models["embeddings"], runtime)}
    if settings.get("checkpoint"):
        models["features"] = settings["checkpoint"]
        encoders["features"] = TunedEncoder(Path(models["features"]), runtime)
    elif settings.get("self_supervised") and settings.get("method") != "zero-shot":
        models["features"] = settings["self_supervised"]
        encoders["features"] = ImageEncoder(models["features"], runtime)
    batches = embed(source, encoders).with_progress("Embedding")
    images = EmbeddedImages.concatenate(list(map(EmbeddedImages.from_batch, batches)))
    in_run = np.array([key in keys for key in images.keys])
    if not in_run.any():
        raise InputError("None of the run's images can be read: restore the files.")
    rows: Any = slice(None) if in_run.all() else in_run  # A slice makes no copy.
    features = images.features[rows] if "features" in models else None
    return Embedded(images.keys[rows], images.embeddings[rows], features, source, models)
