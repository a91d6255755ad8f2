"""What every discovery method takes and gives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.discovery.kmeans import UNLABELLED
from lightning_app.discovery.lexicon import Lexicon
from lightning_app.discovery.rows import PART, UnitRows


@dataclass(frozen=True)
class Problem:
    """N images, as vectors of unit length, and the names to choose from.

    The names that the user gave to labelled images are the first of the vocabulary, so a label is
    both a class and a name.
    """

    images: UnitRows  # [N, D], from the vision-language model
    features: UnitRows  # [N, F], from the self-supervised model
    labels: Tensor  # [N], a name or UNLABELLED
    lexicon: Lexicon

    @property
    def free(self) -> Tensor:
        """[N], which images have no label."""
        return self.labels == UNLABELLED

    @property
    def known(self) -> int:
        """The number of labelled classes."""
        return int(self.labels.max()) + 1

    @property
    def most_categories(self) -> int:
        """Each needs an image and a name."""
        return min(self.known + int(self.free.sum()), len(self.lexicon.names))

    def subset(self, rows: Tensor) -> "Problem":
        """The same problem on some of its images, among which is one of each labelled class."""
        images, features = self.images.subset(rows), self.features.subset(rows)
        return replace(self, images=images, features=features, labels=self.labels[rows])


class Discovery(NamedTuple):
    names: Tensor  # [K], indices into the lexicon; all different, unless their qualifiers differ
    assignment: Tensor  # [N], each image's category
    scores: Tensor  # [N], in [0, 1]
    qualifiers: Sequence[str] = ()  # if any, the words after each name, such as "on a beach"
    counted: Tensor | None = None  # if some images are copies, the rows of the others

    def titles(self, lexicon: Lexicon) -> list[str]:
        """Each category's name, with its qualifier."""
        names = [lexicon.names[name] for name in self.names.tolist()]
        pairs = zip_longest(names, self.qualifiers)
        return [f"{name} {qualifier}" if qualifier else name for name, qualifier in pairs]


def best_matches(queries: Tensor | UnitRows, keys: Tensor, m: int) -> Tensor:
    """[Q, m]: each query's keys of the highest dot product, without the whole Q × V matrix."""
    parts = tqdm(in_parts(queries, keys), "Matching", delay=5, leave=False)
    return torch.cat([(part @ keys.T).topk(min(m, len(keys))).indices for part in parts])


def in_parts(queries: Tensor | UnitRows, keys: Tensor) -> Iterable[Tensor]:
    """`queries` in parts whose products with `keys` take at most 128 MB."""
    return queries.split(min(max(1, 2**25 // len(keys)), PART))
