"""A source's images as the exports need them: as files to link to, where they are files."""

from collections.abc import Mapping
from pathlib import Path

from lightning_app.data.folder import ImageFolder
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.errors import InputError
from lightning_app.outputs.exports.datasets import Originals


def originals_of(source: Source) -> Originals:
    if isinstance(source, ImageFolder):
        files = {key: source.root / key for key in source.keys}
        # A key in an edited table could lead out of the folder.
        return Originals(files, lambda keys: source.fetch([key for key in keys if key in files]))
    listed = source.images if isinstance(source, Listed) else {}
    return Originals({key: it for key, it in listed.items() if isinstance(it, Path)}, source.fetch)


def require_files(source: Source) -> Mapping[str, Path]:
    if files := originals_of(source).files:
        return files
    raise InputError(
        "Sidecars lie beside image files, and shards, the demo and images in memory have none: "
        "name image files, or their folder."
    )
