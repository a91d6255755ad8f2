"""Which sidecars belong to an image, and where they may be written."""

import os
from collections.abc import Mapping
from pathlib import Path

from lightning_app.data.folder import find_files, is_in_library
from lightning_app.data.images.formats import RAW_SUFFIXES, SUFFIXES, suffix_of

Names = Mapping[str, list[str]]  # a folder's file names by stem

# Lightroom reads sidecars only for proprietary raw formats, which excludes DNG.
_PROPRIETARY_RAW = RAW_SUFFIXES - {"dng"}
# Like photo libraries, a program manages each as one document, which a foreign file may damage.
_OTHER_BUNDLES = {"app", "apvault", "fcpbundle", "imovielibrary", "lrcat-data", "lrdata"}


def names_by_stem(folder: Path) -> Names:
    names: dict[str, list[str]] = {}
    for path in sorted(folder.iterdir(), reverse=True):  # .xmp before .XMP
        names.setdefault(path.stem, []).append(path.name)
    return names


def sidecars_of(image: Path, names: Names) -> list[Path]:
    """Return the paths of an image's sidecars, given the names in its folder.

    The first is IMG.ext.xmp. IMG.xmp follows if it belongs to this image alone, and either exists
    already or is needed by Lightroom for a raw file.
    """

    def existing(stem: str) -> list[str]:
        return [name for name in names.get(stem, []) if suffix_of(name) == "xmp"]

    paths = [image.with_name([*existing(image.name), f"{image.name}.xmp"][0])]
    # For IMG.jpg.png the short name is IMG.jpg.xmp, which belongs to IMG.jpg if that exists.
    if _owners(image.stem, names) == [image.name] and not image.with_name(image.stem).is_file():
        is_raw = suffix_of(image.name) in _PROPRIETARY_RAW
        short = existing(image.stem) or ([f"{image.stem}.xmp"] if is_raw else [])
        paths += map(image.with_name, short[:1])
    return paths


def image_of(sidecar: Path, names: Names) -> Path | None:
    """Return the image that a sidecar belongs to, or None if there is not exactly one."""
    if (image := sidecar.with_suffix("")).is_file():
        return image
    owners = _owners(sidecar.stem, names)
    return sidecar.with_name(owners[0]) if len(owners) == 1 else None


def find_sidecars(root: Path) -> list[Path]:
    """Return the .xmp files below a folder, whether or not their images still exist."""
    return [root / key for key in find_files(root, everything=True)[0] if suffix_of(key) == "xmp"]


def why_not_writable(folder: Path) -> tuple[Path, str] | None:
    """Return the folder at fault and the cause, if no sidecar may be written in `folder`."""
    real = folder.resolve()
    for parent in (*reversed(real.parents), real):
        if is_in_library(Path(parent.name)) or suffix_of(parent.name) in _OTHER_BUNDLES:
            return parent, "another program manages it: export its photos first"
    return None if is_writable(folder) else (folder, "the folder is read-only: make it writable")


def is_writable(path: Path) -> bool:
    """Return whether `path` may be written.

    A read-only mode is respected even for root, since the user set it to protect the file.
    """
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def _owners(stem: str, names: Names) -> list[str]:
    """Return the images that `stem`.xmp may belong to. Raw files come before any others."""
    same_stem = names.get(stem, [])
    raws = [name for name in same_stem if suffix_of(name) in _PROPRIETARY_RAW]
    return raws or [name for name in same_stem if suffix_of(name) in SUFFIXES]
