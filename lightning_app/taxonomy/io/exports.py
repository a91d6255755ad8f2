"""Format a tree as indented text, search results, SKOS or a Lightroom keyword list."""

import json
import re
from urllib.parse import quote

from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise

# Characters that Lightroom or darktable would read as syntax. The format cannot escape them.
_SYNTAX = re.compile(r"[,;|]|^[\[{~]|\*$")
_FULL_WIDTH_OFFSET = 0xFEE0  # Code point offset from ASCII to the similar full-width character.


def skos(tree: Tree) -> str:
    """Return the tree as a SKOS concept scheme in Turtle.

    A concept's IRI is its name, relative to the file, so `taxonomy add` does not change it.
    """
    iris = [f"<#{quote(normalise(name).replace(' ', '_'), safe='')}>" for name in tree.names]
    children: dict[int, list[str]] = {}
    for iri, parent in zip(iris, tree.parents, strict=True):
        children.setdefault(parent, []).append(iri)
    blocks = [
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n",
        _resource("<>", "ConceptScheme", {"hasTopConcept": children[-1]}),
    ]
    for index, tag in enumerate(tree.tags):
        texts = {
            "prefLabel": [tag.name],
            "altLabel": [alias for alias in tag.aliases if alias != tag.name],  # SKOS's rule S13
            "definition": [tag.definition],
            "example": list(tag.descriptions),
            "notation": [tag.synset or ""],
        }
        # Every JSON string escape is also valid in Turtle.
        values = {
            name: [json.dumps(text, ensure_ascii=False) for text in each if text]
            for name, each in texts.items()
        }
        values |= {"broader": [iris[tag.parent]]} if tag.parent >= 0 else {"topConceptOf": ["<>"]}
        values |= {"narrower": children.get(index, []), "inScheme": ["<>"]}
        blocks.append(_resource(iris[index], "Concept", values))
    return "\n".join(blocks)


def lightroom(tree: Tree) -> str:
    """Return the tree as a Lightroom keyword list.

    Each line is a keyword, indented by one tab per level. Its {synonyms} follow, one level deeper.
    """
    lines = []
    for index in tree.depth_first():
        indent, tag = "\t" * tree.depths[index], tree.tags[index]
        lines.append(f"{indent}{keyword(tag.name)}\n")
        lines += [f"{indent}\t{{{keyword(alias)}}}\n" for alias in tag.aliases if alias.strip()]
    return "".join(lines)


def keyword(name: str) -> str:
    """Return `name` on one line, with syntax characters replaced by full-width look-alikes."""
    return _SYNTAX.sub(lambda mark: chr(ord(mark[0]) + _FULL_WIDTH_OFFSET), " ".join(name.split()))


def _resource(iri: str, kind: str, values: dict[str, list[str]]) -> str:
    """Format one Turtle resource, omitting properties that have no values."""
    lines = [f"    skos:{name} {', '.join(each)}" for name, each in values.items() if each]
    return " ;\n".join([f"{iri} a skos:{kind}", *lines]) + " .\n"


def indented(tree: Tree, top: int | None = None, levels: int | None = None) -> list[str]:
    """Format a tree, or the subtree of tag `top`, as indented text that `read_tree` reads back."""
    start = 0 if top is None else tree.depths[top]
    return [
        "    " * (tree.depths[index] - start)
        + tree.names[index]
        + _definition_suffix(tree.tags[index])
        for index in tree.depth_first()
        if (top is None or tree.names[top] in tree.path(index))
        and (levels is None or tree.depths[index] - start < levels)
    ]


def search(tree: Tree, text: str, levels: int | None = None) -> list[str]:
    """Return a line with the path of each tag whose name or alias contains `text`.

    An exact match comes first. `levels` limits the search to that many levels from the top.
    """
    lines, key, exact = [], normalise(text), tree.find(text)
    for index in sorted(tree.depth_first(), key=lambda index: index != exact):
        tag = tree.tags[index]
        aliases = [alias for alias in tag.aliases if key in normalise(alias)]
        if (aliases or key in normalise(tag.name)) and (not levels or tree.depths[index] < levels):
            also = f" (also {', '.join(aliases)})" if aliases else ""
            lines.append(" > ".join(tree.path(index)) + also + _definition_suffix(tag))
    return lines


def _definition_suffix(tag: Tag) -> str:
    return f": {' '.join(tag.definition.split())}" if tag.definition else ""
