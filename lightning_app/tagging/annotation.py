"""Decides each image's tags from a tagger's scores, other evidence and a verifier's answers.

A caption or a discovered category shifts a tag's log-odds. The best tags become candidates, and a
vision-language model is asked about each one. Its log-odds are averaged with the candidate's.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lightning_app.data.images import Sample
from lightning_app.language.model import LanguageModel, Question
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.spellings import singulars

# In log-odds.
_CAPTION_BONUS = 3.0  # added to a tag that the caption mentions
_MIN_DISCOVERED_LOG_ODDS = 3.0  # for the image's discovered category
_OTHER_CATEGORY_SHIFT = -4.0  # added to other discovered categories, and ancestors of only those
_MIN_LOG_ODDS = -3.0  # for a candidate; a probability of about 5%

_DEFAULT_CANDIDATES = 8  # The limit on candidates, unless more tags than this are likely.
_MAX_CANDIDATES = 30  # as in the paper's prompt
_MAX_PHRASE_WORDS = 5  # in a name that a caption mentions


@dataclass
class Annotator:
    """Turns a tagger's scores for the T tags of a tree into tags to train on."""

    tree: Tree
    threshold: float  # the probability at which an image gets a candidate tag
    discovered: Mapping[str, int]  # the discovered category of some images, as a tag index by key
    verifier: LanguageModel | None  # the model that is asked about each candidate, if any

    def __call__(self, samples: Sequence[Sample], scores: Tensor) -> list[list[int] | None]:
        """Decide the tags of B images, given the tagger's probabilities `scores` [B, T].

        Returns:
            Each image's tag indices, ancestors included. An image gets None if a question about it
            went unanswered, because training would wrongly treat that tag as absent.
        """
        # A tag that only inherits its best child's score is not a candidate itself.
        specific = scores > self._best_child(scores)
        rows = map(self._candidate_log_odds, samples, scores, specific)
        log_odds = torch.stack(list(rows))
        # Add the ancestors of likely tags: if a breed is rejected, `dog` may still be right.
        propagated = self.tree.subtree_max(log_odds)
        log_odds = propagated.where((propagated >= 0) | log_odds.isfinite(), -math.inf)
        probabilities = self._verified(samples, log_odds) if self.verifier else log_odds.sigmoid()
        tags = self.tree.close((probabilities >= self.threshold) & log_odds.isfinite())
        unknown = (probabilities.isnan() & ~tags).any(1)
        return [
            None if is_unknown else row.nonzero()[:, 0].tolist()
            for row, is_unknown in zip(tags, unknown, strict=True)
        ]

    def _candidate_log_odds(self, sample: Sample, scores: Tensor, specific: Tensor) -> Tensor:
        """Return log-odds [T] for one image's candidate tags, and -inf for all other tags."""
        log_odds = scores.logit(eps=1e-6)
        category = self.discovered.get(sample.key)
        if category is not None:
            log_odds[self._categories & ~self._with_ancestors([category])] += _OTHER_CATEGORY_SHIFT
            log_odds[category] = log_odds[category].clamp(min=_MIN_DISCOVERED_LOG_ODDS)
            specific[category] = True
        in_caption = sorted(mentioned(sample.caption or "", self.tree))
        log_odds[in_caption] = (log_odds[in_caption] + _CAPTION_BONUS).clamp(min=_MIN_LOG_ODDS)
        specific[in_caption] = True

        log_odds[~specific | (log_odds < _MIN_LOG_ODDS)] = -math.inf
        count = min(max(int((log_odds >= 0).sum()), _DEFAULT_CANDIDATES), _MAX_CANDIDATES)
        log_odds[log_odds.argsort(descending=True, stable=True)[count:]] = -math.inf
        return log_odds

    def _verified(self, samples: Sequence[Sample], log_odds: Tensor) -> Tensor:
        """Ask the verifier about each candidate, and return the combined probabilities [B, T].

        They are NaN where it gave no answer. An answer of exactly 0 or 1 overrides other evidence.
        """
        assert self.verifier is not None
        asked = log_odds.isfinite()
        answers = self.verifier.confirm(
            [Question(question(self.tree.tags[t]), samples[s]) for s, t in asked.nonzero().tolist()]
        )
        said_yes = torch.tensor([math.nan if yes is None else yes for yes in answers])
        log_odds = log_odds.clone()
        # Both models saw the same image, so summing their log-odds would be overconfident.
        log_odds[asked] = (log_odds[asked] + said_yes.logit()) / 2
        return log_odds.sigmoid()

    def _with_ancestors(self, tags: list[int]) -> Tensor:
        """Return a mask [T] of these tags and their ancestors."""
        return self.tree.close(torch.isin(torch.arange(len(self.tree)), torch.tensor(tags)))

    def _best_child(self, scores: Tensor) -> Tensor:
        """Return the highest of the scores [B, T] among each tag's children, or -1 for a leaf."""
        parents = torch.tensor(self.tree.parents) + 1  # so that the root is 0
        best = scores.new_full((len(scores), len(self.tree) + 1), -1)
        return best.scatter_reduce(1, parents.expand_as(scores), scores, "amax")[:, 1:]

    @cached_property
    def _categories(self) -> Tensor:
        """A mask [T] of all the discovered categories and their ancestors."""
        return self._with_ancestors(list(set(self.discovered.values())))


def question(tag: Tag) -> str:
    """Return the yes-or-no question that the verifier is asked about a tag."""
    name = " ".join(tag.name.replace("_", " ").split())
    article = "an" if re.match("[aeiou]", name, re.IGNORECASE) else "a"
    return f"Is there {article} {name} in this image?"


def mentioned(caption: str, tree: Tree) -> set[int]:
    """Return the indices of the tags that a caption mentions by name, alias or plural.

    The longest matching phrase wins, so "hot dog" does not also match `dog`.
    """
    found = set()
    for clause in re.split(r"[,;:!?()\"]|\.\s", caption):
        words = re.findall(r"[^\W_]+(?:'[^\W_]+)?", clause.replace("’", "'"))
        while words:
            for length in range(min(len(words), _MAX_PHRASE_WORDS), 0, -1):
                if (tag := _find(" ".join(words[:length]), tree)) is not None:
                    found.add(tag)
                    break
            words = words[length:]
    return found


def _find(phrase: str, tree: Tree) -> int | None:
    forms = [phrase, phrase.removesuffix("'s"), *singulars(phrase)]
    return next((tag for tag in map(tree.find, forms) if tag is not None), None)
