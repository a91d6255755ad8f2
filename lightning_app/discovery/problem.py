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
    """N embedded images, and the vocabulary of names to choose from.

    Attributes:
        embeddings: [N, D], from the vision-language model. Indexing gives float32 unit vectors,
            and `embeddings[:]` gives them all.
        features: [N, F], from the self-supervised model, indexed in the same way.
        labels: [N], each image's label as an index into the vocabulary, or -1 if it has none.
        lexicon: The vocabulary, as `names` and their text embeddings `vectors` [V, D]. It starts
            with the user's labels, so a label is both a class number and a name.
    """

    embeddings: UnitRows
    features: UnitRows
    labels: Tensor
    lexicon: Lexicon

    @property
    def unlabelled(self) -> Tensor:
        """Bool [N]: which images have no label."""
        return self.labels == UNLABELLED

    @property
    def known(self) -> int:
        """The number of labelled classes."""
        return int(self.labels.max()) + 1

    @property
    def most_categories(self) -> int:
        """Each needs an image and a name."""
        return min(self.known + int(self.unlabelled.sum()), len(self.lexicon.names))

    def subset(self, rows: Tensor) -> "Problem":
        """The same problem on some of its images, among which is one of each labelled class."""
        embeddings, features = self.embeddings.subset(rows), self.features.subset(rows)
        return replace(self, embeddings=embeddings, features=features, labels=self.labels[rows])


class Discovery(NamedTuple):
    """A method's result: K named categories of N images."""

    names: Tensor  # [K], indices into the lexicon; all different, unless their qualifiers differ
    assignments: Tensor  # [N], each image's category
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
