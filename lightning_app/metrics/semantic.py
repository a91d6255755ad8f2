"""Metrics on predicted names, from the Semantic Category Discovery paper.

They are sACC (equation 3), Soft-sACC (equation 4) and the IoU of name sets (appendix A.1).
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from nltk.corpus.reader.wordnet import Synset
from torch import Tensor
from torchmetrics import Metric

from lightning_app.metrics.mean import MeanOverImages
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.wordnet import named_synsets, normalise, senses, synset_by_id
from lightning_app.taxonomy.words.entry_level import lineage
from lightning_app.taxonomy.words.spellings import heads, subject
from lightning_app.taxonomy.words.vocabulary import default_candidates

_DEPTH = 19  # the maximum depth of WordNet 3.0's nouns; nltk takes 17 s to compute it


@lru_cache(maxsize=2**16)
def name_similarity(predicted: str, true: str) -> float:
    """Compute the Leacock-Chodorow similarity of two names' closest synsets, scaled to [0, 1].

    It is NaN if either name has no synset.
    """
    pairs = [(one, other) for one in _synsets(predicted) for other in _synsets(true)]
    if not pairs:
        return math.nan
    distance = min(one.shortest_path_distance(other) for one, other in pairs)
    return -math.log((distance + 1) / (2 * _DEPTH)) / math.log(2 * _DEPTH)


def _synsets(name: str) -> list[Synset]:
    """Return the synsets whose first lemma is `name`, as in the paper.

    The default method also gives other names. A tag of the default tree has its own synset, or its
    nearest ancestor's, or those of its last words. A phrase such as "dog on a beach" has those of
    its subject. A name of the model-written lists has its own senses, or those of its last words.
    """
    if found := named_synsets(name):
        return found
    tree = default_tree(sensitive=True)
    if (tag := tree.find(name)) is not None:
        ids = (tree.tags[node].synset for node in lineage(tag))
        nearest = [synset_by_id(identifier) for identifier in ids if identifier][:1]
        return nearest or next(filter(None, map(named_synsets, heads(name))), [])
    if name in _listed_names():
        return next(filter(None, map(senses, [name, *heads(name)])), [])
    return [] if subject(name) == name else _synsets(subject(name))


@cache
def _listed_names() -> set[str]:
    return {normalise(it.name) for it in default_candidates("subject", True) if it.topics}


class SemanticAccuracy(MeanOverImages):
    """sACC: the share of images whose predicted name is their true name.

    Case, `_` and `-` are ignored. A synonym counts as wrong.
    """

    sum_dtype = torch.float64

    def update(self, predicted: Sequence[str], true: Sequence[str]) -> None:
        """Add a batch of images' predicted and true names."""
        self.add([self._score(*pair) for pair in zip(predicted, true, strict=True)])

    def _score(self, predicted: str, true: str) -> float:
        return normalise(predicted) == normalise(true)


class SoftSemanticAccuracy(SemanticAccuracy):
    """Soft-sACC: the mean WordNet similarity between the predicted and the true names.

    The similarity is Leacock-Chodorow, scaled to [0, 1]. The result is NaN if any name is not in
    WordNet.
    """

    def _score(self, predicted: str, true: str) -> float:
        return name_similarity(predicted, true)


class NameIoU(Metric):
    """The intersection over union of the set of predicted names and the set of true names.

    `names` has every name that may be predicted or true. It must be the same on all ranks.
    """

    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.columns = {name: i for i, name in enumerate(sorted(set(map(normalise, names))))}
        self.add_state("counts", torch.zeros(2, len(self.columns), dtype=torch.long), "sum")

    def update(self, predicted: Sequence[str], true: Sequence[str]) -> None:
        """Add a batch of predicted and true names."""
        for row, names in enumerate((predicted, true)):
            self.counts[row, sorted({self.columns[normalise(name)] for name in names})] += 1

    def compute(self) -> Tensor:
        """Return the IoU as a scalar from 0 to 1."""
        predicted, true = self.counts > 0
        return (predicted & true).sum() / (predicted | true).sum()
