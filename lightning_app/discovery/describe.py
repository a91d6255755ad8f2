"""Turns a method's result into a `Run`, by adding senses, confidence, runners-up and outliers."""

import math

import torch
from torch import Tensor

from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.outliers import typicality_and_outliers
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.senses import choose_senses
from lightning_app.discovery.tuning import Tuning
from lightning_app.results.labels import Label
from lightning_app.results.run import Run
from lightning_app.taxonomy.wordnet import synset_id
from lightning_app.vectors.kmeans import cluster_members

_MAX_RUNNERS_UP = 4
_MAX_IMAGES = 64  # of each category, that its name is checked on


def describe(
    problem: Problem,
    found: Discovery,
    images: EmbeddedImages,
    tuning: Tuning,
    measured: Problem | None = None,
    source: Source | None = None,
) -> Run:
    """Add senses, confidence, runners-up and outliers to what a method `found` in `images`.

    If `problem` has estimated embeddings, outliers are found in `measured`, the one without them.
    Given a `source`, blank frames are outliers too.
    """
    measured = measured or problem
    used, clusters = found.assignments.unique(return_inverse=True)
    names, titles, sizes = found.names[used], found.titles(problem.lexicon), clusters.bincount()
    if found.counted is None:
        namer, counted = Namer(problem, tuning), clusters
    else:
        namer, counted = Namer(problem.subset(found.counted), tuning), clusters[found.counted]
    confidence, runners_up = _confidence_and_runners_up(namer, counted, names)
    order = sizes.argsort(descending=True, stable=True)
    means = namer.means(counted)[order]
    senses = choose_senses(problem.lexicon, names[order].tolist(), means, tuning)
    if found.qualifiers:  # A phrase is no synonym of its subject, and WordNet has no sense for it.
        pairs = zip(senses, used[order].tolist(), strict=True)
        senses = [None if found.qualifiers[cluster] else sense for sense, cluster in pairs]

    typicality, outliers = typicality_and_outliers(measured, clusters, images.keys, source)
    definitions = [problem.lexicon.candidates[name].definition for name in names.tolist()]
    categories = [
        Label(
            name=titles[int(used[cluster])],
            synset=synset_id(sense) if sense else "",
            definition=sense.definition() if sense else definitions[cluster],
            confidence=float(confidence[cluster]),
            runners_up=[problem.lexicon.names[name] for name in runners_up[cluster]],
        )
        for cluster, sense in zip(order.tolist(), senses, strict=True)
    ]
    return images.as_run(categories, order.argsort()[clusters], found.scores, outliers, typicality)


def _confidence_and_runners_up(
    namer: Namer, clusters: Tensor, names: Tensor
) -> tuple[Tensor, list[list[int]]]:
    """Return the confidence [K] in `names` [K], and the next best names, for `clusters` [N].

    The confidence is a name's posterior on its shortlist, times the share of the images that it
    describes. A label's is 1.
    """
    tuning, means, sizes = namer.tuning, namer.means(clusters), clusters.bincount()
    shortlist = namer.reranked(means, sizes)
    # In mixed photos, the rivals of an entry-level word are often true too: `child` and `boy`.
    lexicon = namer.lexicon
    is_mixed = lexicon.aspect == "subject" and lexicon.is_broad.any()
    confidence, runners_up = [], []
    for name, mean, rows, listed, scores in zip(
        names, means, cluster_members(clusters), *shortlist, strict=True
    ):
        is_own = listed == name
        own = scores[is_own] if is_own.any() else namer.scores(mean, name[None])
        posterior = (torch.cat([own, scores[~is_own]]) / tuning.confidence_temperature).softmax(0)
        step = math.ceil(len(rows) / _MAX_IMAGES)
        images = namer.problem.embeddings[rows[::step]] - namer.offset
        # An image is described by the name unless a shortlisted one scores clearly higher.
        margins = namer.scores(images, listed).amax(1) - namer.scores(images, name[None])[:, 0]
        coverage = ((tuning.coverage_margin - margins) / tuning.confidence_temperature).sigmoid()
        probability = 1.0 if is_mixed and lexicon.is_broad[name] else float(posterior[0])
        if is_mixed and "activity" in lexicon.candidates[name].topics:
            probability *= tuning.activity_confidence
        confidence.append(probability * coverage.mean())
        runners_up.append(listed[~is_own][:_MAX_RUNNERS_UP].tolist())
    return torch.stack(confidence).where(names >= namer.problem.known, 1), runners_up
