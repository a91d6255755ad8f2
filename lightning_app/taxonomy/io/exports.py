"""A tree in other programs' formats: SKOS, and Lightroom's keyword list."""

import json
import re
from urllib.parse import quote

from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.wordnet import normalise

# Lightroom's list has no escapes. What it or darktable would read as syntax is matched here.
_SYNTAX = re.compile(r"[,;|]|^[\[{~]|\*$")
_FULL_WIDTH = 0xFEE0  # From an ASCII character to its wide twin, which looks the same.


def skos(tree: Tree) -> str:
    """Turtle. A concept's address is its name, relative to the file, so it survives `add`."""
    addresses = [f"<#{quote(normalise(name).replace(' ', '_'), safe='')}>" for name in tree.names]
    below: dict[int, list[str]] = {}
    for address, parent in zip(addresses, tree.parents, strict=True):
        below.setdefault(parent, []).append(address)
    blocks = [
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n",
        _resource("<>", "ConceptScheme", {"hasTopConcept": below[-1]}),
    ]
    for index, tag in enumerate(tree.tags):
        texts = {
            "prefLabel": [tag.name],
            "altLabel": [alias for alias in tag.aliases if alias != tag.name],  # SKOS's rule S13
            "definition": [tag.definition],
            "example": list(tag.descriptions),
            "notation": [tag.synset or ""],
        }
        # Turtle's strings have all of JSON's escapes.
        values = {
            name: [json.dumps(text, ensure_ascii=False) for text in each if text]
            for name, each in texts.items()
        }
        values |= (
            {"broader": [addresses[tag.parent]]} if tag.parent >= 0 else {"topConceptOf": ["<>"]}
        )
        values |= {"narrower": below.get(index, []), "inScheme": ["<>"]}
        blocks.append(_resource(addresses[index], "Concept", values))
    return "\n".join(blocks)


def lightroom(tree: Tree) -> str:
    """A keyword on each line and a tab for each level. Its {synonyms} follow, a level deeper."""
    lines = []
    for index in tree.depth_first():
        indent, tag = "\t" * tree.depths[index], tree.tags[index]
        lines.append(f"{indent}{keyword(tag.name)}\n")
        lines += [f"{indent}\t{{{keyword(alias)}}}\n" for alias in tag.aliases if alias.strip()]
    return "".join(lines)


def keyword(name: str) -> str:
    """The name on one line, and with a look-alike for each character that would be syntax."""
    return _SYNTAX.sub(lambda mark: chr(ord(mark[0]) + _FULL_WIDTH), " ".join(name.split()))


def _resource(address: str, kind: str, values: dict[str, list[str]]) -> str:
    lines = [f"    skos:{name} {', '.join(each)}" for name, each in values.items() if each]
    return " ;\n".join([f"{address} a skos:{kind}", *lines]) + " .\n"
