"""What a model may change in a growing tree. It moves nothing that a source or a user placed."""

from collections.abc import Sequence
from dataclasses import replace

from lightning_app.language.model import LanguageModel
from lightning_app.refinement.describing import SIDES, write_descriptions
from lightning_app.refinement.edges import EXAM, PASS_MARK, Edge, exam_mark, judge
from lightning_app.refinement.placing import place
from lightning_app.taxonomy.build.candidates import OWN_WORDS
from lightning_app.taxonomy.build.choices import Choice
from lightning_app.taxonomy.tree import Tag, Tree

_NEIGHBOURS = 3  # on each side


class Refiner:
    """For one list of `tags`: `revise` while the tree grows, and the rest afterwards."""

    def __init__(self, model: LanguageModel, tags: Sequence[Tag], tree: Tree | None) -> None:
        self._model, self._tags, self._tree = model, tags, tree
        self._before = len(tree) if tree else 0
        self._positions = {tag.name: position for position, tag in enumerate(tags)}
        self._mark = exam_mark(model)
        self._summary: list[str] = []

    def revise(self, choices: Sequence[Choice]) -> list[Choice]:
        """The tags' choices, with the model's for the unknown and for guesses that it rejects."""
        guesses = [
            position
            for position, (tag, choice) in enumerate(zip(self._tags, choices, strict=True))
            if choice.is_guess
            and choice.sense.source != OWN_WORDS
            and tag.parent < 0
            and not (self._tree and self._tree.find(tag.name) is not None)
        ]
        edges = {
            position: self._edge(self._tags[position].name, heading.tag.name)
            for position in guesses
            if (heading := choices[position].sense.heading)
        }
        rejected = self._rejected(edges)
        wanted = [position for position in guesses if position not in edges or position in rejected]
        senses = place(self._model, [self._tags[position].name for position in wanted])
        placed = {at: Choice(sense) for at, sense in zip(wanted, senses, strict=True) if sense}
        self._summary.append(f"placed {len(placed):,} of {len(wanted):,} names that no source has")
        return [placed.get(position, choice) for position, choice in enumerate(choices)]

    def doubts(self, grown: Tree) -> list[tuple[str, str]]:
        """Notes for review on the new edges that the model rejects. The user's own are spared."""
        pinned = {tag.name for tag in self._tags if tag.parent >= 0}
        edges = {
            index: self._edge(tag.name, grown.names[tag.parent])
            for index, tag in enumerate(grown.tags)
            if index >= self._before and tag.parent >= 0 and tag.name not in pinned
        }
        rejected = [edges[index] for index in self._rejected(edges)]
        self._summary.append(
            f"doubted {len(rejected):,} of {len(edges):,} edges"
            if self._mark >= PASS_MARK
            else f"checked no edges, as it got only {self._mark} of {len(EXAM)} known ones right"
        )
        return [(e.child, f"the language model doubts it is under {e.parent}") for e in rejected]

    def described(self, grown: Tree) -> Tree:
        """With descriptions for the new tags that have none. An unknown name's would be made up."""
        tags = list(grown.tags)
        bare = [
            index
            for index, tag in enumerate(tags[self._before :], self._before)
            if not tag.descriptions and (tag.definition or tag.parent >= 0)
        ]
        written = write_descriptions(self._model, [tags[index] for index in bare])
        for index, descriptions in zip(bare, written, strict=True):
            tags[index] = replace(tags[index], descriptions=descriptions)
        count = sum(map(len, written))
        caution = ": read them before you tag" if count and self._mark < PASS_MARK else ""
        self._summary.append(f"wrote {count:,} of {len(bare) * len(SIDES):,} descriptions{caution}")
        return Tree(tags)

    def report(self) -> list[str]:
        """The questions that had no valid answer, and what the model did."""
        failed = [f"  {' '.join(f.prompt.split())}\n      {f.reason}" for f in self._model.failures]
        return [
            *(["No valid answer, so nothing changed:", *failed] if failed else []),
            f"{self._model.name}:",
            *(f"  {line}" for line in self._summary),
        ]

    def _rejected(self, edges: dict[int, Edge]) -> list[int]:
        if self._mark < PASS_MARK:
            return []
        verdicts = judge(self._model, list(edges.values()))
        return [key for key, verdict in zip(edges, verdicts, strict=True) if verdict is False]

    def _edge(self, child: str, parent: str) -> Edge:
        if (position := self._positions.get(child)) is None:
            return Edge(child, parent)
        near = self._tags[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS + 1]
        return Edge(child, parent, [tag.name for tag in near if tag.name != child])
