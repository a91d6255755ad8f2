"""The metrics that `test` reports for category discovery."""

import math
from collections.abc import Collection, Sequence

import torch
from torchmetrics import Metric

from lightning_app.collectives import broadcast_from_rank_zero
from lightning_app.metrics.clustering import ClusteringAccuracy
from lightning_app.metrics.semantic import NameIoU, SemanticAccuracy, SoftSemanticAccuracy
from lightning_app.metrics.similarity import SemanticSimilarity, embed_names, sentence_model
from lightning_app.taxonomy.class_names import plain_class_names
from lightning_app.taxonomy.wordnet import normalise


def score_discovery(
    predicted: Sequence[str],
    true: Sequence[str],
    old: Collection[str] = (),
    share: slice = slice(None),
    device: torch.device | str = "cpu",
) -> dict[str, float | None]:
    """Compute sACC, Soft-sACC, semantic similarity, ACC and the IoU of name sets.

    Args:
        predicted: Each unlabelled image's predicted name. Images of one name are one cluster.
        true: Each one's true name.
        old: The names of the labelled classes. If given, the accuracies are also reported for these
            classes ("Old") and for the others ("New").
        share: The images that this rank counts. In distributed runs, every rank passes the whole
            lists and its own slice.
        device: Where the metrics' states are kept.

    Returns:
        Each metric by its name, such as "sACC" or "ACC Old", or None where it is undefined.
    """
    # Either side may spell a class as its data set does, such as `n01440764` for `tench`.
    plain = {name: plain_class_names([name])[name] for name in {*predicted, *old}}
    plain |= plain_class_names(set(true))
    predicted, true, old = ([normalise(plain[it]) for it in own] for own in (predicted, true, old))
    cluster_of = {name: number for number, name in enumerate(sorted(set(predicted)))}
    class_of = {name: number for number, name in enumerate(sorted(set(true)))}
    labelled = set(old)
    groups = {"": set(class_of)}
    if labelled:
        groups |= {" Old": labelled, " New": set(class_of) - labelled}
    embeddings = None
    if sentence_model():
        embeddings = broadcast_from_rank_zero(lambda: embed_names([*cluster_of, *class_of]))
    predicted, true = predicted[share], true[share]
    clusters = torch.tensor(
        [cluster_of[name] for name in predicted], dtype=torch.long, device=device
    )
    classes = torch.tensor([class_of[name] for name in true], dtype=torch.long, device=device)

    def measure(metric: Metric, *inputs: object) -> float | None:
        metric.to(device).update(*inputs)
        value = float(metric.compute())
        return None if math.isnan(value) else value

    results = {}
    for suffix, members in groups.items():
        rows = [row for row, name in enumerate(true) if name in members]
        names = [predicted[row] for row in rows], [true[row] for row in rows]
        among = torch.tensor([name in members for name in class_of], dtype=torch.bool)
        results[f"sACC{suffix}"] = measure(SemanticAccuracy(), *names)
        results[f"Soft-sACC{suffix}"] = measure(SoftSemanticAccuracy(), *names)
        if sentence_model():
            similarity = measure(SemanticSimilarity(embeddings), *names) if embeddings else None
            results[f"Similarity{suffix}"] = similarity
        accuracy = ClusteringAccuracy(len(cluster_of), len(class_of), among)
        results[f"ACC{suffix}"] = measure(accuracy, clusters, classes)
    return results | {"IoU": measure(NameIoU([*cluster_of, *class_of]), predicted, true)}
