"""What a caller may pass, checked and turned into what the modules take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lightning_app.data.listed import Listed
from lightning_app.data.shards import is_shard
from lightning_app.data.sources import Source, open_source
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import distinct, prompt

File = str | os.PathLike[str]
Images = File | Image.Image | Iterable[File | Image.Image]
Embeddings = np.ndarray | Tensor


def is_array(images: object) -> bool:
    """A NumPy array of paths is a list."""
    if isinstance(images, np.ndarray):
        return images.dtype.kind not in "OU"
    return isinstance(images, Tensor)


def source(images: Any) -> Source:
    """A listed path's key is the path as it was given, and a PIL image's is its position."""
    if isinstance(images, str | os.PathLike):
        if not Path(images).expanduser().is_file():
            return _with_images(open_source(_absolute(images)))
        images = [images]
    listed: dict[str, Path | Image.Image] = {}
    # A table or a dict would give its keys, which could pass for paths.
    is_list = isinstance(images, Iterable) and not isinstance(
        images, pd.DataFrame | Mapping | bytes
    )
    for position, image in enumerate(images if is_list else [images]):
        if isinstance(image, Image.Image):
            listed[str(position)] = image
        elif isinstance(image, str | os.PathLike):
            listed[str(os.fspath(image))] = Path(_absolute(image))
        else:
            raise InputError(
                f"Image {position} is of type {type(image).__name__}: give paths, PIL images, or "
                "one array of embeddings."
            )
    if listed and all(map(is_shard, listed)):
        return _with_images(open_source(list(map(str, listed.values()))))
    return _with_images(Listed(listed))


def unit_rows(array: Any) -> Tensor:
    """A float32 copy on the CPU."""
    if not is_array(array) or array.ndim != 2 or 0 in array.shape:
        raise InputError(
            "An array holds embeddings, a row for each image: give one of [N, D], or turn pixels "
            "into PIL images."
        )
    rows = array.detach() if isinstance(array, Tensor) else torch.from_numpy(array.astype("f4"))
    rows = rows.to("cpu", torch.float32)
    if len(bad := (~rows.isfinite().all(1) | ~rows.any(1)).nonzero()):
        raise InputError(f"Row {int(bad[0])} is all zeros or is not finite: leave it out.")
    return F.normalize(rows)


def check_width(embeddings: Tensor, encoder: TextEncoder) -> None:
    """Raise `InputError` if the embeddings cannot have come from the encoder's model."""
    width = embed_texts(encoder, [prompt("dog")]).shape[1]
    if embeddings.shape[1] != width:
        raise InputError(
            f"The embeddings are {embeddings.shape[1]} wide and the model's are {width}: "
            "name the model that made them as `vision_language`."
        )


def vocabulary(given: File | Iterable[str] | None) -> str | list[str] | None:
    """A file's path, or a list of distinct names."""
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    return None if given is None else _names(given, "vocabulary")


def tree(given: File | Iterable[str] | None) -> Tree | None:
    """A file's tree, or a flat one from a list. As in a file, a tag may be `name: definition`."""
    if given is None or isinstance(given, str | os.PathLike):
        return read_tree(os.fspath(given)) if given else None
    parts = (text.partition(": ") for text in _names(given, "tree"))
    return Tree(Tag(name, definition=definition) for name, _, definition in parts)


def labels(given: File | Mapping[Any, str] | None) -> str | dict[str, str] | None:
    """A file's path, or names by key. A key may be a path or a position. A blank is no label."""
    if given is None or isinstance(given, str | os.PathLike):
        return os.fspath(given) if given else None
    if not hasattr(given, "items"):
        raise InputError("`labels` maps keys to names: give a dict, or a CSV file.")
    present = {str(key): name for key, name in given.items() if name is not None and name == name}
    if not all(isinstance(name, str) for name in present.values()):
        raise InputError("`labels` has a name that is not text: give names, not class numbers.")
    return {key: name for key, name in present.items() if normalise(name)}


def _names(given: Any, argument: str) -> list[str]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
    if all(isinstance(name, str) for name in listed) and (kept := distinct(map(str, listed))):
        return kept
    raise InputError(f"`{argument}` must be a file, or a list of names as strings.")


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"There is no {what} {value!r}: choose from {', '.join(choices)}.")


def _absolute(path: File) -> str:
    """The exports must find the images even after the caller has changed directory."""
    return str(Path(path).expanduser().absolute())


def _with_images(source: Source) -> Source:
    if not len(source):
        raise InputError("There are no images: give at least one.")
    return source
