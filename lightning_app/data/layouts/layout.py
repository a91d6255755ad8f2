"""The interface of a data set's layout, and what its readers share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from lightning_app.data.folder import Truth
from lightning_app.errors import InputError
from lightning_app.files import read_text


class Listing(NamedTuple):
    """Where a subset is, as far as that is known without reading any file."""

    files: Sequence[Path] = ()  # the annotation files that list this subset and no other
    folder: str | None = None  # of its images, unless they are in class folders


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
    def read(self, name: str) -> dict[str, Truth]:
        """List a subset's images by their paths in `root`, in the order of GCD's code.

        Raise `InputError` if its annotations cannot be used.
        """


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


def read_lines(file: Path) -> list[str]:
    """Return a text file's non-blank lines, trimmed."""
    return [line.strip() for line in read_text(file).split("\n") if line.strip()]
