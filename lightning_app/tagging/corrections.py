"""Applies what a checkpoint has learned from corrected images, on top of any tagger's scores.

Corrections say nothing about most of an image's tags, and a new tag may have a few positives and no
negative. Gradient descent would put that tag on every image. So a new tag gets a `OneTag`
classifier, and any corrected tag is raised on look-alikes of its positives and lowered on those of
its negatives. Embeddings are of whole images, and have width C.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.results.decisions import Decision, TagPath, latest
from lightning_app.results.labels import TagIndex, labels_of
from lightning_app.tagging.few_shot import OneTag, collection_space, nearest_cosine
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.whitening import Whitening

MAX_SAMPLE = 2000
_LOOK_ALIKE_POWER = 3  # of the cosine, so that a correction reaches only very similar images


class TagCorrection(NamedTuple):
    """The tags of one image's decisions, by verdict. Whether it has any other tag is unknown."""

    present: list[TagPath]
    absent: list[TagPath]
    withdrawn: list[TagPath]


def corrections_of(decisions: Iterable[Decision], tree: Tree) -> dict[str, TagCorrection]:
    """Return the decisions that hold, by picture, with the paths of `tree`.

    A tree's names are unique, so a new tag that is named like another becomes `Daisy (dog)`.
    """
    index = TagIndex(labels_of(tree))
    tag_by_name = {normalise(name): tag for tag, name in enumerate(tree.names)}

    def name_of(path: TagPath) -> str:
        tag = index.place(path)
        is_namesake = tag_by_name.setdefault(normalise(path[-1]), tag) != tag
        return f"{path[-1]} ({path[-2] if path[:-1] else 'name'})" if is_namesake else path[-1]

    corrections: dict[str, TagCorrection] = defaultdict(lambda: TagCorrection([], [], []))
    for decision in latest(decisions).values():
        if decision.verdict in TagCorrection._fields:
            path = index.labels[index.place(decision.path)].path
            unique = tuple(name_of(path[: depth + 1]) for depth in range(len(path)))
            getattr(corrections[decision.picture], decision.verdict).append(unique)
    return corrections


@dataclass(frozen=True)
class Examples:
    """M corrected images, as a checkpoint stores them."""

    embeddings: Tensor  # [M, C]. If an image occurs twice, its later correction wins.
    corrections: list[TagCorrection]
    sample: Tensor  # [N, C], from the whole collection. Their tags are unknown.
    known_names: Sequence[str] = ()  # normalised; of the tree that the images were tagged with

    def after(self, earlier: "Examples | None") -> Self:
        """Return these examples, preceded by the earlier ones. A tag that was new stays new."""
        if earlier is None:
            return self
        embeddings = torch.cat([earlier.embeddings, self.embeddings])
        corrections = earlier.corrections + self.corrections
        taught = {normalise(name) for path in earlier._present_paths() for name in path}
        known = sorted({*earlier.known_names, *set(self.known_names) - taught})
        return replace(self, embeddings=embeddings, corrections=corrections, known_names=known)

    def extend(self, tree: Tree, known: Tree) -> Tree:
        """Append the images' tags that neither tree has, each under its nearest ancestor."""
        tags, old_names = list(tree.tags), set(map(normalise, known.names))
        indices = {normalise(name): tag for tag, name in enumerate(tree.names)}
        for path in self._present_paths():
            parent = -1
            for name in path:
                if normalise(name) not in indices and normalise(name) not in old_names:
                    indices[normalise(name)] = len(tags)
                    tags.append(Tag(name, parent))
                parent = indices.get(normalise(name), parent)
        return Tree(tags)

    def to_dict(self) -> dict[str, Any]:
        """Serialise to tensors and primitives, for `weights_only` loading."""
        return vars(self) | {"corrections": list(map(tuple, self.corrections))}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Load the result of `to_dict`. Older ones have no `known_names`."""
        corrections = list(map(TagCorrection._make, stored["corrections"]))
        known_names = stored.get("known_names", ())
        return cls(stored["embeddings"], corrections, stored["sample"], known_names)

    def _present_paths(self) -> list[TagPath]:
        return [path for correction in self.corrections for path in correction.present]


class ExampleScorer:
    """Adds the examples' new tags to a tagger's scores, and corrects its other tags.

    `tree` has the T tags that the tagger scores, and `known` is the tagger's own tree. A tag is new
    unless it is in `known`, or in both `tree` and the examples' `known_names`. The new tags that
    `tree` lacks are appended in `self.tree`.
    """

    def __init__(self, examples: Examples, tree: Tree, known: Tree, device: torch.device) -> None:
        self.tree = examples.extend(tree, known)
        old_names = set(map(normalise, known.names))
        old_names |= set(map(normalise, tree.names)) & set(examples.known_names)
        embeddings, images = examples.embeddings.float().unique(dim=0, return_inverse=True)
        space = collection_space(examples.sample)
        self._space = Whitening(space.mean.to(device), space.directions.to(device))
        points, sample = space(embeddings).to(device), space(examples.sample.float()).to(device)

        self._new_tags: dict[int, OneTag] = {}
        self._corrected: dict[int, tuple[Tensor, Tensor, list[int]]] = {}
        verdicts = _verdicts(self.tree, images.tolist(), examples.corrections)
        paths = [self.tree.path(tag) for tag in range(len(self.tree))]
        for tag, has_tag in sorted(verdicts.items()):
            name = self.tree.names[tag]
            present = points[[image for image in has_tag if has_tag[image]]]
            absent = points[[image for image in has_tag if not has_tag[image]]]
            subtree = [other for other, path in enumerate(paths) if name in path]
            self._corrected[tag] = present, absent, subtree
            if len(present) and normalise(name) not in old_names:
                self._new_tags[tag] = OneTag.fit(present, absent, sample)

    @full_precision
    def __call__(self, embeddings: Tensor, scores: Tensor) -> Tensor:
        """Return probabilities over `self.tree` for embeddings [B, C] and their scores [B, T]."""
        scores = F.pad(scores, (0, len(self.tree) - scores.shape[1]))
        points = self._space(embeddings.float())
        for tag, (present, absent, subtree) in self._corrected.items():  # parents first
            if tag in self._new_tags:
                learned, parent = self._new_tags[tag](points), self.tree.parents[tag]
                scores[:, tag] = learned if parent < 0 else learned.minimum(scores[:, parent])
            # Only the nearest example counts, and it counts by how alike it is.
            like_present = nearest_cosine(points, present).clamp(max=1) ** _LOOK_ALIKE_POWER
            like_absent = nearest_cosine(points, absent).clamp(max=1) ** _LOOK_ALIKE_POWER
            is_raised = like_present > like_absent
            scores[:, subtree] *= 1 - like_absent.where(~is_raised, 0)[:, None]
            scores[:, tag] = scores[:, tag].maximum(like_present.where(is_raised, 0))
        return self.tree.subtree_max(scores)


def _verdicts(
    tree: Tree, images: list[int], corrections: list[TagCorrection]
) -> dict[int, dict[int, bool]]:
    """Return, for each corrected tag of the tree, whether each of its reviewed images has it."""
    tags = {normalise(name): tag for tag, name in enumerate(tree.names)}
    verdicts: dict[int, dict[int, bool]] = defaultdict(dict)
    for image, (present, absent, _) in zip(images, corrections, strict=True):
        names = {path[-1]: False for path in absent} | {it: True for path in present for it in path}
        for name, verdict in names.items():
            if normalise(name) in tags:
                verdicts[tags[normalise(name)]][image] = verdict
    return verdicts
