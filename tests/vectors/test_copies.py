"""Copies and bursts count once, and stay together."""

import io

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lightning_app.data.listed import Listed
from lightning_app.discovery.outliers import counted_rows, typicality_and_outliers
from lightning_app.vectors import copies
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import UNLABELLED
from tests.support.problems import run, synthetic_problem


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


def outliers_of(problem, clusters, source=None):
    keys = list(map(str, range(len(clusters))))
    return typicality_and_outliers(problem, clusters, keys, source)[1].nonzero()[:, 0].tolist()


@pytest.mark.parametrize("noise", [0, 0.05])
def test_many_copies_of_a_stray_are_outliers_and_the_rest_of_its_category_is_not(noise):
    problem, truth = synthetic_problem([15] * 6 + [1])
    grown = with_copies(problem, torch.full((50,), 90), noise)
    clusters = torch.cat([truth[:90], torch.zeros(51, dtype=torch.long)])
    assert outliers_of(grown, clusters) == list(range(90, 141))


@pytest.mark.parametrize("size", [5, 20, 300])
def test_in_an_only_category_only_a_stray_is_an_outlier(size):
    problem, truth = synthetic_problem([size])
    assert outliers_of(problem, truth) == []
    problem, truth = synthetic_problem([size, 1])
    assert outliers_of(problem, torch.zeros_like(truth)) == [size]


def test_among_unrelated_images_none_is_an_outlier():
    problem, truth = synthetic_problem([1] * 8)
    assert outliers_of(problem, truth % 2) == []


@pytest.mark.parametrize("category", [0, 6])
def test_different_blank_frames_are_outliers_in_any_category(category, picture):
    problem, truth = synthetic_problem([15] * 6 + [50])
    Image.new("RGB", (40, 40)).save(blank := io.BytesIO(), "JPEG")
    files = {str(row): picture("red") if row < 90 else blank.getvalue() for row in range(140)}
    clusters = truth.where(truth < 6, category)
    assert outliers_of(problem, clusters, Listed(files)) == list(range(90, 140))
    assert outliers_of(problem, truth, Listed(dict.fromkeys(files, blank.getvalue()))) == []


def test_copies_and_blank_frames_do_not_define_a_category_for_new_images():
    problem, truth = synthetic_problem([5, 5, 3, 2])
    grown = with_copies(problem, torch.zeros(20, dtype=torch.long))
    clusters = torch.tensor([0] * 5 + [1] * 8 + [2] * 2 + [0] * 20)
    typicality = torch.cat([torch.where(truth < 2, 0.5, -1), torch.full((20,), 0.5)])
    assert counted_rows(grown.views, clusters, typicality.numpy()).tolist() == [*range(10), 13, 14]
