"""What `taxonomy build` and `add` read: lists of tags, discovery's results, and images."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import normalise

_CATEGORIES = "categories.csv"
_LIKE_A_PATH = re.compile(r".*([/\\].*|\.(txt|csv|tsv|json))", re.IGNORECASE)
_MOST_IMAGES, _BATCH = 500, 32


def read_arguments(arguments: Sequence[str]) -> list[Tag]:
    """The tags of each argument in turn: a file, a folder that `discover` wrote, or a name."""
    tags: list[Tag] = []
    for argument in arguments:
        path = Path(argument)
        if _LIKE_A_PATH.fullmatch(argument) or path.is_file() or (path / _CATEGORIES).is_file():
            start = len(tags)
            tags += [
                replace(t, parent=t.parent + start) if t.parent >= 0 else t for t in read_tags(path)
            ]
        elif normalise(argument) and argument.isprintable():
            name, _, definition = argument.partition(": ")
            tags.append(Tag(name.strip(), definition=definition.strip()))
        else:
            raise InputError(f"{argument!r} is no name: give a word or a phrase on one line.")
    return tags


def read_tags(path: Path) -> list[Tag]:
    """A discover result, or any file that holds a tree. Only a plain list may repeat a name."""
    if path.is_dir():
        if not (path / _CATEGORIES).is_file():
            raise InputError(f"{path} has no {_CATEGORIES}: name a folder that `discover` wrote.")
        path /= _CATEGORIES
    return list(read_tree(path, allow_repeats=True).tags)


def similarities(images: list[str], model: str, texts: list[str]) -> np.ndarray:
    """Cosines [images, texts] for a fixed sample of the images."""
    import torch
    from tqdm import tqdm

    from lightning_app.datamodules.sources import open_source
    from lightning_app.encoders.image import Collate, ImageEncoder
    from lightning_app.encoders.precision import best_device
    from lightning_app.encoders.text import TextEncoder
    from lightning_app.images import none_readable

    source = open_source(images)
    encoder = ImageEncoder(model, best_device())
    total = min(len(source), _MOST_IMAGES)
    samples = iter(tqdm(islice(source.read(seed=0), total), "Encoding images", total, delay=1))
    vectors, skipped = [], []
    while chunk := list(islice(samples, _BATCH)):
        batch = Collate({"images": encoder})(chunk)
        skipped += batch.skipped
        if batch.samples:
            vectors.append(encoder.embed(batch.inputs["images"]).float())
    if not vectors:
        raise none_readable(skipped)
    if skipped:
        print(
            "Skipped {} unreadable, such as {}: {}".format(len(skipped), *min(skipped)),
            file=sys.stderr,
        )
    directions = torch.nn.functional.normalize(torch.cat(vectors), dim=-1)
    return (directions @ TextEncoder(model, best_device())(texts, "senses").T).numpy()
