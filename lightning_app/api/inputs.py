"""Validates the API's arguments, and converts them to the types that the pipelines take."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from lightning_app.data.embedding_rows import SUFFIXES, EmbeddingRows
from lightning_app.data.folder import find_files
from lightning_app.data.listed import Listed
from lightning_app.data.parquet import is_parquet
from lightning_app.data.patterns import expand
from lightning_app.data.remote import is_url
from lightning_app.data.shards import is_shard
from lightning_app.data.sources import Source, open_source
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import distinct

File = str | os.PathLike[str]
OneImage = File | Image.Image | bytes | np.ndarray | Tensor
Images = OneImage | Iterable[OneImage]
Embeddings = np.ndarray | Tensor

_CHANNELS = (1, 3, 4)


def source(images: Any, features: Any = None, keys: Any = None) -> Source:
    """Open folders, patterns, shards, embeddings, or a list of paths and images in memory."""
    if _is_array(images) and images.ndim < 3:  # It is too flat to be pixels in colour.
        return EmbeddingRows(_as_numpy(images), _as_numpy(features), keys)
    if features is not None or keys is not None:
        raise InputError("`features` and `keys` are only for an array of precomputed embeddings.")
    if not len(opened := _open(images)):
        raise InputError("There are no images: give at least one.")
    return opened


def _open(images: Any) -> Source:
    """Open one input or a list of inputs, and give each image a key.

    A list of only folders, patterns or shards gets the command line's keys. In any other list, a
    file's key is its path as given, a file in a folder gets `folder/file`, and an image in memory
    gets its position.
    """
    if isinstance(images, str | os.PathLike):
        name = absolute(images)
        if is_url(name) or Path(name).suffix.lower() in SUFFIXES or not Path(name).is_file():
            return open_source(name)
    # Iterating over a table or a dict yields its keys, which could be mistaken for paths.
    is_list = isinstance(images, Iterable) and not isinstance(
        images, str | pd.DataFrame | Mapping | bytes | bytearray | memoryview
    )
    if _is_array(images):
        is_list = images.ndim > 3
    listed = dict(starmap(_with_key, enumerate(images if is_list else [images])))
    if any(map(is_url, listed)):
        return open_source(list(map(absolute, listed)))
    matches = {key: found for key, it in listed.items() if (found := _matches(key, it))}
    if listed and all(key in matches or is_shard(key) or is_parquet(key) for key in listed):
        return open_source(list(map(absolute, listed)))
    expanded: dict[str, Path | Image.Image | bytes] = {}
    for key, image in listed.items():
        expanded |= _files_in(matches[key]) if key in matches else {key: image}
    return Listed(expanded)


def _with_key(position: int, image: Any) -> tuple[str, Path | Image.Image | bytes]:
    """Return the key of an image in a list, and the image in a form that `Listed` takes."""
    if isinstance(image, str | os.PathLike):
        return str(os.fspath(image)), Path(absolute(image))
    if isinstance(image, Image.Image):
        return str(position), image
    if isinstance(image, bytes | bytearray | memoryview):
        return str(position), bytes(image)
    if _is_array(image):
        return str(position), _from_pixels(image, position)
    raise InputError(
        f"Image {position} is of type {type(image).__name__}: give paths, PIL images, bytes, "
        "arrays of pixels, or one array of embeddings."
    )


def _matches(key: str, image: object) -> list[Path]:
    """Return what a listed folder or pattern names. A file, even a missing one, gives nothing."""
    if isinstance(image, Path) and not os.path.isfile(image):  # noqa: PTH113 (is_file can raise.)
        with suppress(InputError, OSError):
            return [path for path in expand(key) if path.is_dir() or path.absolute() != image]
    return []


def _files_in(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the absolute paths of these files, and of the files in these folders, by key."""
    files: list[Path] = []
    for path in paths:
        files += [path / key for key in find_files(path)[0]] if path.is_dir() else [path]
    return {str(file): file.absolute() for file in files}


def _from_pixels(array: np.ndarray | Tensor, position: int) -> Image.Image:
    """Convert RGB or grey pixels to an image. They are uint8, or floats from 0 to 1.

    The channels may come first or last. If both fit, a tensor's are first and an array's are last.
    """
    pixels = _as_numpy(array)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[0] in _CHANNELS:
        are_first = isinstance(array, Tensor) or pixels.shape[2] not in _CHANNELS
        pixels = np.moveaxis(pixels, 0, 2) if are_first else pixels
    if pixels.ndim != 3 or pixels.shape[2] not in _CHANNELS or not pixels.size:
        raise InputError(
            f"Image {position} has shape {list(array.shape)}: give pixels as [H, W], [H, W, C] or "
            "[C, H, W], with 1, 3 or 4 channels."
        )
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255.0).round().astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(
            f"Image {position} has {pixels.dtype} values from {pixels.min():g} to "
            f"{pixels.max():g}: give pixels as uint8, or as floats from 0 to 1."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).copy()


def _is_array(images: object) -> bool:
    """Return whether `images` is a tensor or a numeric array. An array of paths is not."""
    is_numeric = isinstance(images, np.ndarray) and images.dtype.kind not in "OU"
    return is_numeric or isinstance(images, Tensor)


def _as_numpy(array: Any) -> Any:
    if not isinstance(array, Tensor):
        return array
    return (array.float() if array.is_floating_point() else array).numpy(force=True)


def as_setting(name: str, given: Any) -> Any:
    """Convert a list or a mapping that a keyword argument gives in place of a file."""
    if name not in ("labels", "vocabulary", "tree") or isinstance(given, str | os.PathLike | None):
        return given
    if name == "labels":
        return _labels(given)
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
    if not (all(isinstance(it, str) for it in listed) and (names := distinct(map(str, listed)))):
        raise InputError(f"`{name}` must be a file, or a list of names as strings.")
    if name == "vocabulary":
        return names
    parts = (text.partition(": ") for text in names)
    return Tree(Tag(tag, definition=definition) for tag, _, definition in parts)


def _labels(given: Any) -> dict[str, str]:
    """Return names by key, with the keys as strings. Missing and blank names are dropped."""
    if not hasattr(given, "items"):
        raise InputError("`labels` must map keys to names: give a dict, a Series or a CSV file.")
    present = {str(key): name for key, name in given.items() if pd.isna(name) is not True}
    if not all(isinstance(name, str) for name in present.values()):
        raise InputError("`labels` has a name that is not text: give names, not class numbers.")
    return {key: name for key, name in present.items() if normalise(name)}


def absolute(path: File) -> str:
    """Make a path absolute, so that exports still work after the caller changes directory."""
    if is_url(path) or (str(path).startswith("pipe:") and not Path(path).exists()):
        return str(path)
    return str(user_path(path).absolute())
