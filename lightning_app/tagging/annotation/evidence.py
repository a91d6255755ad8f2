"""Which tags an image gets. Evidence moves a tag's log-odds, and a verifier has an equal say."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lightning_app.data.images import Sample
from lightning_app.language.model import LanguageModel, Question
from lightning_app.tagging.annotation.captions import mentioned
from lightning_app.taxonomy.tree import Tag, Tree

_MENTIONED = 3.0  # what a caption's word adds
_DISCOVERED = 3.0  # the least that an image's discovered category has
_RIVAL = -4.0  # what the other discovered categories get, and the tags above only them
_LEAST_ODDS = -3.0  # of a candidate, about 5%
_MOST_DOUBTFUL = 8  # candidates, unless more than that are likely
_MOST_CANDIDATES = 30  # as in the paper's prompt


@dataclass
class Annotator:
    """`discovered` gives some images a tag, by key. Without a `verifier`, nothing is asked."""

    tree: Tree
    threshold: float
    discovered: Mapping[str, int]
    verifier: LanguageModel | None

    def __call__(self, samples: Sequence[Sample], scores: Tensor) -> list[list[int] | None]:
        """The tagger's scores [B, T] → each image's tags, closed under ancestors.

        An image has None if a question about it went unanswered: in training, a tag that is left
        out counts as absent, which nobody has said of this one.
        """
        odds = torch.stack([self._odds(*pair) for pair in zip(samples, scores, strict=True)])
        chances = self._verified(samples, odds) if self.verifier else odds.sigmoid()
        tags = self.tree.close((chances >= self.threshold) & odds.isfinite())
        unknown = (chances.isnan() & ~tags).any(1)
        return [
            None if lacking else own.nonzero()[:, 0].tolist()
            for own, lacking in zip(tags, unknown, strict=True)
        ]

    def _odds(self, sample: Sample, scores: Tensor) -> Tensor:
        """[T] → the candidates' log-odds [T], and -inf for every other tag."""
        odds = scores.logit(eps=1e-6)
        # A tag that only repeats its best child's score is no candidate in its own right.
        specific = scores > self._best_child(scores)
        category = self.discovered.get(sample.key)
        if category is not None:
            odds[self._categories & ~self._with_ancestors([category])] += _RIVAL
            odds[category], specific[category] = odds[category].clamp(min=_DISCOVERED), True
        named = sorted(mentioned(sample.caption or "", self.tree))
        odds[named] = (odds[named] + _MENTIONED).clamp(min=_LEAST_ODDS)
        specific[named] = True

        odds[~specific | (odds < _LEAST_ODDS)] = -math.inf
        count = min(max(int((odds >= 0).sum()), _MOST_DOUBTFUL), _MOST_CANDIDATES)
        odds[odds.argsort(descending=True, stable=True)[count:]] = -math.inf
        # If a likely breed is refused, the dog may still be there.
        lifted = self.tree.subtree_max(odds)
        return lifted.where((lifted >= 0) | odds.isfinite(), -math.inf)

    def _verified(self, samples: Sequence[Sample], odds: Tensor) -> Tensor:
        """Probabilities [B, T], NaN where there was no answer. A flat yes or no is final."""
        assert self.verifier is not None
        asked = odds.isfinite()
        answers = self.verifier.confirm(
            [Question(question(self.tree.tags[t]), samples[s]) for s, t in asked.nonzero().tolist()]
        )
        said = torch.tensor([math.nan if yes is None else yes for yes in answers]).logit()
        odds = odds.clone()
        odds[asked] = (odds[asked] + said) / 2  # Both saw one image, so a sum would be too sure.
        return odds.sigmoid()

    def _with_ancestors(self, tags: list[int]) -> Tensor:
        return self.tree.close(torch.isin(torch.arange(len(self.tree)), torch.tensor(tags)))

    def _best_child(self, scores: Tensor) -> Tensor:
        best = scores.new_full((len(scores) + 1,), -1).scatter_reduce(
            0, self._homes, scores, "amax"
        )
        return best[1:]

    @cached_property
    def _homes(self) -> Tensor:
        return torch.tensor(self.tree.parents) + 1

    @cached_property
    def _categories(self) -> Tensor:
        return self._with_ancestors(list(set(self.discovered.values())))


def question(tag: Tag) -> str:
    name = " ".join(tag.name.replace("_", " ").split())
    article = "an" if re.match("[aeiou]", name, re.IGNORECASE) else "a"
    return f"Is there {article} {name} in this image?"
