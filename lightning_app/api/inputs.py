"""Validates the API's arguments, and converts them to the types that the pipelines take."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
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
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import distinct

File = str | os.PathLike[str]
OneImage = File | Image.Image | bytes | np.ndarray | Tensor
Images = OneImage | Iterable[OneImage]
Embeddings = np.ndarray | Tensor

_CHANNELS = (1, 3, 4)


def is_embeddings(images: Any) -> bool:
    """Return whether `images` is a NumPy file, or an array too flat to be pixels in colour."""
    if isinstance(images, str | os.PathLike):
        return Path(images).suffix.lower() in SUFFIXES and not Path(images).is_dir()
    return is_array(images) and images.ndim < 3


def is_array(images: object) -> bool:
    """Return whether `images` is a tensor or a numeric array. An array of paths is not."""
    if isinstance(images, np.ndarray):
        return images.dtype.kind not in "OU"
    return isinstance(images, Tensor)


def source(images: Any) -> Source:
    """Open folders, patterns, shards, or a list of paths and images in memory, as a `Source`.

    In a list that has single images, a path's key is the path as it was given, and so is the start
    of the keys in a folder. Any other image's key is its position.
    """
    if isinstance(images, str | os.PathLike):
        if is_url(images) or not Path(images).expanduser().is_file():
            return _require_images(open_source(_absolute(images)))
        images = [images]
    listed: dict[str, Path | Image.Image | bytes] = {}
    # Iterating over a table or a dict yields its keys, which could be mistaken for paths.
    is_list = isinstance(images, Iterable) and not isinstance(
        images, pd.DataFrame | Mapping | bytes | bytearray | memoryview
    )
    if is_array(images):
        is_list = images.ndim > 3
    for position, image in enumerate(images if is_list else [images]):
        if isinstance(image, Image.Image):
            listed[str(position)] = image
        elif isinstance(image, bytes | bytearray | memoryview):
            listed[str(position)] = bytes(image)
        elif is_array(image):
            listed[str(position)] = _from_pixels(image, position)
        elif isinstance(image, str | os.PathLike):
            listed[str(os.fspath(image))] = Path(_absolute(image))
        else:
            raise InputError(
                f"Image {position} is of type {type(image).__name__}: give paths, PIL images, "
                "bytes, arrays of pixels, or one array of embeddings."
            )
    if any(map(is_url, listed)):
        return _require_images(open_source(list(map(_absolute, listed))))
    matches = {key: found for key, it in listed.items() if (found := _matches(key, it))}
    if listed and all(key in matches or is_shard(key) or is_parquet(key) for key in listed):
        return _require_images(open_source(list(map(_absolute, listed))))
    expanded: dict[str, Path | Image.Image | bytes] = {}
    for key, image in listed.items():
        expanded |= _files_in(matches[key]) if key in matches else {key: image}
    return _require_images(Listed(expanded))


def _matches(key: str, image: object) -> list[Path]:
    """Return what a listed folder or pattern names. A file, even a missing one, gives nothing."""
    if isinstance(image, Path) and not os.path.isfile(image):  # noqa: PTH113 (is_file can raise.)
        with suppress(InputError, OSError):
            return [path for path in expand(key) if path.is_dir() or path != Path(key).expanduser()]
    return []


def _files_in(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the absolute paths of these files, and of the files in these folders, by key."""
    files = (
        path / key for path in paths for key in (find_files(path)[0] if path.is_dir() else [""])
    )
    return {str(file): file.absolute() for file in files}


def _from_pixels(array: np.ndarray | Tensor, position: int) -> Image.Image:
    """Convert RGB or grey pixels to an image. They are uint8, or floats from 0 to 1.

    The channels may come first or last. If both fit, a tensor's are first and an array's are last.
    """
    if isinstance(array, Tensor):
        pixels = (array.float() if array.is_floating_point() else array).numpy(force=True)
    else:
        pixels = array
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


def embedding_rows(images: Any, features: Any = None, keys: Any = None) -> EmbeddingRows | None:
    """Validate embeddings, given as an array or a file. Return None if `images` are images."""
    if is_array(images) and is_embeddings(images):
        return EmbeddingRows(_as_numpy(images), _as_numpy(features), keys)
    if features is not None or keys is not None:
        raise InputError("`features` and `keys` are only for an array of precomputed embeddings.")
    return EmbeddingRows.load(Path(images).expanduser()) if is_embeddings(images) else None


def _as_numpy(array: Any) -> Any:
    return array.float().numpy(force=True) if isinstance(array, Tensor) else array


def vocabulary(given: File | Iterable[str] | None) -> str | list[str] | None:
    """Convert the `vocabulary` argument to a file's path or a list of distinct names."""
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    return None if given is None else _names(given, "vocabulary")


def tree(given: File | Iterable[str] | None) -> Tree | None:
    """Read a tree file, or build a flat tree from tags given as `name` or `name: definition`."""
    if given is None or isinstance(given, str | os.PathLike):
        return read_tree(os.fspath(given)) if given else None
    parts = (text.partition(": ") for text in _names(given, "tree"))
    return Tree(Tag(name, definition=definition) for name, _, definition in parts)


def labels(given: File | Mapping[Any, str] | None) -> str | dict[str, str] | None:
    """Convert the `labels` argument to a file's path or a dict of names by key.

    Keys, which may be paths or positions, become strings. None, NaN and blank names are dropped.
    """
    if given is None or isinstance(given, str | os.PathLike):
        return os.fspath(given) if given else None
    if not hasattr(given, "items"):
        raise InputError("`labels` must map keys to names: give a dict, a Series or a CSV file.")
    present = {str(key): name for key, name in given.items() if name is not None and name == name}
    if not all(isinstance(name, str) for name in present.values()):
        raise InputError("`labels` has a name that is not text: give names, not class numbers.")
    return {key: name for key, name in present.items() if normalise(name)}


def _names(given: Any, argument: str) -> list[str]:
    """Return the distinct names in a non-empty list of strings, or raise `InputError`."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else []
    if all(isinstance(name, str) for name in listed) and (kept := distinct(map(str, listed))):
        return kept
    raise InputError(f"`{argument}` must be a file, or a list of names as strings.")


def _absolute(path: File) -> str:
    """Make a path absolute, so that exports still work after the caller changes directory."""
    if is_url(path) or (str(path).startswith("pipe:") and not Path(path).exists()):
        return str(path)
    return str(Path(path).expanduser().absolute())


def _require_images(source: Source) -> Source:
    if not len(source):
        raise InputError("There are no images: give at least one.")
    return source
