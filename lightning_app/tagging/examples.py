"""Few-shot learning from corrected images, on top of any tagger's scores.

Corrections say nothing about most of an image's tags, and a new tag may have only a few positives
and no negative. Gradient descent on them would put that tag on every image. So:

- A new tag gets a linear classifier, by ridge regression on its examples. Its threshold lies
  between the examples' leave-one-out scores and those of the collection's other images.
- Every corrected tag is then raised near its positives and lowered near its negatives, by kernel
  regression. Far from all of them, its score does not change.

`prototypes` is its counterpart for labels, which also say what an image is not. Embeddings are of
whole images, and have width C.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.data.tag_corrections import TagCorrection, by_name, place
from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.whitening import Whitening

MAX_EXAMPLES = 5000  # Each tag takes time that is cubic in its number of examples.
MAX_SAMPLE = 2000
_WHITENING = 0.15  # how strongly the directions in which all images vary are damped
_RIDGE = 1.0
_PRIOR = 0.01  # the share of images that are expected to have a new tag
_MIN_VARIANCE = 1e-3  # as a share of the squared gap between the classes
_KERNEL_POWER, _KERNEL_RIDGE = 3, 0.01


@dataclass(frozen=True)
class Examples:
    """M corrected images, as a checkpoint stores them.

    Attributes:
        embeddings: [M, C]. If an image occurs twice, its later correction wins.
        corrections: Their present and absent tags.
        sample: [N, C], from the whole collection. Their tags are unknown.
    """

    embeddings: Tensor
    corrections: list[TagCorrection]
    sample: Tensor

    def after(self, earlier: "Examples | None") -> Self:
        """Return these examples, preceded by the earlier ones."""
        if earlier is None:
            return self
        embeddings = torch.cat([earlier.embeddings, self.embeddings])
        corrections = earlier.corrections + self.corrections
        return replace(self, embeddings=embeddings, corrections=corrections)

    def to_dict(self) -> dict[str, Any]:
        """Serialise to tensors and primitives, for `weights_only` loading."""
        return vars(self) | {"corrections": list(map(tuple, self.corrections))}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Load the result of `to_dict`."""
        corrections = list(map(TagCorrection._make, stored["corrections"]))
        return cls(stored["embeddings"], corrections, stored["sample"])


class ExampleScorer:
    """Adds the examples' new tags to a tagger's scores, and corrects its other tags.

    Args:
        examples: The corrected images.
        tree: The T tags that the tagger scores.
        known: The tags that it had when the images were corrected. Any other tag is new.
        device: Where the scores are.

    Attributes:
        tree: The given tree, followed by the new tags that it lacks.
    """

    def __init__(self, examples: Examples, tree: Tree, known: Tree, device: torch.device) -> None:
        old_names = set(map(normalise, known.names))
        self.tree = _with_new_tags(tree, examples.corrections, old_names)
        space = _whitened(examples.sample.float())
        embeddings, images = examples.embeddings.float().unique(dim=0, return_inverse=True)
        points, sample = space(embeddings), space(examples.sample.float())
        self._space, self._points = Whitening(*(it.to(device) for it in space)), points.to(device)

        self._classifiers: dict[int, tuple[Tensor, float]] = {}
        self._kernels: dict[int, tuple[list[int], Tensor, list[int]]] = {}
        verdicts = _verdicts(self.tree, images.tolist(), examples.corrections)
        for tag, own in sorted(verdicts.items()):
            rows, present = list(own), torch.tensor(list(own.values()))
            if present.any() and normalise(self.tree.names[tag]) not in old_names:
                weight, bias = _linear_classifier(points[rows], present, sample)
                self._classifiers[tag] = weight.to(device), bias
            weights = _kernel_weights(points[rows], present).to(device)
            self._kernels[tag] = rows, weights, _subtree(self.tree, tag)

    @full_precision
    def __call__(self, embeddings: Tensor, scores: Tensor) -> Tensor:
        """Return probabilities over `self.tree` for embeddings [B, C] and their scores [B, T]."""
        scores = F.pad(scores, (0, len(self.tree) - scores.shape[1]))
        points = self._space(embeddings.float())
        kernel = (points @ self._points.T) ** _KERNEL_POWER
        for tag, (rows, weights, subtree) in self._kernels.items():  # parents first
            if tag in self._classifiers:
                (weight, bias), parent = self._classifiers[tag], self.tree.parents[tag]
                learned = (points @ weight + bias).sigmoid()
                scores[:, tag] = learned if parent < 0 else learned.minimum(scores[:, parent])
            present, absent = (kernel[:, rows] @ weights).clamp(0, 1).T
            scores[:, subtree] *= 1 - absent[:, None]
            scores[:, tag] = scores[:, tag].maximum(present)
        return self.tree.subtree_max(scores)


def _with_new_tags(tree: Tree, corrections: list[TagCorrection], old_names: set[str]) -> Tree:
    """Append the new tags that some image has, each under its nearest ancestor in the tree."""
    paths = by_name(tuple(tree.path(tag)) for tag in range(len(tree)))
    left_out = old_names - paths.keys()
    for correction in corrections:
        for path in correction.present:
            place(tuple(name for name in path if normalise(name) not in left_out), paths)
    index = {path: at for at, path in enumerate(paths.values())}
    added = [Tag(path[-1], index.get(path[:-1], -1)) for path in list(index)[len(tree) :]]
    return Tree([*tree.tags, *added])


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


def _subtree(tree: Tree, tag: int) -> list[int]:
    """Return a tag and its descendants."""
    found = {tag}
    for other in range(tag, len(tree)):
        if tree.parents[other] in found:
            found.add(other)
    return sorted(found)


def _whitened(sample: Tensor) -> Whitening:
    """Return the space that damps the principal directions of `sample` [N, C]."""
    mean = F.normalize(sample).mean(0)
    return Whitening.fit(mean, F.normalize(sample) - mean, _WHITENING)


def _kernel_weights(points: Tensor, present: Tensor) -> Tensor:
    """Return weights [M, 2] that interpolate being a positive, and being a negative."""
    kernel = (points @ points.T) ** _KERNEL_POWER + _KERNEL_RIDGE * torch.eye(len(points))
    return torch.linalg.solve(kernel, torch.stack([present, ~present], 1).float())


def _linear_classifier(points: Tensor, present: Tensor, sample: Tensor) -> tuple[Tensor, float]:
    """Return the weight [C] and the bias that give a tag's log-odds.

    Args:
        points: [M, C], the tag's examples.
        present: Bool [M], true for the positives, of which there is at least one.
        sample: [N, C], images whose tags are unknown.
    """
    inverse = (points @ points.T + _RIDGE * torch.eye(len(points))).inverse()
    coefficients = inverse @ present.float()
    weight = coefficients @ points
    scores = sample @ weight
    if present.sum() > 1:
        expected = (1 - coefficients / inverse.diag())[present].mean()  # leave-one-out
    else:  # Its nearest neighbour stands in for a second positive.
        expected = scores.topk(min(2, len(scores))).values[-1]
    dissimilar = scores[scores < expected]  # The rest probably have the tag.
    if expected <= 0 or not len(dissimilar):  # The examples have nothing in common.
        return torch.zeros_like(weight), math.log(_PRIOR / (1 - _PRIOR))
    # Two normal distributions of equal variance, as in linear discriminant analysis.
    gap, middle = expected - dissimilar.mean(), (expected + dissimilar.mean()) / 2
    slope = gap / dissimilar.var(correction=0).clamp(min=_MIN_VARIANCE * gap**2)
    return slope * weight, math.log(_PRIOR / (1 - _PRIOR)) - float(slope * middle)
