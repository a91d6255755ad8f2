"""What a person needs to judge a discovery: senses, rival names, confidence and outliers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.discovery.kmeans import cluster_sums
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import fit_to_own
from lightning_app.discovery.rows import PART, UnitRows
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.wordnet import synset_id

_RUNNERS_UP = 4
_TEMPERATURE = 0.004  # How far a name's score is from the truth, for a large category.
OUTLIER = 0.5  # of the typical image's fit to its category
_MOST_DISAMBIGUATED = 200  # Each costs a few texts. Smaller categories take the likeliest sense.


@dataclass(frozen=True)
class Category:
    name: str
    synset: str  # empty outside WordNet, as is the definition
    definition: str
    confidence: float
    runners_up: list[str]
    rows: np.ndarray  # its images, the most typical first


@dataclass(frozen=True)
class Findings:
    """A collection of N images, sorted into categories."""

    categories: list[Category]  # those that hold any image, largest first
    keys: Sequence[str]
    homes: np.ndarray  # [N], each image's place in `categories`
    scores: np.ndarray  # [N]
    outliers: np.ndarray  # [N]; it fits no category well, and its own is only the nearest
    embeddings: UnitRows  # [N, D]


def describe(problem: Problem, found: Discovery, keys: Sequence[str], tuning: Tuning) -> Findings:
    used, clusters = found.assignment.unique(return_inverse=True)
    names, sizes, namer = found.names[used], clusters.bincount(), Namer(problem, tuning)
    means = namer.means(clusters)
    confidence, rivals = _rivalry(namer, means, names, sizes)
    order = sizes.argsort(descending=True, stable=True)
    senses = _senses(problem, names[order].tolist(), means[order])

    fits = _fits(problem, clusters)
    outliers = (fits < OUTLIER * fits.median()) & problem.free
    rows = members(clusters, fits)

    categories = [
        Category(
            name=problem.lexicon.names[int(names[cluster])],
            synset=synset_id(sense) if sense else "",
            definition=sense.definition() if sense else "",
            confidence=float(confidence[cluster]),
            runners_up=[problem.lexicon.names[name] for name in rivals[cluster]],
            rows=rows[cluster],
        )
        for cluster, sense in zip(order.tolist(), senses, strict=True)
    ]
    columns = order.argsort()[clusters], found.scores, outliers
    homes, scores, flags = (column.cpu().numpy() for column in columns)
    return Findings(categories, keys, homes, scores, flags, problem.images)


def members(clusters: Tensor, fits: Tensor) -> list[np.ndarray]:
    """Each cluster's rows, the best fitting first."""
    typical = fits.argsort(descending=True, stable=True)
    grouped = typical[clusters[typical].argsort(stable=True)].cpu()
    return [rows.numpy() for rows in grouped.split(clusters.bincount().tolist())]


def _rivalry(
    namer: Namer, means: Tensor, names: Tensor, sizes: Tensor
) -> tuple[Tensor, list[list[int]]]:
    """The chance [K] that each name is the right one of its shortlist, and its best rivals."""
    shortlist = namer.rerank(means, namer.shortlist(means), sizes)
    is_own = shortlist.names == names[:, None]
    listed = (shortlist.scores * is_own).sum(1)
    own = listed.where(is_own.any(1), namer.own_scores(means, names[:, None])[:, 0])
    scores = torch.cat([own[:, None], shortlist.scores.masked_fill(is_own, -torch.inf)], 1)
    temperature = _TEMPERATURE * (1 + 4 / sizes).sqrt()  # The mean of few images is noisy.
    confidence = (scores / temperature[:, None]).softmax(1)[:, 0]
    rivals = [
        row[~own][:_RUNNERS_UP].tolist() for row, own in zip(shortlist.names, is_own, strict=True)
    ]
    return confidence.where(names >= namer.problem.known, 1), rivals


def _senses(problem: Problem, names: list[int], means: Tensor) -> list[Synset | None]:
    choices = [problem.lexicon.senses(name) for name in names]
    senses = [next(iter(options), None) for options in choices]
    open_ = [row for row, options in enumerate(choices) if len(options) > 1][:_MOST_DISAMBIGUATED]
    fitting = problem.lexicon.best_senses([names[row] for row in open_], means[open_])
    for row, fit in zip(open_, fitting, strict=True):
        senses[row] = fit[0] if fit else None
    return senses


def _fits(problem: Problem, clusters: Tensor) -> Tensor:
    """[N]: how like the rest of its category each image is, in the eyes of both models."""
    return (_fits_in(problem.images, clusters) + _fits_in(problem.features, clusters)) / 2


def _fits_in(view: UnitRows, clusters: Tensor) -> Tensor:
    def parts() -> Iterator[tuple[Tensor, Tensor]]:
        centred = (F.normalize(part - view.mean) for part in view.split())
        return zip(centred, clusters.split(PART), strict=True)

    k = int(clusters.max()) + 1
    sums = reduce(torch.add, (cluster_sums(*part, k) for part in parts()))
    return torch.cat([fit_to_own(*part, sums) for part in parts()])
