"""The vocabulary for discovery: names, their text embeddings and their priors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from lightning_app.discovery.tuning import WITH_ASPECT, WITH_LONG_LIST, WITH_SHORT_LIST, Tuning
from lightning_app.embedding.drafts import DraftedTexts
from lightning_app.taxonomy.words.vocabulary import Candidate

_MAX_SHORT = 100  # A user's vocabulary of up to this many names says what to group the images by.


@dataclass(frozen=True)
class Lexicon:
    """The V names that a category can take. Methods refer to a name by its index.

    Attributes:
        candidates: The names, with what is known about each.
        vectors: [V, D], their text embeddings, of unit length.
        encode: Embeds any other texts as unit vectors.
        is_users: Whether the user chose the names.
        sensitive: Whether sensitive senses, such as slurs, are allowed.
        known: The number of the user's labels. They are the first names.
        aspect: What the names describe, such as the "subject" or the "place".
        drafts: If some of `vectors` may be approximate, what makes them exact, in place.
    """

    candidates: Sequence[Candidate]
    vectors: Tensor
    encode: Callable[[list[str]], Tensor]
    is_users: bool = True
    sensitive: bool = True
    known: int = 0
    aspect: str = "subject"
    drafts: DraftedTexts | None = None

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
