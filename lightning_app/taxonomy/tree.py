"""A tree of tags. A tag's index is its column in every tensor of scores or labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lightning_app.errors import InputError
from lightning_app.taxonomy.io import json_format
from lightning_app.taxonomy.io.json_format import TagError
from lightning_app.taxonomy.wordnet import normalise

if TYPE_CHECKING:
    from torch import Tensor

MAX_LEVELS = 64


@dataclass(frozen=True)
class Tag:
    name: str
    parent: int = -1  # The parent's index, or -1 at the top level: the root is implicit.
    definition: str = ""
    aliases: tuple[str, ...] = ()
    synset: str | None = None
    descriptions: tuple[str, ...] = ()
    sensitive: bool = False


class Tree:
    """Tags with unique names, parents before their children. A plain list is a tree of one level.

    `depths[i]` counts tag i's ancestors, so it is 0 at the top level.
    """

    def __init__(self, tags: Iterable[Tag]) -> None:
        self.tags = tuple(tags)
        self.names = [tag.name for tag in self.tags]
        self.parents = [tag.parent for tag in self.tags]
        if not self.tags:
            raise InputError("The tree has no tags: list at least one.")
        self._indices = json_format.index_names(self.names)
        self.depths: list[int] = []
        for index, tag in enumerate(self.tags):
            if not -1 <= tag.parent < index:
                raise TagError(index, f"{tag.name!r} has no parent before it: put parents first.")
            self.depths.append(0 if tag.parent < 0 else self.depths[tag.parent] + 1)
            if self.depths[-1] >= MAX_LEVELS:
                raise TagError(index, f"{tag.name!r} is below level {MAX_LEVELS}: move it up.")

    def __len__(self) -> int:
        return len(self.tags)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.tags == other.tags

    def __hash__(self) -> int:
        return hash(self.tags)

    def __repr__(self) -> str:
        return f"Tree({len(self)} tags, {max(self.depths) + 1} levels)"

    def find(self, name: str) -> int | None:
        """The tag of that name, whatever its case and hyphens, or the first with that alias."""
        key = normalise(name)
        return self._indices.get(key, self._aliases.get(key))

    def path(self, index: int) -> list[str]:
        """The names from the top level down to the tag's own."""
        return [self.names[step] for step in self._lineage(index)][::-1]

    def depth_first(self) -> list[int]:
        """Every index, each tag followed by its whole subtree, siblings in the tree's order."""
        return sorted(range(len(self)), key=lambda index: list(self._lineage(index))[::-1])

    def close(self, multi_hot: "Tensor") -> "Tensor":
        """[..., T] → [..., T] of the same dtype, with every ancestor of a chosen tag chosen too."""
        return self.subtree_max(multi_hot.bool().byte()).to(multi_hot.dtype)

    def subtree_max(self, scores: "Tensor") -> "Tensor":
        """[..., T] → [..., T]: each subtree's best score, so any threshold gives a valid tree."""
        import torch  # Reading and printing trees should not wait for it.

        if scores.shape[-1] != len(self):
            raise ValueError(f"{scores.shape[-1]} columns do not fit a tree of {len(self)} tags")
        for level in self._edges_upwards:
            children, parents = torch.tensor(level, device=scores.device)
            below = scores[..., children]
            scores = scores.scatter_reduce(-1, parents.expand_as(below), below, "amax")
        return scores

    def restricted_to(self, indices: Iterable[int]) -> "Tree":
        """Those tags and their ancestors, in this tree's order."""
        kept = sorted({step for index in indices for step in self._lineage(int(index))})
        moved = {-1: -1} | {old: new for new, old in enumerate(kept)}
        return Tree(replace(self.tags[old], parent=moved[self.parents[old]]) for old in kept)

    def to_dict(self) -> dict[str, Any]:
        """Primitives only, so that a checkpoint can carry it under `weights_only`."""
        return json_format.encode([vars(tag) for tag in self.tags])

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Tree":
        """The tags keep their order, except that a parent moves before its first child."""
        entries = json_format.decode(document)
        try:
            return cls(Tag(**fields) for fields in entries.values())
        except TagError as error:
            raise TagError(list(entries)[error.index], error.problem) from None

    def _lineage(self, index: int) -> Iterator[int]:
        while index >= 0:
            yield index
            index = self.parents[index]

    @cached_property
    def _aliases(self) -> dict[str, int]:
        last_first = reversed(list(enumerate(self.tags)))
        return {normalise(alias): index for index, tag in last_first for alias in tag.aliases}

    @cached_property
    def _edges_upwards(self) -> list[tuple[list[int], list[int]]]:
        """Each level's tags and their parents, from the deepest level to the second."""
        levels: list[list[int]] = [[] for _ in range(max(self.depths) + 1)]
        for index, depth in enumerate(self.depths):
            levels[depth].append(index)
        return [(level, [self.parents[index] for index in level]) for level in levels[:0:-1]]
