"""Finding the original image files of a source, for exports and sidecars."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.errors import InputError


@dataclass(frozen=True)
class Originals:
    """Access to the images that a run was made from."""

    files: Mapping[str, Path]  # by key, for the images that are files
    fetch: Callable[[Collection[str]], Iterable[Sample]]  # reads samples by key


def originals_of(source: Source) -> Originals:
    """Return the paths of a source's image files, and a function that reads its samples."""
    if isinstance(source, ImageFolder):
        files = {key: source.root / key for key in source.keys}
        # Fetch only known keys: one from an edited table could point outside the folder.
        return Originals(files, lambda keys: source.fetch([key for key in keys if key in files]))
    listed = source.images if isinstance(source, Listed) else {}
    files = {key: image for key, image in listed.items() if isinstance(image, Path)}
    return Originals(files, source.fetch)


def require_files(source: Source) -> Mapping[str, Path]:
    """Return the paths of a source's image files by key. Raise `InputError` if it has none."""
    if files := originals_of(source).files:
        return files
    raise InputError(
        "Sidecars are written next to image files, so they cannot be made for shards, the demo or "
        "images in memory: give image files, or their folder."
    )
