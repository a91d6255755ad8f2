"""Reads the outline of everyday words that the default tree grows from, and picks their senses.

The notation is explained at the top of data/everyday.txt.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from nltk.corpus.reader.wordnet import Synset

from lightning_app.files import read_text
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.wordnet import hypernyms

OUTLINE = Path(__file__).parents[1] / "data" / "everyday.txt"
_GROUP = re.compile(r"^( *)([^:\n]+):((?:.*)(?:\n[^:\n]*$)*)", re.MULTILINE)
_ENTRY = re.compile(
    r"(?P<sensitive>!)?(?P<pinned>\^)?(?P<names>[^=\[(]+?)(?:=(?P<word>[^\[(]+?))?"
    r"(?: \[(?P<hint>.+)\])?(?: \((?P<definition>.+)\))?"
)


@dataclass(eq=False)
class Word:
    """A tag in the making. `heading` is the word that it is listed under."""

    name: str
    heading: "Word | None" = None
    synset: Synset | None = None
    definition: str = ""
    aliases: list[str] = field(default_factory=list)
    pinned: bool = False  # It stays directly under its heading.
    sensitive: bool = False


def read_outline(path: Path = OUTLINE) -> list[Word]:
    """Every word in the order of the file, each with a sense or a definition of its own."""
    words: list[Word] = []
    headings: list[Word] = []
    for indent, title, listed in _GROUP.findall(re.sub(r"(?m)^#.*\n", "", read_text(path))):
        del headings[len(indent) // 2 :]
        entries = [_parsed(text) for text in [title, *listed.split(",")] if text.strip()]
        votes = _votes([_senses(entry) for entry in entries])
        heading = _word(entries[0], headings[-1] if headings else None, votes)
        heading.pinned = True
        headings.append(heading)
        words += [heading, *(_word(entry, heading, votes) for entry in entries[1:])]
    return words


def _parsed(text: str) -> re.Match[str]:
    if not (entry := _ENTRY.fullmatch(" ".join(text.split()))):
        raise ValueError(f"the outline's entry {text!r} is malformed")
    return entry


def _senses(entry: re.Match[str]) -> list[Synset]:
    if entry["definition"] and not entry["word"]:
        return []
    senses = wordnet.senses(entry["word"] or entry["names"].split("/")[0])
    hinted = [sense for sense in senses if (entry["hint"] or "") in sense.definition()]
    if not hinted:
        raise ValueError(f"WordNet has no sense for the outline's entry {entry[0]!r}")
    return [sense for sense in hinted if not sense.instance_hypernyms()] or hinted


def _votes(group: list[list[Synset]]) -> dict[str, float]:
    """How much of a group is animals, foods, acts and so on. Unambiguous words count most."""
    votes: dict[str, float] = defaultdict(float)
    for senses in group:
        for sense in senses:
            votes[sense.lexname()] += 1 / len(senses) ** 2
    return votes


def _word(entry: re.Match[str], heading: Word | None, votes: dict[str, float]) -> Word:
    """The sense is a kind of the heading, or else is like its neighbours, or else the commonest."""
    above = heading.synset if heading else None
    synset = max(
        _senses(entry),
        key=lambda sense: (above in hypernyms(sense), votes[sense.lexname()]),
        default=None,
    )
    name, *aliases = entry["names"].split("/")
    definition = entry["definition"] or ""
    marks = bool(entry["pinned"]), bool(entry["sensitive"])
    return Word(name, heading, synset, definition, aliases, *marks)
