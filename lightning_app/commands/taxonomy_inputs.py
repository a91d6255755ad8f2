"""What `taxonomy build` and `add` read: lists of tags, discovery's results, and images."""

import csv
import io
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.tables import unguard
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.vocabulary import distinct
from lightning_app.taxonomy.wordnet import normalise

_CATEGORIES = "categories.csv"
_LIKE_A_PATH = re.compile(r".*([/\\].*|\.(txt|csv|json))", re.IGNORECASE)
_BARE_NAME = re.compile(r"(\w[^:\t]*)?\s*")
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
    text = read_text(path)
    if path.suffix.lower() == ".csv":
        return _categories(path, text)
    lines = text.split("\n")
    names = distinct(line.strip() for line in lines)
    if len(names) > 1 and all(map(_BARE_NAME.fullmatch, lines)):
        return [Tag(name) for name in names]
    return list(read_tree(path).tags)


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


def _categories(path: Path, text: str) -> list[Tag]:
    """A spreadsheet may have saved the table again, with its own separator or a title above."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [unguard(cell.strip()) for cell in row]) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path} is not a CSV file ({error}): check its quotes.") from None
        for start, (_, cells) in enumerate(rows):
            if "name" in (header := [cell.lower() for cell in cells]):
                if tags := _rows_as_tags(path, header, rows[start + 1 :]):
                    return tags
                raise InputError(f"{path} has no names: add a row for each.")
    raise InputError(f"{path} has no column headed name: add one, or give a plain .txt list.")


def _rows_as_tags(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> list[Tag]:
    tags = []
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        name, synset = row.get("name", ""), row.get("synset") or None
        if any(cells[len(header) :]) or (name and len(cells) < len(header)) or "\n" in name:
            raise InputError(
                f"{path}, line {line}: the cells do not fit the header: "
                f"give the row {len(header)} cells, with the name on one line."
            )
        if synset and not re.fullmatch(r"n\d{8}", synset):
            raise InputError(
                f"{path}, line {line}: {synset!r} is no id like n02084071: correct it."
            )
        if normalise(name):
            # Beside a synset, the definition is only its gloss.
            definition = "" if synset else row.get("definition", "")
            tags.append(Tag(name, definition=definition, synset=synset))
    return tags
