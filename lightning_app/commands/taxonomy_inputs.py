"""Read the inputs of `taxonomy build` and `add`: tag lists, `discover` results and images."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.outputs.results_folder import is_unedited_result
from lightning_app.results.decisions import RECORD
from lightning_app.taxonomy.io.entries import Entry
from lightning_app.taxonomy.io.json_format import MAX_NAME_LENGTH
from lightning_app.taxonomy.io.paths import expand_arrows
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import normalise

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)

_CATEGORIES = "categories.csv"
_PATH_PATTERN = re.compile(r".*([/\\].*|\.(txt|csv|tsv|json))", re.IGNORECASE)
_MAX_BATCHES, _BATCH_SIZE = 10, 50


def read_arguments(arguments: Sequence[str]) -> list[Tag]:
    """Return the tags from all arguments, in order.

    Each argument is a file, a folder that `discover` wrote, or a tag as `name[: definition]`,
    whose name may be a path such as `animal > dog`.
    """
    tags: list[Tag] = []
    for argument in arguments:
        if _is_path(argument):
            start = len(tags)
            for tag in read_tags(user_path(argument)):
                tags.append(replace(tag, parent=tag.parent + start) if tag.parent >= 0 else tag)
        elif normalise(argument) and argument.isprintable():
            name, _, definition = argument.partition(": ")
            for entry in expand_arrows([Entry(1, name.strip(), definition=definition.strip())]):
                if len(entry.name) > MAX_NAME_LENGTH:
                    raise InputError(f"A name has over {MAX_NAME_LENGTH} characters: shorten it.")
                parent = len(tags) - 1 if entry.parent else -1
                tags.append(Tag(entry.name, parent, entry.definition))
        else:
            raise InputError(
                f"{argument!r} is not a valid name: give a word or a phrase on one line."
            )
    return tags


def _is_path(argument: str) -> bool:
    path = user_path(argument)
    # Path.is_file would raise an error for a tag that is longer than a file's name may be.
    exists = any(map(os.path.isfile, [path, path / _CATEGORIES]))
    return exists or bool(_PATH_PATTERN.fullmatch(argument))


def read_tags(path: Path) -> list[Tag]:
    """Read tags from a `discover` output folder or a tree file. Only flat lists may repeat."""
    if not path.is_dir():
        return list(read_tree(path, allow_repeats=True).tags)
    if not (path / _CATEGORIES).is_file():
        raise InputError(f"{path} has no {_CATEGORIES}: give a folder that `discover` wrote.")
    has_decisions = (path / RECORD).exists() or not is_unedited_result(path / "images.csv")
    if not (has_decisions and is_unedited_result(path / _CATEGORIES)):  # Edits there count too.
        return read_tags(path / _CATEGORIES)
    from lightning_app.outputs.current_tables import current_tables  # It imports torch.

    with current_tables(path) as tables:
        return read_tags(tables / _CATEGORIES)


def similarities(images: list[str], model: str, texts: list[str]) -> "np.ndarray":
    """Return the cosines [images, texts] between texts and a fixed sample of up to 500 images."""
    import torch
    from tqdm import tqdm

    from lightning_app.data.batches import RankShare
    from lightning_app.data.images import no_readable_images_error
    from lightning_app.data.sources import open_source
    from lightning_app.embedding.regions import RegionCachingEncoder
    from lightning_app.embedding.runtime import Runtime
    from lightning_app.embedding.stage import embed
    from lightning_app.embedding.text import TextEncoder

    shuffled, runtime = RankShare(open_source(images), _BATCH_SIZE, seed=0), Runtime.create()
    text_encoder = TextEncoder(model, runtime)
    batches = embed(shuffled, {"pooled": RegionCachingEncoder(model, runtime)})
    count = min(len(batches), _MAX_BATCHES)
    sample = list(tqdm(islice(batches, count), "Encoding images", count, delay=1))
    vectors = [batch.embeddings["pooled"].float() for batch in sample if batch.samples]
    skipped = [pair for batch in sample for pair in batch.skipped]
    if not vectors:
        raise no_readable_images_error(skipped)
    if skipped:
        log.warning("Skipped %d unreadable, such as %s: %s", len(skipped), *min(skipped))
    unit_vectors = torch.nn.functional.normalize(torch.cat(vectors), dim=-1)
    return (unit_vectors @ text_encoder(texts, "senses").T).numpy()
