"""The input and the output of every discovery method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.tuning import WITH_ASPECT, WITH_LONG_LIST, WITH_SHORT_LIST, Tuning
from lightning_app.embedding.drafts import DraftedTexts, draft_if_faster
from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import USUAL_SUBJECTS, Candidate, distinct, prompt
from lightning_app.vectors.kmeans import UNLABELLED
from lightning_app.vectors.rows import UnitRows

_MAX_SHORT = 100  # A user's vocabulary of up to this many names says what to group the images by.


@dataclass(frozen=True)
class Lexicon:
    """The V names that a category can take. Methods refer to a name by its index."""

    candidates: Sequence[Candidate]  # the names, with what is known about each
    vectors: Tensor  # [V, D], their text embeddings, of unit length
    encode: Callable[[list[str]], Tensor]  # embeds any other texts as unit vectors
    is_users: bool = True  # whether the user chose the names
    sensitive: bool = True  # whether sensitive senses, such as slurs, are allowed
    known: int = 0  # the number of the user's labels, which are the first names
    aspect: str = "subject"  # what the names describe, such as the "place"
    drafts: DraftedTexts | None = None  # makes any approximate `vectors` exact, in place

    @cached_property
    def names(self) -> list[str]:
        return [candidate.name for candidate in self.candidates]

    @cached_property
    def priors(self) -> Tensor:
        """[V], added to the names' scores. `fit_priors` sets them for a collection, in place."""
        return self.vectors.new_zeros(len(self.candidates))

    @cached_property
    def is_broad(self) -> Tensor:
        """Bool [V]: the names whose clusters always merge. `fit_priors` sets them too."""
        return self.vectors.new_zeros(len(self.candidates)).bool()

    @cached_property
    def is_basic(self) -> Tensor:
        """Bool [V]: the few words that an aspect groups images by, and the labels."""
        basic = {candidate.name for candidate in self.candidates if candidate.is_basic}
        flags = [row < self.known or name in basic for row, name in enumerate(self.names)]
        return self.vectors.new_tensor(flags).bool()

    @property
    def is_short(self) -> bool:
        """Whether the names are a user's short list."""
        return self.is_users and len(self.names) <= _MAX_SHORT

    def adapt(self, tuning: Tuning) -> Tuning:
        """Return the weights for these names. An aspect or a short list steers the groups."""
        if self.is_users:
            return replace(tuning, **(WITH_SHORT_LIST if self.is_short else WITH_LONG_LIST))
        return tuning if self.aspect == "subject" else replace(tuning, **WITH_ASPECT)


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


def build_problem(
    images: EmbeddedImages,
    labels: Sequence[str | None],
    vocabulary: Sequence[Candidate],
    encoder: TextEncoder,
    *,
    is_users: bool = True,
    sensitive: bool = False,
    aspect: str = "subject",
    may_draft: bool = False,
) -> Problem:
    """Encode the names, and build a `Problem` on the device that discovery runs on.

    The images' `labels` come first in the lexicon, as the user spelled them. A label that is also
    in `vocabulary` takes its definition. A user's own vocabulary may always have sensitive senses.
    With `may_draft`, a long one is only drafted, and `solve` encodes the likely names exactly.
    """
    known = distinct(label for label in labels if label)
    class_of = {normalise(name): index for index, name in enumerate(known)}
    candidates = list(vocabulary)
    if known:
        first = {normalise(candidate.name): candidate for candidate in reversed(vocabulary)}
        own = [replace(first.get(normalise(it), Candidate(it)), name=it) for it in known]
        candidates = own + [it for it in vocabulary if normalise(it.name) not in class_of]
    texts = [candidate.prompt for candidate in candidates]
    drafts = draft_if_faster(encoder, texts) if may_draft and is_users else None
    if drafts:
        vectors = drafts.vectors
    else:
        vectors = encoder(texts) if is_users else embed_texts(encoder, texts)
    if aspect == "place":
        vectors = _without_subjects(vectors, embed_texts(encoder, [*map(prompt, USUAL_SUBJECTS)]))
    classes = [class_of.get(normalise(label or ""), UNLABELLED) for label in labels]
    device = encoder.device if encoder.device.type == "cuda" else "cpu"  # MPS has no float64.
    encode, sensitive = partial(embed_texts, encoder), sensitive or is_users
    lexicon = Lexicon(
        candidates, vectors.to(device), encode, is_users, sensitive, len(known), aspect, drafts
    )
    views = UnitRows(images.embeddings.to(device)), UnitRows(images.features.to(device))
    return Problem(*views, torch.tensor(classes, device=device), lexicon)


def _without_subjects(vectors: Tensor, subjects: Tensor) -> Tensor:
    """Project `subjects` [S, D] out of names [V, D], so that not every dog is at a `kennel`."""
    mean = vectors.mean(0)
    axes = torch.linalg.qr((subjects - mean).T).Q
    return vectors - (vectors - mean) @ axes @ axes.T
