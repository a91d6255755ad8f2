"""Copies and bursts count once, and stay together."""

import pytest
import torch
import torch.nn.functional as F
from test_discovery_methods import run, synthetic_problem

from lightning_app.vectors import copies
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import UNLABELLED


def with_copies(problem, rows, noise=0.0):
    """Return the problem with a copy of each of `rows` appended."""
    grown = problem.subset(torch.cat([torch.arange(len(problem.labels)), rows]))
    generator = torch.Generator().manual_seed(1)
    for view in (grown.embeddings.raw, grown.features.raw):
        added = view[len(problem.labels) :]
        added += noise * F.normalize(torch.randn(added.shape, generator=generator))
    return grown


@pytest.mark.parametrize("noise", [0, 0.05, 0.3])
@pytest.mark.parametrize("step", [1, 3])
def test_copies_change_no_category(step, noise):
    problem, truth = synthetic_problem([15] * 12)
    rows = torch.arange(0, len(truth), step)
    grown = with_copies(problem, rows, noise)
    assert find_originals(grown.views, grown.labels).tolist() == [
        *range(len(truth)),
        *rows.tolist(),
    ]
    assert run(grown).equal(torch.cat([truth, truth[rows]]))


def test_fifty_identical_images_get_one_name():
    problem, _ = synthetic_problem([50], noise=0)
    assert run(problem, k=5).tolist() == [0] * 50


def test_a_burst_does_not_outvote_other_images():
    problem, truth = synthetic_problem([15] * 4)
    grown = with_copies(problem, torch.zeros(200, dtype=torch.long), noise=0.05)
    assert run(grown)[: len(truth)].equal(truth)


def test_a_labelled_image_represents_its_copies_and_different_labels_stay_apart():
    problem, _ = synthetic_problem([10, 10])
    grown = with_copies(problem, torch.tensor([0, 10, 10]))
    grown.labels[20:] = torch.tensor([0, 0, 1])
    originals = find_originals(grown.views, grown.labels)
    assert originals[[0, 20, 21, 22]].tolist() == [20, 20, 21, 22]
    assert grown.labels[originals[10]] != UNLABELLED


def test_a_large_collection_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(copies, "_MAX_BLOCK_SIZE", 100)
    problem, truth = synthetic_problem([30] * 12, noise=1)
    rows = torch.arange(0, len(truth), 2)
    grown = with_copies(problem, rows)
    originals = find_originals(grown.views, grown.labels)
    assert originals.tolist() == [*range(len(truth)), *rows.tolist()]


def test_links_between_copies_are_not_transitive():
    linked = (torch.arange(6)[:, None] - torch.arange(6)).abs() <= 1
    assert copies._leader_clustering(linked).tolist() == [0, 0, 2, 2, 4, 4]
