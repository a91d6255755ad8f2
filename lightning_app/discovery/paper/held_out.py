"""Holding labelled images out of fine-tuning, and judging features by them.

Fine-tuning can help the labelled classes and harm the new ones that discovery is for. So some whole
classes are held out too, to stand for those.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.files import fingerprint
from lightning_app.taxonomy.wordnet import normalise

MIN_IMAGES = 10
_RELIABLE_IMAGES = 50  # On 15, a gain in retrieval mAP has a standard error of up to 7 points.
_MAX_CLASSES, _MAX_PER_CLASS = 100, 10
_ONE_IN = 5  # of the classes, and of the other classes' images


@dataclass(frozen=True)
class HeldOut:
    """Images that are not trained on, at least two of each class."""

    labels: Mapping[str, str]  # each image's normalised class name, by key
    new: Collection[str]  # the classes that are held out entirely

    @classmethod
    def split(cls, labels: Mapping[str, str], seed: int) -> Self:
        """Hold out a fifth of the labelled classes, and a fifth of the other classes' images.

        A class that is trained on keeps at least two images, and gives none or at least two. Each
        class gives at most `_MAX_PER_CLASS`.
        """
        classes = _by_class(labels, seed)
        new = set(list(classes)[2::_ONE_IN])  # From the third, as SupCon needs two to train on.
        held: dict[str, str] = {}
        for name, keys in classes.items():
            spare = max(2, len(keys) // _ONE_IN) if len(keys) >= 4 else 0
            count = len(keys) if name in new else spare
            held |= dict.fromkeys(keys[: min(count, _MAX_PER_CLASS)], name)
        return cls(held, new)

    @classmethod
    def sample(cls, labels: Mapping[str, str], trained: Collection[str], seed: int) -> Self:
        """Choose among separate validation images. `trained` has the training labels' names."""
        classes = _by_class(labels, seed)
        held = {key: name for name, keys in classes.items() for key in keys[:_MAX_PER_CLASS]}
        return cls(held, set(classes).difference(map(normalise, trained)))

    @property
    def is_enough(self) -> bool:
        """Whether these images can be clustered and scored at all."""
        return len(self.labels) >= MIN_IMAGES and len(set(self.labels.values())) > 1

    @property
    def is_reliable(self) -> bool:
        """Whether validation on these images is worth the labels that training loses."""
        return len(self.labels) >= _RELIABLE_IMAGES

    def training_labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Return the labels that are left to train with."""
        return {
            key: name
            for key, name in labels.items()
            if key not in self.labels and normalise(name) not in self.new
        }


class Retrieval(NamedTuple):
    """How well N held-out images find the others of their class."""

    precision: Tensor  # [N], each one's average precision
    is_new: Tensor  # bool [N]

    @classmethod
    def of(cls, features: Tensor, classes: Tensor, is_new: Tensor) -> Self:
        """Rank the other images by cosine similarity, given `features` [N, D] and `classes` [N].

        Ties count against an image, so that collapsed features score low, as do any NaNs.
        """
        unit = F.normalize(features.float().nan_to_num(), dim=1)
        others = ~torch.eye(len(unit), dtype=torch.bool)
        precision = []
        for similarity, keep, label in zip(unit @ unit.T, others, classes, strict=True):
            similarity, is_match = similarity[keep], (classes == label)[keep]
            ahead = similarity >= similarity[is_match, None]  # [matches, N − 1]
            hits, ranks = (ahead & is_match).sum(1), ahead.sum(1)
            precision.append((hits / ranks).mean())
        # An image has no match if the others of its class could not be read.
        return cls(torch.stack(precision).nan_to_num(), is_new)

    @property
    def mean(self) -> float:
        return float(self.precision.mean())

    def __str__(self) -> str:
        return f"retrieval mAP {100 * self.mean:.2f}"

    def is_gain_over(self, start: Self) -> bool:
        """Return whether the mean rose by over two standard errors, at no cost to new classes.

        Without that margin, the best of many epochs would often be ahead by chance.
        """
        gains = self.precision - start.precision
        margin = 2 * float(gains.std()) / math.sqrt(len(gains))
        return float(gains.mean()) > margin and float(gains[self.is_new].sum()) >= 0


def _by_class(labels: Mapping[str, str], seed: int) -> dict[str, list[str]]:
    """Return the shuffled keys of a random choice of the classes that have two or more images."""
    classes: dict[str, list[str]] = {}
    for key in sorted(labels, key=lambda key: fingerprint("held out", seed, key)):
        classes.setdefault(normalise(labels[key]), []).append(key)
    names = [name for name, keys in classes.items() if len(keys) > 1]
    names.sort(key=lambda name: fingerprint("held out", seed, name))
    return {name: classes[name] for name in names[:_MAX_CLASSES]}
