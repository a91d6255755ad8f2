"""The metrics that `test` reports for category discovery."""

import math
from collections.abc import Collection, Sequence

import torch

from lightning_app.metrics.clustering import ClusteringAccuracy
from lightning_app.metrics.semantic import NameIoU, SemanticAccuracy, SoftSemanticAccuracy
from lightning_app.metrics.similarity import SemanticSimilarity, embed_names, sentence_model
from lightning_app.taxonomy.class_names import plain_class_names
from lightning_app.taxonomy.wordnet import normalise


def score_discovery(
    predicted: Sequence[str], true: Sequence[str], old: Collection[str] = ()
) -> dict[str, float | None]:
    """Compute sACC, Soft-sACC, semantic similarity, ACC and the IoU of name sets, in one process.

    Args:
        predicted: Each unlabelled image's predicted name. Images of one name are one cluster.
        true: Each one's true name.
        old: The names of the labelled classes. If given, the accuracies are also reported for these
            classes ("Old") and for the others ("New").

    Returns:
        Each metric by its name, such as "sACC" or "ACC Old", or None where it is undefined.
    """
    # Either side may spell a class as its data set does, such as `n01440764` for `tench`.
    plain = {name: plain_class_names([name])[name] for name in {*predicted, *old}}
    plain |= plain_class_names(set(true))
    predicted, true, old = ([normalise(plain[it]) for it in own] for own in (predicted, true, old))
    cluster_of = {name: number for number, name in enumerate(sorted(set(predicted)))}
    class_of = {name: number for number, name in enumerate(sorted(set(true)))}
    clusters = torch.tensor([cluster_of[name] for name in predicted], dtype=torch.long)
    classes = torch.tensor([class_of[name] for name in true], dtype=torch.long)
    embeddings = embed_names([*cluster_of, *class_of]) if sentence_model() else None
    groups = {"": set(true)}
    if old:
        groups |= {" Old": set(old), " New": set(true) - set(old)}

    # Unlike `compute`, calling a metric does not wait for the other ranks.
    results = {}
    for suffix, members in groups.items():
        rows = [row for row, name in enumerate(true) if name in members]
        names = [predicted[row] for row in rows], [true[row] for row in rows]
        results[f"sACC{suffix}"] = SemanticAccuracy()(*names)
        results[f"Soft-sACC{suffix}"] = SoftSemanticAccuracy()(*names)
        if sentence_model():
            similarity = SemanticSimilarity(embeddings)(*names) if embeddings else math.nan
            results[f"Similarity{suffix}"] = similarity
        among = torch.tensor([name in members for name in class_of], dtype=torch.bool)
        accuracy = ClusteringAccuracy(len(cluster_of), len(class_of), among)
        results[f"ACC{suffix}"] = accuracy(clusters, classes)
    results["IoU"] = NameIoU([*cluster_of, *class_of])(predicted, true)
    return {name: None if math.isnan(value) else float(value) for name, value in results.items()}
