"""All the figures that `test` gives for a discovery."""

import math
from collections.abc import Collection, Sequence

import torch
from torchmetrics import Metric

from lightning_app.metrics.clustering import ClusteringAccuracy
from lightning_app.metrics.semantic import NameIoU, SemanticAccuracy, SoftSemanticAccuracy
from lightning_app.taxonomy.wordnet import normalise


def score_discovery(
    predicted: Sequence[str],
    true: Sequence[str],
    old: Collection[str] = (),
    share: slice = slice(None),
    device: torch.device | str = "cpu",
) -> dict[str, float | None]:
    """Score the unlabelled images' names. `None` is a figure that is undefined.

    With `old`, the labelled names, Old and New figures follow those for all images. Under DDP,
    each rank passes the whole lists and the `share` of them that it counts.
    """
    predicted, true = list(map(normalise, predicted)), list(map(normalise, true))
    cluster = {name: number for number, name in enumerate(sorted(set(predicted)))}
    class_ = {name: number for number, name in enumerate(sorted(set(true)))}
    labelled = set(map(normalise, old))
    groups = {"": set(class_)}
    if labelled:
        groups |= {" Old": labelled, " New": set(class_) - labelled}
    predicted, true = predicted[share], true[share]
    clusters = torch.tensor([cluster[name] for name in predicted], dtype=torch.long, device=device)
    classes = torch.tensor([class_[name] for name in true], dtype=torch.long, device=device)

    def measure(metric: Metric, *inputs: object) -> float | None:
        metric.to(device).update(*inputs)
        value = float(metric.compute())
        return None if math.isnan(value) else value

    figures = {}
    for suffix, members in groups.items():
        rows = [row for row, name in enumerate(true) if name in members]
        names = [predicted[row] for row in rows], [true[row] for row in rows]
        among = torch.tensor([name in members for name in class_], dtype=torch.bool)
        figures[f"sACC{suffix}"] = measure(SemanticAccuracy(), *names)
        figures[f"Soft-sACC{suffix}"] = measure(SoftSemanticAccuracy(), *names)
        accuracy = ClusteringAccuracy(len(cluster), len(class_), among)
        figures[f"ACC{suffix}"] = measure(accuracy, clusters, classes)
    return figures | {"IoU": measure(NameIoU([*cluster, *class_]), predicted, true)}
