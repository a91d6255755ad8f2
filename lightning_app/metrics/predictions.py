"""The metrics of `test`, for predictions that were read from a file."""

from collections.abc import Mapping, Sequence

import torch

from lightning_app.data.images import Sample
from lightning_app.data.labels import keep_matching, require_truth, warn_of_missing_names
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES
from lightning_app.data.predictions import TagScores, match_predictions, read_truth
from lightning_app.data.sources import Source
from lightning_app.data.tags import HOW_TO_TAG, tags_of, true_tags
from lightning_app.errors import InputError
from lightning_app.metrics.discovery import score_discovery
from lightning_app.metrics.tagging import NOTHING_TO_SCORE, TaggingMetrics, warn_of_ignored
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.vocabulary import distinct

_BATCH_SIZE = 1024


def score_names(
    names: Mapping[str, str],
    source: Source,
    labels: Mapping[str, str],
    vocabulary: Sequence[str] | None = None,
) -> dict[str, float | None]:
    """Compute discovery's metrics for predicted `names`, on the images that have no `labels`.

    Both are by key. Given the method's `vocabulary`, warn of the true names that it lacks.
    """
    samples = read_truth(source)
    if any(sample.label_is_index for sample in samples.values()):
        raise InputError(f"The true labels are class indices, not names: {HOW_TO_NAME_CLASSES}")
    labels = keep_matching(labels, samples.keys())
    names = match_predictions(names, source, samples.keys(), optional=labels)
    if not (truth := require_truth({k: samples[k].label for k in names if k not in labels})):
        raise InputError("Every image is labelled, so none can be scored: give fewer labels.")
    if vocabulary is not None:
        warn_of_missing_names(truth.values(), [*vocabulary, *labels.values()])
    return score_discovery([names[key] for key in truth], [*truth.values()], {*labels.values()})


def score_tags(
    scores: TagScores, source: Source, tree: Tree | None, threshold: float
) -> dict[str, float]:
    """Compute tagging's metrics, on the images whose true tags are known.

    A tag that an image's entry lacks has the score 0, and a parent scores at least as much as its
    children. The tree is by default a flat list of the true tags.
    """
    samples = read_truth(source)
    untagged = {key for key, sample in samples.items() if tags_of(sample) is None}
    if not (names := {name for sample in samples.values() for name in tags_of(sample) or ()}):
        raise InputError(f"No image has a true tag: {HOW_TO_TAG}")
    tree = tree or Tree(map(Tag, distinct(sorted(names))))
    scores = match_predictions(scores, source, samples.keys(), optional=untagged)
    columns = {name: tree.find(name) for name in {tag for own in scores.values() for tag in own}}
    warn_of_ignored("true", [name for name in names if tree.find(name) is None])
    warn_of_ignored("predicted", [name for name, column in columns.items() if column is None])
    metrics = TaggingMetrics(tree, threshold, torch.device("cpu"))
    if not (scored := [samples[key] for key in scores if key not in untagged]):
        raise InputError(NOTHING_TO_SCORE)
    for start in range(0, len(scored), _BATCH_SIZE):
        batch = scored[start : start + _BATCH_SIZE]
        predicted = _dense(batch, scores, columns, len(tree))
        metrics.update(tree.subtree_max(predicted), true_tags(tree, batch)[0])
    return metrics.compute()


def _dense(
    batch: Sequence[Sample], scores: TagScores, columns: Mapping[str, int | None], width: int
) -> torch.Tensor:
    """Return the scores [B, T] of a batch. Of a tag's spellings and aliases, the highest counts."""
    rows = [[0.0] * width for _ in batch]
    for row, sample in zip(rows, batch, strict=True):
        for name, score in scores[sample.key].items():
            if (column := columns[name]) is not None:
                row[column] = max(row[column], score)
    return torch.tensor(rows)
