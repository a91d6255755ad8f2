"""What a finished run's folder does not hold: its images' embeddings, and an audit's labels."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lightning_app.curation.classes import classes_and_splits
from lightning_app.data.labels import read_labels
from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.defaults import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.embedding.tuned import TunedEncoder
from lightning_app.errors import InputError
from lightning_app.jobs.checkpoints import find_checkpoint
from lightning_app.outputs.exports.embeddings import RunVectors
from lightning_app.outputs.exports.splits import TRAIN
from lightning_app.outputs.locating import CHANGED, moved_keys
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.decisions import Decision, latest
from lightning_app.results.run import Run
from lightning_app.tagging.checkpoint import read_header
from lightning_app.tagging.checkpoint_file import read_checkpoint
from lightning_app.vectors.graph import embed_graph


def audited_run(folder: RunFolder) -> Run:
    """Return the user's own labels and splits, without what an audit flagged or they dropped."""
    source, pictures = folder.located
    own_labels, reasons, duplicates = _audited_images(folder)
    keys, file = sorted(own_labels), folder.settings.get("labels")
    given = read_labels(Path(folder.find_file(file))) if file else None
    classes, found_splits = classes_and_splits(source, keys, [own_labels[it] for it in keys], given)

    # The user's decisions override the findings.
    of_audit = (it for it in folder.decisions() if it.command == "audit")
    holding = {it.picture: it for it in latest(of_audit).values()}
    decided = {key: holding[pictures[key]] for key in keys if pictures[key] in holding}
    kept = {key: it for key, it in decided.items() if it.verdict in ("kept", "relabelled")}
    reasons = {key: reason for key, reason in reasons.items() if key not in kept}
    reasons |= {key: "you dropped it" for key, it in decided.items() if it.verdict == "dropped"}
    duplicates = _without_kept(duplicates, kept)
    if not classes.names and not any(decision.name for decision in kept.values()):
        raise InputError("The images have no labels: audit class folders, or give audit --labels.")

    labels, splits = {}, {}
    for row, key in enumerate(keys):
        if not (name := (key in kept and kept[key].name) or classes.name_of(row)):
            reasons.setdefault(key, "it has no label")
        elif key not in reasons:
            labels[key], splits[key] = [((name,), 1.0)], found_splits[row] or TRAIN
    run = Run.of("audit", labels, outliers=np.zeros(len(labels), bool), duplicates=duplicates)
    splits = splits if len(set(splits.values())) > 1 else {}
    return replace(run, skipped=list(reasons.items()), splits=splits)


def _audited_images(folder: RunFolder) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """Return by key: the labels, the reasons to leave out, and each duplicate's original."""
    findings, (source, pictures) = folder.tables(), folder.located
    moves = moved_keys(folder.found, pictures)  # A finding follows its picture.
    reasons = {moves.get(key, key): reason for key, reason in findings.skipped}
    duplicates = {moves.get(a, a): moves.get(b, b) for a, b in findings.duplicates.items()}
    # `pictures` has "" for an image that has changed, and no entry for an unreadable one.
    reasons |= {key: CHANGED for key in folder.found.keys if pictures.get(key) == ""}
    labels, unreadable = {}, {}
    for sample in tqdm(source.deferred().read(), "Reading", len(source), delay=1):
        if sample.key in pictures:
            labels[sample.key] = sample.label or ""
        else:  # As in the audit, a folder of other files is not a class.
            unreadable[sample.key] = sample.error or "it is not a readable image"
    flagged = {*reasons, *duplicates, *duplicates.values()}
    if flagged and flagged.isdisjoint([*labels, *unreadable]):
        raise InputError(f"The audit's images, such as {min(flagged)}, are gone: audit them again.")
    return labels, unreadable | reasons, duplicates


def _without_kept(duplicates: Mapping[str, str], kept: Mapping[str, Decision]) -> dict[str, str]:
    """Return each duplicate's original, where every picture that the user `kept` is an original.

    One file stands for such a picture. Its exact copies, and their duplicates, point to that file.
    """
    involved = kept.keys() & {*duplicates, *duplicates.values()}
    # Prefer the file that the user decided on, and then the one that the audit would keep.
    copies = sorted(involved, key=lambda key: (key != kept[key].key, key in duplicates, key))
    preferred = {kept[key].picture: key for key in reversed(copies)}
    chosen = {key: preferred[kept[key].picture] for key in copies}
    originals = {key: chosen.get(best, best) for key, best in duplicates.items()} | chosen
    return {key: original for key, original in originals.items() if key != original}


def embed_run(folder: RunFolder, keys: Container[str], source: Source | None = None) -> RunVectors:
    """Embed the images in `keys` with the run's models. They are normally all in the cache."""
    encoders, models = encoders_of(folder)
    images = embed_all(source := source or folder.source, encoders)
    in_run = np.array([key in keys for key in images.keys])
    if not in_run.any():
        raise InputError("None of the run's images can be read: restore the files.")
    rows: Any = slice(None) if in_run.all() else in_run  # A slice makes no copy.
    features = images.features[rows] if "features" in models else None
    return RunVectors(images.keys[rows], images.embeddings[rows], features, source, models)


def encoders_of(folder: RunFolder) -> tuple[dict[str, ImageEncoder], dict[str, str]]:
    """Return a run's encoders of "embeddings" and any "features", and their models' names."""
    settings = folder.settings
    runtime = Runtime.create(precision=settings.get("precision", "auto"))
    models = {"embeddings": settings.get("vision_language", DEFAULT_VISION_LANGUAGE)}
    checkpoint = settings.get("checkpoint") or folder.config.get("ckpt_path")
    if folder.state.command == "tag" and checkpoint:  # It names its own model.
        path = find_checkpoint(folder.find_file(checkpoint))
        models["embeddings"] = read_header(read_checkpoint(path))[0].vision_language
    encoders = {"embeddings": ImageEncoder(folder.find_file(models["embeddings"]), runtime)}
    if folder.state.command != "tag" and checkpoint:
        models["features"] = checkpoint
        encoders["features"] = TunedEncoder(Path(folder.find_file(checkpoint)), runtime)
    elif settings.get("self_supervised") and settings.get("method") != "zero-shot":
        models["features"] = settings["self_supervised"]
        encoders["features"] = ImageEncoder(folder.find_file(models["features"]), runtime)
    return encoders, models


def embed_all(source: Source, encoders: Mapping[str, ImageEncoder]) -> EmbeddedImages:
    """Embed a whole collection in this process."""
    batches = embed(source, encoders).with_progress("Embedding")
    return EmbeddedImages.concatenate(list(map(EmbeddedImages.from_batch, batches)))


def with_points(found: Run, images: EmbeddedImages) -> Run:
    """Add the graph embedding to a discovery as `points`, with zeros for a missing picture."""
    rows = {picture: row for row, picture in enumerate(images.pictures)}
    own_rows = np.array([rows.get(picture, -1) for picture in found.pictures])
    # Exact copies share a row, so that they do not fill each other's neighbourhoods.
    present, positions = np.unique(own_rows[own_rows >= 0], return_inverse=True)
    if not len(present):
        raise InputError("None of the run's images can be found: say where they are with --images.")
    distinct = embed_graph(images.embeddings[present], images.features[present]).numpy()
    points = np.zeros((len(own_rows), distinct.shape[1]), np.float16)
    points[own_rows >= 0] = distinct[positions]
    return replace(found, points=points)
