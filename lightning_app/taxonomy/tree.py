"""A tree of tags. A tag's index is its column in every tensor of scores or labels."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lightning_app.errors import InputError
from lightning_app.taxonomy.class_names import plain_class_names
from lightning_app.taxonomy.io import json_format
from lightning_app.taxonomy.io.json_format import TagError
from lightning_app.taxonomy.wordnet import normalise

if TYPE_CHECKING:
    from torch import Tensor

MAX_LEVELS = 64


@dataclass(frozen=True)
class Tag:
    """One node of a tree.

    Attributes:
        name: The name, as the user spelled it.
        parent: The parent's index, or -1 at the top level (the root is implicit).
        definition: A short definition, used in the tag's prompts.
        aliases: Other names that `Tree.find` accepts.
        synset: A WordNet 3.0 noun id, such as n02084071.
        descriptions: Extra sentences that images are compared with.
        sensitive: Whether the tag is about a sensitive subject, such as religion or illness.
    """

    name: str
    parent: int = -1
    definition: str = ""
    aliases: tuple[str, ...] = ()
    synset: str | None = None
    descriptions: tuple[str, ...] = ()
    sensitive: bool = False


class Tree:
    """A hierarchy of uniquely named tags. A plain list of tags is a tree of one level.

    In `tags`, every parent must come before its children. `names`, `parents` and `depths` have an
    item for each tag. At the top level, the parent is -1 and the depth is 0.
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
                problem = f"{tag.name!r} does not follow its parent: put parents first."
                raise TagError(index, problem)
            self.depths.append(0 if tag.parent < 0 else self.depths[tag.parent] + 1)
            if self.depths[-1] >= MAX_LEVELS:
                raise TagError(index, f"{tag.name!r} is over {MAX_LEVELS} levels deep: move it up.")

    def __len__(self) -> int:
        return len(self.tags)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.tags == other.tags

    def __hash__(self) -> int:
        return hash(self.tags)

    def __repr__(self) -> str:
        return f"Tree({len(self)} tags, {max(self.depths) + 1} levels)"

    def find(self, name: str) -> int | None:
        """Return the index of the tag with this name, else of the first with this alias, or None.

        Case, hyphens, underscores and spacing are ignored. Failing that, so are a data set's ids
        and synonyms: `n01440764` finds `tench, Tinca tinca`.
        """
        key = normalise(name)
        if (index := self._indices.get(key, self._aliases.get(key))) is not None:
            return index
        key = normalise(plain_class_names([name])[name])
        return self._indices.get(key, self._plain_names.get(key))

    def path(self, index: int) -> list[str]:
        """Return the names from the top level down to the tag at `index`, inclusive."""
        return [self.names[step] for step in self._lineage(index)][::-1]

    def depth_first(self) -> list[int]:
        """Return all indices in depth-first pre-order. Siblings keep the tree's order."""
        return sorted(range(len(self)), key=lambda index: list(self._lineage(index))[::-1])

    def close(self, multi_hot: "Tensor") -> "Tensor":
        """Add the ancestors of every selected tag to a multi-hot tensor [..., tags]."""
        return self.subtree_max(multi_hot.bool().byte()).to(multi_hot.dtype)

    def subtree_max(self, scores: "Tensor") -> "Tensor":
        """Replace each tag's score [..., tags] with the maximum over its subtree.

        A parent then never scores below its child, so any threshold selects a valid tree.
        """
        import torch  # Imported late, so that reading and printing trees starts quickly.

        if scores.shape[-1] != len(self):
            raise ValueError(f"Expected {len(self)} tag scores, got {scores.shape[-1]} columns.")
        for level in self._edges_upwards:
            children, parents = torch.tensor(level, device=scores.device)
            below = scores[..., children]
            scores = scores.scatter_reduce(-1, parents.expand_as(below), below, "amax")
        return scores

    def restricted_to(self, indices: Iterable[int]) -> "Tree":
        """Return a tree of the given tags and their ancestors, in this tree's order."""
        kept = sorted({step for index in indices for step in self._lineage(int(index))})
        new_index = {-1: -1} | {old: new for new, old in enumerate(kept)}
        return Tree(replace(self.tags[old], parent=new_index[self.parents[old]]) for old in kept)

    def to_dict(self) -> dict[str, Any]:
        """Serialise to primitive types, so that a checkpoint can load it with `weights_only`."""
        return json_format.encode([vars(tag) for tag in self.tags])

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> "Tree":
        """Validate and load a document in the format of `to_dict`.

        Tags keep their order, except that a parent is moved before its first child.
        """
        entries = json_format.decode(document)
        try:
            return cls(Tag(**fields) for fields in entries.values())
        except TagError as error:
            raise TagError(list(entries)[error.index], error.problem) from None

    def _lineage(self, index: int) -> Iterator[int]:
        """Yield `index` and then its ancestors, nearest first."""
        while index >= 0:
            yield index
            index = self.parents[index]

    @cached_property
    def _aliases(self) -> dict[str, int]:
        """A map from each normalised alias to the first tag that has it."""
        last_first = reversed(list(enumerate(self.tags)))
        return {normalise(alias): index for index, tag in last_first for alias in tag.aliases}

    @cached_property
    def _plain_names(self) -> dict[str, int]:
        """A map from each normalised plain class name to the first tag that has it."""
        plain = plain_class_names(self.names)
        return {normalise(plain[name]): i for i, name in reversed(list(enumerate(self.names)))}

    @cached_property
    def _edges_upwards(self) -> list[tuple[list[int], list[int]]]:
        """The (children, parents) indices of each level, from the deepest to the second."""
        levels: list[list[int]] = [[] for _ in range(max(self.depths) + 1)]
        for index, depth in enumerate(self.depths):
            levels[depth].append(index)
        return [(level, [self.parents[index] for index in level]) for level in levels[:0:-1]]
