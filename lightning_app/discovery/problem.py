"""The input and the output of every discovery method."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from torch import Tensor

from lightning_app.discovery.lexicon import Lexicon
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows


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
    def views(self) -> tuple[UnitRows, UnitRows]:
        """The embeddings and the features."""
        return self.embeddings, self.features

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
        """The maximum number of categories, given that each needs an image and a name."""
        return min(self.known + int(self.unlabelled.sum()), len(set(self.lexicon.names)))

    def subset(self, rows: Tensor) -> "Problem":
        """Return the problem for the images in `rows`, which must cover every labelled class."""
        embeddings, features = self.embeddings.subset(rows), self.features.subset(rows)
        return Problem(embeddings, features, self.labels[rows], self.lexicon)


class Discovery(NamedTuple):
    """A method's result: K named categories of N images.

    Attributes:
        names: [K], indices into the vocabulary. They all differ, unless their qualifiers do.
        assignments: [N], each image's category, from 0 to K − 1.
        scores: [N], how well each image matches its category, from 0 to 1.
        qualifiers: Optional words to put after each name, such as "on a beach".
        counted: If some images are copies, the rows of the images that represent each group of
            copies and of those that have none. Confidence and senses use only these.
    """

    names: Tensor
    assignments: Tensor
    scores: Tensor
    qualifiers: Sequence[str] = ()
    counted: Tensor | None = None

    def titles(self, lexicon: Lexicon) -> list[str]:
        """Return each category's name as text, followed by any qualifier."""
        names = [lexicon.names[name] for name in self.names.tolist()]
        pairs = zip_longest(names, self.qualifiers)
        return [f"{name} {qualifier}" if qualifier else name for name, qualifier in pairs]
