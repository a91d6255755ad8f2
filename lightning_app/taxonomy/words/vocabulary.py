"""Load the vocabulary: the candidate names for discovered categories."""

from collections.abc import Iterable

from lightning_app.errors import InputError
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.sensitive import sensitive_names
from lightning_app.taxonomy.tree_files import read_names


def load_vocabulary(file: str | None, sensitive: bool) -> list[str]:
    """Return the names in `file`, or WordNet's nouns if it is None.

    Args:
        file: A list with one name per line, a table with a column headed `name`, or a tree.
        sensitive: Include WordNet's sensitive names. Names from a file are never filtered.
    """
    if file is None:
        hidden = frozenset() if sensitive else sensitive_names()
        return [name for name in wordnet.names() if name not in hidden]
    names = distinct(read_names(file))
    if not names:
        raise InputError(f"The vocabulary {file} is empty: put one name on each line.")
    return names


def distinct(names: Iterable[str]) -> list[str]:
    """Remove blank and repeated names, keeping the order and the first spelling of each."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(wordnet.normalise(name), name)
    return [name for normal, name in first.items() if normal]


def prompt(name: str) -> str:
    """Return the prompt that the text encoder embeds for a name."""
    return f"a photo of a {name.replace('_', ' ').lower()}."
