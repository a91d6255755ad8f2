"""Metrics on names: sACC (eq. 3), Soft-sACC (eq. 4) and the IoU of name sets (appendix A.1)."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_app.taxonomy.wordnet import named_synsets, normalise

_DEPTH = 19  # of WordNet 3.0's nouns; nltk takes 17 s to find it


def same_name(predicted: str, true: str) -> bool:
    """Synonyms get no credit."""
    return normalise(predicted) == normalise(true)


@lru_cache(maxsize=2**16)
def name_similarity(predicted: str, true: str) -> float:
    """Leacock-Chodorow similarity in [0, 1], between the names' closest synsets.

    NaN if either name is the first lemma of no synset.
    """
    pairs = [(one, other) for one in named_synsets(predicted) for other in named_synsets(true)]
    if not pairs:
        return math.nan
    distance = min(one.shortest_path_distance(other) for one, other in pairs)
    return -math.log((distance + 1) / (2 * _DEPTH)) / math.log(2 * _DEPTH)


def set_iou(predicted: Tensor, true: Tensor) -> Tensor:
    """For two masks over the same names."""
    return (predicted & true).sum() / (predicted | true).sum()


class SemanticAccuracy(Metric):
    higher_is_better = True
    full_state_update = False
    credit: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("credit", torch.tensor(0, dtype=torch.float64), "sum")
        self.add_state("count", torch.tensor(0), "sum")

    def update(self, predicted: Sequence[str], true: Sequence[str]) -> None:
        self.credit += sum(self._score(*pair) for pair in zip(predicted, true, strict=True))
        self.count += len(true)

    def compute(self) -> Tensor:
        return self.credit / self.count

    def _score(self, predicted: str, true: str) -> float:
        return same_name(predicted, true)


class SoftSemanticAccuracy(SemanticAccuracy):
    """NaN, meaning absent, if any name lies outside WordNet."""

    def _score(self, predicted: str, true: str) -> float:
        return name_similarity(predicted, true)


class NameIoU(Metric):
    """`names` lists every name that may be predicted or true, the same on all ranks."""

    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.columns = {name: i for i, name in enumerate(sorted(set(map(normalise, names))))}
        self.add_state("counts", torch.zeros(2, len(self.columns), dtype=torch.long), "sum")

    def update(self, predicted: Sequence[str], true: Sequence[str]) -> None:
        for row, names in enumerate((predicted, true)):
            self.counts[row, sorted({self.columns[normalise(name)] for name in names})] += 1

    def compute(self) -> Tensor:
        return set_iou(*(self.counts > 0))
