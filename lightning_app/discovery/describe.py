"""Turns a method's result into findings, by adding senses, confidence, runners-up and outliers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_app.data.sources import Source
from lightning_app.discovery.confidence import confidence_and_runners_up
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.outliers import typicality_and_outliers
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.senses import choose_senses
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy.wordnet import synset_id
from lightning_app.vectors.rows import UnitRows


@dataclass(frozen=True)
class Category:
    """A named category: a row of categories.csv, and its images."""

    name: str
    synset: str  # a WordNet ID; empty outside WordNet, as is the definition
    definition: str
    confidence: float  # how likely the name is to be right, from 0 to 1
    runners_up: list[str]  # the next best names
    rows: np.ndarray  # the indices of its images, the most typical first


@dataclass(frozen=True)
class Findings:
    """A collection of N images, sorted into categories."""

    categories: list[Category]  # the non-empty ones, largest first
    keys: Sequence[str]
    assignments: np.ndarray  # [N], each image's index into `categories`
    scores: np.ndarray  # [N]
    outliers: np.ndarray  # bool [N]; an outlier is unlike every category, but keeps the nearest one
    embeddings: UnitRows  # [N, D]


def describe(
    problem: Problem,
    found: Discovery,
    keys: Sequence[str],
    tuning: Tuning,
    measured: Problem | None = None,
    source: Source | None = None,
) -> Findings:
    """Add senses, confidence, runners-up and outliers to a method's result.

    Args:
        problem: The method's input.
        found: The method's result.
        keys: The images' keys.
        tuning: The weights with which names are scored.
        measured: If `problem` has estimated embeddings, the one without them. Outliers are found
            in it, and the findings keep its embeddings.
        source: The images, to find blank frames in.
    """
    measured = measured or problem
    used, clusters = found.assignments.unique(return_inverse=True)
    names, titles, sizes = found.names[used], found.titles(problem.lexicon), clusters.bincount()
    if found.counted is None:
        namer, counted = Namer(problem, tuning), clusters
    else:
        namer, counted = Namer(problem.subset(found.counted), tuning), clusters[found.counted]
    confidence, runners_up = confidence_and_runners_up(namer, counted, names)
    order = sizes.argsort(descending=True, stable=True)
    senses = choose_senses(problem.lexicon, names[order].tolist(), namer.means(counted)[order])
    if found.qualifiers:  # A phrase is no synonym of its subject, and WordNet has no sense for it.
        pairs = zip(senses, used[order].tolist(), strict=True)
        senses = [None if found.qualifiers[cluster] else sense for sense, cluster in pairs]

    typicality, outliers = typicality_and_outliers(measured, clusters, keys, source)
    rows = rows_by_cluster(clusters, typicality)

    categories = [
        Category(
            name=titles[int(used[cluster])],
            synset=synset_id(sense) if sense else "",
            definition=sense.definition() if sense else "",
            confidence=float(confidence[cluster]),
            runners_up=[problem.lexicon.names[name] for name in runners_up[cluster]],
            rows=rows[cluster],
        )
        for cluster, sense in zip(order.tolist(), senses, strict=True)
    ]
    columns = order.argsort()[clusters], found.scores, outliers
    assignments, scores, flags = (column.cpu().numpy() for column in columns)
    return Findings(categories, keys, assignments, scores, flags, measured.embeddings)


def rows_by_cluster(clusters: Tensor, typicality: Tensor, k: int = 0) -> list[np.ndarray]:
    """Return the rows of each cluster in `clusters` [N], sorted by descending `typicality` [N].

    Empty clusters are added to make at least `k`.
    """
    typical = typicality.argsort(descending=True, stable=True)
    grouped = typical[clusters[typical].argsort(stable=True)].cpu()
    return [rows.numpy() for rows in grouped.split(clusters.bincount(minlength=k).tolist())]
