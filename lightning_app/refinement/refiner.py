"""Apply a language model to a tree as it is built.

The model never moves a tag that was placed by the user, the default tree, WordNet or YAGO.
"""

from collections.abc import Sequence
from dataclasses import replace

from lightning_app.language.model import LanguageModel
from lightning_app.refinement import questions
from lightning_app.refinement.questions import ASPECTS, KNOWN_EDGES, MIN_CORRECT, Edge, check_edges
from lightning_app.taxonomy.build.candidates import FROM_DESCRIPTION
from lightning_app.taxonomy.build.choices import Choice
from lightning_app.taxonomy.tree import Tag, Tree

_NEIGHBOURS = 3  # on each side


class Refiner:
    """Uses a language model to improve one run of `grow`, which has the same `tags` and `tree`.

    Pass `revise` to `grow`. Then call `review_edges` and `add_descriptions` on the resulting tree,
    and `report` last. A model that fails the test on known edges checks no others.
    """

    def __init__(self, model: LanguageModel, tags: Sequence[Tag], tree: Tree | None) -> None:
        self._model, self._tags, self._tree = model, tags, tree
        self._old_size = len(tree) if tree else 0
        self._positions = {tag.name: position for position, tag in enumerate(tags)}
        verdicts = dict(zip(KNOWN_EDGES, check_edges(model, list(KNOWN_EDGES)), strict=True))
        self._correct = sum(verdicts[edge] == answer for edge, answer in KNOWN_EDGES.items())
        self._summary: list[str] = []

    def revise(self, choices: Sequence[Choice]) -> list[Choice]:
        """Let the model choose a parent for each name that no dictionary has.

        If a parent was already guessed from the name, it is kept unless the model rejects it.
        """
        guesses = [
            position
            for position, (tag, choice) in enumerate(zip(self._tags, choices, strict=True))
            if choice.is_guess
            and choice.sense.source != FROM_DESCRIPTION
            and tag.parent < 0
            and not (self._tree and self._tree.find(tag.name) is not None)
        ]
        edges = {
            position: self._edge(self._tags[position].name, heading.tag.name)
            for position in guesses
            if (heading := choices[position].sense.heading)
        }
        rejected = self._rejected(edges)
        to_ask = [position for position in guesses if position not in edges or position in rejected]
        senses = questions.place_names(self._model, [self._tags[at].name for at in to_ask])
        placed = {at: Choice(sense) for at, sense in zip(to_ask, senses, strict=True) if sense}
        self._summary.append(f"placed {len(placed):,} of {len(to_ask):,} unknown names")
        return [placed.get(position, choice) for position, choice in enumerate(choices)]

    def review_edges(self, grown: Tree) -> list[tuple[str, str]]:
        """Return a (name, note) pair for each rejected new edge that the user did not give."""
        pinned = {tag.name for tag in self._tags if tag.parent >= 0}
        edges = {
            index: self._edge(tag.name, grown.names[tag.parent])
            for index, tag in enumerate(grown.tags)
            if index >= self._old_size and tag.parent >= 0 and tag.name not in pinned
        }
        rejected = [edges[index] for index in self._rejected(edges)]
        self._summary.append(
            f"doubted {len(rejected):,} of {len(edges):,} edges"
            if self._correct >= MIN_CORRECT
            else f"checked no edges, as it got only {self._correct} of {len(KNOWN_EDGES)} "
            "test edges right"
        )
        return [(e.child, f"the language model doubts it is under {e.parent}") for e in rejected]

    def add_descriptions(self, grown: Tree) -> Tree:
        """Return the tree with generated descriptions for the new tags that have none.

        Tags with neither a definition nor a parent are skipped, since the model would invent them.
        """
        tags = list(grown.tags)
        undescribed = [
            index
            for index, tag in enumerate(tags[self._old_size :], self._old_size)
            if not tag.descriptions and (tag.definition or tag.parent >= 0)
        ]
        written = questions.write_descriptions(self._model, [tags[at] for at in undescribed])
        for index, descriptions in zip(undescribed, written, strict=True):
            tags[index] = replace(tags[index], descriptions=descriptions)
        count = sum(map(len, written))
        caution = ": read them before you tag" if count and self._correct < MIN_CORRECT else ""
        asked = len(undescribed) * len(ASPECTS)
        self._summary.append(f"wrote {count:,} of {asked:,} descriptions{caution}")
        return Tree(tags)

    def report(self) -> list[str]:
        """Return lines that list the questions with no valid answer and summarise the changes."""
        failed = [f"  {' '.join(f.prompt.split())}\n      {f.reason}" for f in self._model.failures]
        return [
            *(["No valid answer, so nothing changed:", *failed] if failed else []),
            f"{self._model.name}:",
            *(f"  {line}" for line in self._summary),
        ]

    def _rejected(self, edges: dict[int, Edge]) -> list[int]:
        """Return the keys of the edges that the model rejects, or none if it failed its test."""
        if self._correct < MIN_CORRECT:
            return []
        verdicts = check_edges(self._model, list(edges.values()))
        return [key for key, verdict in zip(edges, verdicts, strict=True) if verdict is False]

    def _edge(self, child: str, parent: str) -> Edge:
        """Create an edge, with the child's neighbours in the user's list as context."""
        if (position := self._positions.get(child)) is None:
            return Edge(child, parent)
        near = self._tags[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS + 1]
        return Edge(child, parent, [tag.name for tag in near if tag.name != child])
