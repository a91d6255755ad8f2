"""Parse the outline of everyday words behind the default tree, and choose their senses.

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
class OutlineWord:
    """One entry of the outline. `heading` is the word that it is listed under."""

    name: str
    heading: "OutlineWord | None" = None
    synset: Synset | None = None
    definition: str = ""
    aliases: list[str] = field(default_factory=list)
    pinned: bool = False  # It stays directly under its heading.
    sensitive: bool = False


def read_outline(path: Path = OUTLINE) -> list[OutlineWord]:
    """Return the outline's words in file order, each with a synset or its own definition."""
    words: list[OutlineWord] = []
    headings: list[OutlineWord] = []
    for indent, title, listed in _GROUP.findall(re.sub(r"(?m)^#.*\n", "", read_text(path))):
        del headings[len(indent) // 2 :]
        entries = [_parse_entry(text) for text in [title, *listed.split(",")] if text.strip()]
        votes = _category_votes([_senses(entry) for entry in entries])
        heading = _make_word(entries[0], headings[-1] if headings else None, votes)
        heading.pinned = True
        headings.append(heading)
        words += [heading, *(_make_word(entry, heading, votes) for entry in entries[1:])]
    return words


def _parse_entry(text: str) -> re.Match[str]:
    if not (entry := _ENTRY.fullmatch(" ".join(text.split()))):
        raise ValueError(f"the outline's entry {text!r} is malformed")
    return entry


def _senses(entry: re.Match[str]) -> list[Synset]:
    """Return an entry's candidate synsets, preferring common nouns to proper names."""
    if entry["definition"] and not entry["word"]:
        return []
    senses = wordnet.senses(entry["word"] or entry["names"].split("/")[0])
    hinted = [sense for sense in senses if (entry["hint"] or "") in sense.definition()]
    if not hinted:
        raise ValueError(f"WordNet has no sense for the outline's entry {entry[0]!r}")
    return [sense for sense in hinted if not sense.instance_hypernyms()] or hinted


def _category_votes(group: list[list[Synset]]) -> dict[str, float]:
    """Weigh the WordNet categories (animal, food, ...) in a group. Ambiguous words count less."""
    votes: dict[str, float] = defaultdict(float)
    for senses in group:
        for sense in senses:
            votes[sense.lexname()] += 1 / len(senses) ** 2
    return votes


def _make_word(
    entry: re.Match[str], heading: OutlineWord | None, votes: dict[str, float]
) -> OutlineWord:
    """Create the word for an entry, choosing its synset.

    Prefer a hyponym of the heading, then the category with most votes, then the most common sense.
    """
    heading_synset = heading.synset if heading else None
    synset = max(
        _senses(entry),
        key=lambda sense: (heading_synset in hypernyms(sense), votes[sense.lexname()]),
        default=None,
    )
    name, *aliases = entry["names"].split("/")
    pinned, sensitive = bool(entry["pinned"]), bool(entry["sensitive"])
    return OutlineWord(name, heading, synset, entry["definition"] or "", aliases, pinned, sensitive)
