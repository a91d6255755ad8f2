"""The tagging metrics, against hand-computed values, zss and torchmetrics."""

import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torchmetrics import MetricCollection
from torchmetrics.functional.classification import multilabel_average_precision

from benchmarks.papers.hierarchy import mistake_severity
from lightning_app.metrics.average_precision import MeanAveragePrecision, average_precision
from lightning_app.metrics.clustering import ClusteringAccuracy
from lightning_app.metrics.edit_distance import edit_distance, zss_edit_distance
from lightning_app.metrics.semantic import NameIoU, SemanticAccuracy
from lightning_app.metrics.tree import (
    HierarchicalPrecision,
    HierarchicalRecall,
    TreeEditDistance,
    TreeJaccard,
    hierarchical_precision,
    hierarchical_recall,
    tree_edit_distance,
    tree_jaccard,
)
from lightning_app.taxonomy.tree import Tag, Tree

TREE = Tree(
    [Tag("animal"), Tag("dog", 0), Tag("beagle", 1), Tag("cat", 0), Tag("food"), Tag("pizza", 4)]
)


def multi_hot(*images):
    """Return bool [B, T] from a string of space-separated tags for each image."""
    return torch.tensor([[name in image.split() for name in TREE.names] for image in images])


def tree_metrics():
    kinds = (TreeEditDistance, TreeJaccard, HierarchicalPrecision, HierarchicalRecall)
    return [kind(TREE) for kind in kinds]


def test_a_mistakes_severity_is_the_levels_up_to_the_common_ancestor():
    pairs = [("beagle", "beagle"), ("cat", "dog"), ("cat", "beagle"), ("pizza", "beagle")]
    predicted, true = torch.tensor([list(map(TREE.find, pair)) for pair in pairs]).T
    assert mistake_severity(TREE, predicted, true).tolist() == [0, 1, 2, 3]


def test_set_metrics_count_ancestors_and_the_root():
    predicted, true = multi_hot("beagle", "", "pizza"), multi_hot("cat", "dog", "pizza")
    assert tree_jaccard(TREE, predicted, true).tolist() == pytest.approx([2 / 5, 1 / 3, 1])
    assert hierarchical_precision(TREE, predicted, true).tolist() == pytest.approx([2 / 4, 1, 1])
    assert hierarchical_recall(TREE, predicted, true).tolist() == pytest.approx([2 / 3, 1 / 3, 1])


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("predicted", "true", "edits"),
    [
        ("", "", 0),
        ("beagle", "", 3),
        ("dog", "cat", 1),
        ("beagle", "cat", 2),
        ("dog", "pizza", 2),
        ("beagle", "cat pizza", 4),
    ],
)
def test_edit_distance_by_hand(predicted, true, edits, fast):
    assert tree_edit_distance(TREE, multi_hot(predicted), multi_hot(true), fast).item() == edits


def test_fast_edit_distance_equals_zss_on_1000_random_pairs():
    rng = random.Random(0)
    below_set_difference = 0
    for pair in range(1000):
        size = 150 if pair % 100 == 0 else rng.randint(4, 30)
        reach = rng.choice([2, 5, size] if size < 100 else [20, size])  # from deep trees to flat
        tree = Tree(Tag(str(i), rng.randint(max(-1, i - reach), i - 1)) for i in range(size))
        first, second = (
            {int(name) for tag in rng.sample(range(size), count) for name in tree.path(tag)}
            for count in (rng.randint(1, min(size // 2, 20)) for _ in range(2))
        )
        distance = edit_distance(tree, first, second)
        assert distance == zss_edit_distance(tree, first, second)
        below_set_difference += distance < len(first ^ second)
    assert below_set_difference > 100  # The sample includes pairs that need renames.


def test_a_collection_averages_images_even_if_two_metrics_agree_on_the_first_batch():
    metrics = MetricCollection(tree_metrics())
    metrics.update(multi_hot("dog"), multi_hot("dog"))
    metrics.update(multi_hot("beagle", ""), multi_hot("cat", "dog"))
    assert {name: value.item() for name, value in metrics.compute().items()} == pytest.approx(
        {
            "TreeEditDistance": (0 + 2 + 2) / 3,
            "TreeJaccard": (1 + 2 / 5 + 1 / 3) / 3,
            "HierarchicalPrecision": (1 + 2 / 4 + 1) / 3,
            "HierarchicalRecall": (1 + 2 / 3 + 1 / 3) / 3,
        }
    )


def test_scores_and_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="threshold"):
        tree_jaccard(TREE, torch.rand(1, 6), multi_hot("dog"))
    with pytest.raises(ValueError, match=r"\[B, T\]"):
        tree_jaccard(TREE, multi_hot("dog", "cat"), multi_hot("dog"))
    with pytest.raises(ValueError, match=r"\[B, 3\]"):
        MeanAveragePrecision(3).update(torch.rand(1, 6), multi_hot("dog"))


def test_average_precision_by_hand():
    scores = torch.tensor([[0.9, 0.5, 0.1], [0.8, 0.5, 0.2], [0.7, 0.1, 0.3]])
    true = torch.tensor([[1, 1, 0], [0, 0, 0], [1, 0, 0]]).bool()
    metric = MeanAveragePrecision(3)
    assert metric.compute().isnan()
    metric.update(scores[:1], true[:1])
    metric.update(scores[1:], true[1:])
    per_tag = average_precision(scores, true)
    np.testing.assert_allclose(per_tag, [(1 + 2 / 3) / 2, 1 / 2, np.nan], rtol=1e-6)
    assert metric.compute().item() == pytest.approx((5 / 6 + 1 / 2) / 2)


def test_average_precision_equals_torchmetrics_with_ties():
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(200, 12, generator=generator).round(decimals=1)
    true = torch.rand(200, 12, generator=generator) < scores / 2
    expected = multilabel_average_precision(scores, true.long(), 12, average=None)
    torch.testing.assert_close(average_precision(scores, true), expected)


def _results(rows):
    generator = torch.Generator().manual_seed(0)
    scores, chance = torch.rand(2, 9, len(TREE), generator=generator)
    precision, metrics = MeanAveragePrecision(len(TREE)), tree_metrics()
    accuracy, of_names = ClusteringAccuracy(6, 6), [SemanticAccuracy(), NameIoU(TREE.names)]
    for row in rows:
        best, true = scores[[row]].argmax(1), (scores + chance)[[row]].argmax(1)
        accuracy.update(best, true)
        for metric in of_names:
            metric.update([TREE.names[best]], [TREE.names[true]])
        precision.update(scores[[row]], chance[[row]] > 0.6)
        for metric in metrics:
            metric.update(scores[[row]] > 0.6, chance[[row]] > 0.6)
    return torch.stack([metric.compute() for metric in [precision, *metrics, accuracy, *of_names]])


def _rank(rank, folder):
    torch.set_num_threads(1)  # A forked process must not use its parent's thread pool.
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    splits = [(range(2), range(2, 9)), (range(0), range(9)), (range(9), range(0))]
    torch.save([_results(split[rank]) for split in splits], folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_ranks_equal_one_even_if_a_rank_has_no_images(tmp_path):
    # Forked, because importing torchmetrics again takes far longer than the test.
    torch.multiprocessing.start_processes(_rank, (tmp_path,), nprocs=2, start_method="fork")
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), [_results(range(9))] * 3)
