"""The names that discovery chooses from."""

from collections.abc import Iterable
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import sensitive_names


def load_vocabulary(file: str | None, sensitive: bool) -> list[str]:
    """The names in a file, one a line, or else WordNet's. A user's own names are never filtered."""
    if file is None:
        hidden = frozenset() if sensitive else sensitive_names()
        return [name for name in wordnet.names() if name not in hidden]
    names = distinct(line.strip() for line in read_text(Path(file)).split("\n"))
    if not names:
        raise InputError(f"The vocabulary {file} is empty: put one name on each line.")
    return names


def distinct(names: Iterable[str]) -> list[str]:
    """The first spelling of each name, in order, without blanks."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(wordnet.normalise(name), name)
    return [name for normal, name in first.items() if normal]


def prompt(name: str) -> str:
    """The text that stands for a name."""
    return f"a photo of a {name.replace('_', ' ').lower()}."
