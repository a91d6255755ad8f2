"""What a person needs to judge a discovery: senses, rival names, confidence and outliers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.kmeans import cluster_sums
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.refine import fit_to_own
from lightning_app.discovery.rows import PART, UnitRows
from lightning_app.discovery.senses import choose_senses
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.wordnet import synset_id

_RUNNERS_UP = 4
_TEMPERATURE = 0.004  # How far a name's score is from the truth, for a large category.
OUTLIER = 0.5  # of the typical image's fit to its category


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
    assignments: np.ndarray  # [N], each image's place in `categories`
    scores: np.ndarray  # [N]
    outliers: np.ndarray  # [N]; it fits no category well, and its own is only the nearest
    embeddings: UnitRows  # [N, D]


def describe(problem: Problem, found: Discovery, keys: Sequence[str], tuning: Tuning) -> Findings:
    used, clusters = found.assignments.unique(return_inverse=True)
    names, titles, sizes = found.names[used], found.titles(problem.lexicon), clusters.bincount()
    if found.counted is None:
        namer, counted = Namer(problem, tuning), clusters
    else:
        namer, counted = Namer(problem.subset(found.counted), tuning), clusters[found.counted]
    confidence, rivals = _rivalry(namer, counted, names)
    order = sizes.argsort(descending=True, stable=True)
    senses = choose_senses(problem.lexicon, names[order].tolist(), namer.means(counted)[order])
    if found.qualifiers:  # A phrase is no synonym of its subject, and WordNet has no sense for it.
        pairs = zip(senses, used[order].tolist(), strict=True)
        senses = [None if found.qualifiers[cluster] else sense for sense, cluster in pairs]

    fits = _fits(problem, clusters)
    outliers = (fits < OUTLIER * fits.median()) & problem.unlabelled
    rows = members(clusters, fits)

    categories = [
        Category(
            name=titles[int(used[cluster])],
            synset=synset_id(sense) if sense else "",
            definition=sense.definition() if sense else "",
            confidence=float(confidence[cluster]),
            runners_up=[problem.lexicon.names[name] for name in rivals[cluster]],
            rows=rows[cluster],
        )
        for cluster, sense in zip(order.tolist(), senses, strict=True)
    ]
    columns = order.argsort()[clusters], found.scores, outliers
    assignments, scores, flags = (column.cpu().numpy() for column in columns)
    return Findings(categories, keys, assignments, scores, flags, problem.embeddings)


def members(clusters: Tensor, fits: Tensor) -> list[np.ndarray]:
    """Each cluster's rows, the best fitting first."""
    typical = fits.argsort(descending=True, stable=True)
    grouped = typical[clusters[typical].argsort(stable=True)].cpu()
    return [rows.numpy() for rows in grouped.split(clusters.bincount().tolist())]


def _rivalry(namer: Namer, clusters: Tensor, names: Tensor) -> tuple[Tensor, list[list[int]]]:
    """The chance [K] that each name is the right one of its shortlist, and its best rivals."""
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.candidates(clusters), sizes)
    is_own = (shortlist.names == names[:, None]) & shortlist.scores.isfinite()
    listed = shortlist.scores.where(is_own, 0).sum(1)
    own = listed.where(is_own.any(1), namer.own_scores(means, names[:, None])[:, 0])
    scores = torch.cat([own[:, None], shortlist.scores.masked_fill(is_own, -torch.inf)], 1)
    temperature = _TEMPERATURE * (1 + 4 / sizes).sqrt()  # The mean of few images is noisy.
    confidence = (scores / temperature[:, None]).softmax(1)[:, 0]
    is_rival = ~is_own & shortlist.scores.isfinite()
    rows = zip(shortlist.names, is_rival, strict=True)
    rivals = [row[chosen][:_RUNNERS_UP].tolist() for row, chosen in rows]
    return confidence.where(names >= namer.problem.known, 1), rivals


def _fits(problem: Problem, clusters: Tensor) -> Tensor:
    """[N]: how like the rest of its category each image is, in the eyes of both models."""
    return (_fits_in(problem.embeddings, clusters) + _fits_in(problem.features, clusters)) / 2


def _fits_in(view: UnitRows, clusters: Tensor) -> Tensor:
    def parts() -> Iterator[tuple[Tensor, Tensor]]:
        centred = (F.normalize(part - view.mean) for part in view.split())
        return zip(centred, clusters.split(PART), strict=True)

    k = int(clusters.max()) + 1
    sums = reduce(torch.add, (cluster_sums(*part, k) for part in parts()))
    return torch.cat([fit_to_own(*part, sums) for part in parts()])
