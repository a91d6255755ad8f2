"""Load the vocabulary: the candidate names for discovered categories."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.io.entries import Entry
from lightning_app.taxonomy.io.text_format import restore_colons
from lightning_app.taxonomy.sensitive import sensitive_names
from lightning_app.taxonomy.tree_files import read_definitions

TABLE = Path(__file__).parents[1] / "data" / "vocabulary.tsv"  # written by tools/vocabulary.py
OTHER = "other"  # the name for images that an aspect does not describe
USUAL_SUBJECTS = ("person", "man", "woman", "child", "dog", "cat")  # left out of aspects' names


@dataclass(slots=True)
class Candidate:
    """A name that a category may take. A vocabulary may have it again with another prompt."""

    name: str
    template: str = ""  # its prompt, with `{}` for the name, if that is not the usual one
    topics: tuple[str, ...] = ()  # the model-written lists in data/names/ that have it
    tier: int = 0  # its highest tier there, from 1 for a rare word to 3 for a basic one
    familiarity: int = 0  # 1 if the default tree has it, less 1 if it claims more than photos show
    zipf: float = 0  # an entry-level word's frequency, and 0 for any other name
    sensitive: bool = False  # whether it is used only on request
    definition: str = ""  # a user's text, which the model reads in place of the name

    @property
    def text(self) -> str:
        """What the model reads: the definition without its article and full stop, or the name."""
        if self.definition:
            return re.sub(r"^(a photo of )?(an?|the) |\.$", "", self.definition.lower())
        return self.name.lower()

    @property
    def prompt(self) -> str:
        return self.template.format(self.text) if self.template else prompt(self.text)

    @property
    def is_basic(self) -> bool:
        """Whether it is one of the few words that images are grouped by, for an aspect."""
        return self.name == OTHER or any(topic.startswith("by-") for topic in self.topics)


def default_candidates(aspect: str, sensitive: bool) -> list[Candidate]:
    """Return the default method's names for an aspect, such as "subject" or "place"."""
    allowed = [row for row in _table() if sensitive or not row.sensitive]
    if aspect == "subject":
        return [row for row in allowed if not (row.topics and row.is_basic)]
    topics = {aspect, f"by-{aspect}"} | ({"land-cover"} if aspect == "place" else set())
    listed = (row for row in allowed if topics.intersection(row.topics))
    general = [row for row in listed if set(USUAL_SUBJECTS).isdisjoint(row.name.split())]
    return [*general, Candidate(OTHER, "a close-up photo of an object.")]


def load_candidates(file: str | None, sensitive: bool) -> list[Candidate]:
    """Return the names in `file` with their definitions, or WordNet's nouns if it is None.

    `sensitive` includes WordNet's sensitive names. Names from a file are never filtered.
    """
    if file is None:
        hidden = frozenset() if sensitive else sensitive_names()
        return [Candidate(name) for name in wordnet.names() if name not in hidden]
    if not (candidates := _from_pairs(read_definitions(file))):
        raise InputError(f"The vocabulary {file} is empty: put one name on each line.")
    return candidates


def load_vocabulary(file: str | None, sensitive: bool) -> list[str]:
    """Return only the names of `load_candidates`."""
    return [candidate.name for candidate in load_candidates(file, sensitive)]


def listed_candidates(lines: Iterable[str]) -> list[Candidate]:
    """Convert strings of the form `name` or `name: definition`, as a file's lines would be."""
    parts = (line.partition(": ") for line in lines)
    entries = restore_colons([Entry(0, name, "", text.strip()) for name, _, text in parts])
    return _from_pairs([(entry.name, entry.definition) for entry in entries])


def _from_pairs(pairs: list[tuple[str, str]]) -> list[Candidate]:
    """Convert (name, definition) pairs. A repeated name keeps its first definition."""
    definitions = dict(reversed(pairs))
    names = distinct(name for name, _ in pairs)
    return [Candidate(name, definition=definitions[name]) for name in names]


def distinct(names: Iterable[str]) -> list[str]:
    """Remove blank and repeated names, keeping the order and the first spelling of each."""
    return wordnet.claim(names, taken={""})


def prompt(name: str) -> str:
    """Return the prompt that the text encoder embeds for a name."""
    return f"a photo of a {name.replace('_', ' ').lower()}."


@cache
def _table() -> list[Candidate]:
    def parse(name: str, template: str, topics: str, *numbers: str) -> Candidate:
        tier, familiarity, zipf, sensitive = numbers
        lists = tuple(topics.split(",")) if topics else ()
        return Candidate(
            name, template, lists, int(tier), int(familiarity), float(zipf), sensitive == "1"
        )

    return [parse(*line.split("\t")) for line in read_text(TABLE).splitlines()[1:]]
