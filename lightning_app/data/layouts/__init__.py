"""Public data sets, read in the layouts in which they are downloaded. See docs/reproduce.md."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lightning_app.data.folder import ImageFolder, Truth
from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.classification import Cub, ImageNet, StanfordDogs
from lightning_app.data.layouts.layout import Layout
from lightning_app.data.layouts.tagging import Coco, OpenImages, RamBenchmark
from lightning_app.errors import InputError
from lightning_app.taxonomy.class_names import plain_class_names

log = logging.getLogger(__name__)

_LAYOUTS = (Cub, StanfordDogs, RamBenchmark, OpenImages, Coco, ImageNet)
_LEVELS_UP = 3  # from a folder of images to its data set's folder
_SUBSET_FOLDER = re.compile(r"(images|imgs|test|train|unlabeled|val|validation)[0-9]*")  # no class
_LEAVES_FOLDER = re.compile(r"^[/\\]|^.:|(^|[/\\])\.\.([/\\]|$)")  # a root, a drive or `..`
_SUBSET = re.compile(r"(.+):([\w-]+?)(?:-(labelled|unlabelled))?")


def is_subset(name: str) -> bool:
    """Return whether `name` has the form `FOLDER:SUBSET`, and is not itself a path."""
    match = _SUBSET.fullmatch(name := os.path.expanduser(name))  # noqa: PTH111
    return bool(match and os.path.isdir(match[1]) and not os.path.lexists(name))  # noqa: PTH112


def open_subset(name: str) -> ImageFolder | None:
    """Open `FOLDER:SUBSET`, or the subset that an annotation file lists. Return None otherwise.

    Keys are relative to the data set's folder. `SUBSET-labelled` and `SUBSET-unlabelled` are the
    two parts of a published GCD split.
    """
    name = os.path.expanduser(name)  # noqa: PTH111
    if (match := _SUBSET.fullmatch(name)) and is_subset(name):
        root = Path(match[1])
        if not (layout := _layout_at(root)):
            titles = ", ".join(kind.title for kind in _LAYOUTS)
            raise InputError(
                f"{root} has no subsets, as it is none of {titles}: name the data set's own "
                "folder, as docs/reproduce.md shows it."
            )
        return _open(layout, match[2], match[3])
    if name.endswith((".json", ".mat", ".csv", ".txt")):
        file = Path(os.path.abspath(name))  # noqa: PTH100
        for layout in _layouts_around(file.parent):
            for subset, listing in layout.subsets().items():
                if file in listing.files:
                    return _open(layout, subset)
    return None


def annotate(folder: ImageFolder) -> ImageFolder:
    """Give a folder's images their true names, tags and captions, if it is part of a data set.

    The data set's own annotation files are left out. Any other folder is returned as it is.
    """
    keys, truth = folder.keys, _from_class_folders(folder.keys)
    root = Path(os.path.abspath(folder.root))  # noqa: PTH100
    for layout in _layouts_around(root):
        prefix = "".join(f"{name}/" for name in root.relative_to(layout.root).parts)
        try:
            listed = _from_annotations(layout, prefix, keys)
        except (InputError, OSError) as error:
            log.warning("Reading the images without their annotations. %s", error)
            break
        if truth or listed:
            own_files = re.compile(layout.own_files)
            keys = [it for it in keys if _is_image(it) or not own_files.fullmatch(prefix + it)]
            unlisted = [key for key in keys if _SUBSET_FOLDER.fullmatch(_folder_name(key))]
            truth = dict.fromkeys(unlisted, Truth()) | truth | listed
            break
    return ImageFolder(folder.root, keys, truth)


def published_labels(source: object) -> dict[str, str]:
    """Return the labels of a source's published GCD split by key. It is empty if there is none."""
    if not isinstance(source, ImageFolder):
        return {}
    return {key: label for key in source.labelled if (label := source.truth[key].label)}


def _open(layout: Layout, name: str, part: str | None = None) -> ImageFolder:
    where = f"{layout.title} in {layout.root}"
    if name not in (names := layout.subsets()):
        raise InputError(f"{where} has no subset {name}: choose from {', '.join(names)}.")
    truth = layout.read(name)
    if outside := list(filter(_LEAVES_FOLDER.search, truth)):
        raise InputError(f"{where} lists an image outside its folder, {outside[0]!r}: remove it.")
    # GCD's code labels half of the Old classes' images. It draws them from all of those together,
    # with NumPy's legacy generator and the seed 0.
    old, keys = [key for key in truth if truth[key].is_old], set(truth)
    labelled = [old[row] for row in np.random.RandomState(0).permutation(len(old))[: len(old) // 2]]
    if part and not old:
        raise InputError(f"No GCD split is published for {name} of {where}: leave out -{part}.")
    if part:
        keys, labelled = set(labelled) if part == "labelled" else keys.difference(labelled), []
    if not keys:
        raise InputError(f"{where} has no images in {name}: download them.")
    return ImageFolder(layout.root, sorted(keys), truth, labelled)


def _from_class_folders(keys: Sequence[str]) -> dict[str, Truth]:
    """Return the label of each file whose folder's name holds a class's id or synonyms."""
    folders = list(map(_folder_name, keys))
    # A quick test for names such as `n01440764`, `001.tench` and `tench, Tinca tinca`
    if not any(folder[1:3].isdigit() or "," in folder for folder in set(folders)):
        return {}
    names = plain_class_names({it for it, key in zip(folders, keys, strict=True) if _is_image(key)})
    truth = {folder: Truth(name) for folder, name in names.items() if name != folder}
    return {key: truth[it] for it, key in zip(folders, keys, strict=True) if it in truth}


def _from_annotations(layout: Layout, prefix: str, keys: Sequence[str]) -> dict[str, Truth]:
    """Return what a data set's annotations say of the files `prefix + key`, by key."""
    found: dict[str, Truth] = {}
    for name, (_, folder) in layout.subsets().items():
        if folder is not None and (inside := [k for k in keys if (prefix + k).startswith(folder)]):
            truth = layout.read(name)
            found |= {key: truth[prefix + key] for key in inside if prefix + key in truth}
    return found


def _layouts_around(folder: Path) -> Iterator[Layout]:
    """Yield the data sets in an absolute folder and in those above it, nearest first."""
    return filter(None, map(_layout_at, [folder, *folder.parents[:_LEVELS_UP]]))


def _layout_at(root: Path) -> Layout | None:
    for kind in _LAYOUTS:
        with suppress(PermissionError):
            if kind(root).subsets():
                return kind(root)
    return None


def _folder_name(key: str) -> str:
    return key.rpartition("/")[0].rpartition("/")[2]


def _is_image(key: str) -> bool:
    return suffix_of(key) in SUFFIXES
