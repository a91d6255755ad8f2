"""Turns a method's result into a `Run`, by adding senses, confidence, runners-up and outliers."""

from lightning_app.data.sources import Source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.confidence import confidence_and_runners_up
from lightning_app.discovery.naming import Namer
from lightning_app.discovery.outliers import typicality_and_outliers
from lightning_app.discovery.problem import Discovery, Problem
from lightning_app.discovery.senses import choose_senses
from lightning_app.discovery.tuning import Tuning
from lightning_app.results.labels import Label
from lightning_app.results.run import Run
from lightning_app.taxonomy.wordnet import synset_id


def describe(
    problem: Problem,
    found: Discovery,
    images: EmbeddedImages,
    tuning: Tuning,
    measured: Problem | None = None,
    source: Source | None = None,
) -> Run:
    """Add senses, confidence, runners-up and outliers to a method's result.

    Args:
        problem: The method's input.
        found: The method's result.
        images: The images that the problem was built from.
        tuning: The weights with which names are scored.
        measured: If `problem` has estimated embeddings, the one without them. Outliers are found
            in it.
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

    typicality, outliers = typicality_and_outliers(measured, clusters, images.keys, source)

    categories = [
        Label(
            name=titles[int(used[cluster])],
            synset=synset_id(sense) if sense else "",
            definition=sense.definition() if sense else "",
            confidence=float(confidence[cluster]),
            runners_up=[problem.lexicon.names[name] for name in runners_up[cluster]],
        )
        for cluster, sense in zip(order.tolist(), senses, strict=True)
    ]
    return images.as_run(categories, order.argsort()[clusters], found.scores, outliers, typicality)
