"""The interface of a data set's layout, and the folder of images that it annotates."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.errors import InputError
from lightning_app.files import read_text


class Truth(NamedTuple):
    """What a data set says of one image. The fields are those of `Sample`."""

    label: str | None = None
    tags: tuple[str, ...] | None = None
    caption: str | None = None


class Listing(NamedTuple):
    """Where a subset is, as far as that is known without reading any file."""

    files: Sequence[Path] = ()  # the annotation files that list this subset and no other
    folder: str | None = None  # of its images, unless they are in class folders


class Subset(NamedTuple):
    """One of a data set's official subsets. Paths are relative to the data set's folder."""

    truth: dict[str, Truth]  # by path, in the order in which GCD's code lists the images
    old: list[str] | None = None  # the images of GCD's Old classes, if a split is published


@dataclass(frozen=True)
class Layout(ABC):
    """A data set that may be in the folder `root`."""

    root: Path
    title: ClassVar[str]
    own_files: ClassVar[str]  # a regular expression for its annotations' and documents' paths

    @abstractmethod
    def subsets(self) -> dict[str, Listing]:
        """Return the subsets that are there, by name. With none, it is not this data set.

        It is called for every folder that a user opens, so it must not read any file.
        """

    @abstractmethod
    def read(self, name: str) -> Subset:
        """List a subset's images. Raise `InputError` if its annotations cannot be used."""


@contextmanager
def parsing(file: Path) -> Iterator[None]:
    """Report the errors of parsing an annotation file as an `InputError`."""
    try:
        yield
    except Exception as error:  # SciPy, tarfile and json raise many unrelated types.
        if isinstance(error, InputError | MemoryError) or getattr(error, "errno", None):
            raise
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:100]
        raise InputError(
            f"{file} is not in the expected format ({cause}): download it again."
        ) from error


def read_mat(data: bytes) -> dict[str, np.ndarray]:
    """Return a MATLAB file's arrays by name, without their axes of length 1."""
    from scipy.io import loadmat  # Imported late, so that other folders open quickly.

    variables = loadmat(io.BytesIO(data), squeeze_me=True)
    return {name: np.atleast_1d(value) for name, value in variables.items()}


def read_lines(file: Path) -> list[str]:
    """Return a text file's non-blank lines, trimmed."""
    return [line.strip() for line in read_text(file).split("\n") if line.strip()]


@dataclass(frozen=True)
class AnnotatedFolder(ImageFolder):
    """An `ImageFolder` in which `truth` replaces the labels that the folders' names would give."""

    truth: Mapping[str, Truth] = field(default_factory=dict)  # by key
    labelled: Sequence[str] = ()  # the keys that GCD's published split labels, if there is one

    def _load(self, key: str) -> Sample:
        sample = super()._load(key)
        return replace(sample, **self.truth[key]._asdict()) if key in self.truth else sample


def published_labels(source: object) -> dict[str, str]:
    """Return the labels of a source's published GCD split by key. It is empty if there is none."""
    if not isinstance(source, AnnotatedFolder):
        return {}
    return {key: label for key in source.labelled if (label := source.truth[key].label)}
