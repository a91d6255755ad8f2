"""Label errors and outliers, on synthetic embeddings whose answers are known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import check_grad, minimize

from lightning_app.curation import label_errors, outliers
from lightning_app.curation.label_errors import find_label_errors
from lightning_app.curation.outliers import find_outliers
from lightning_app.vectors.neighbours import nearest_neighbours
from lightning_app.vectors.rows import UnitRows


def blobs(sizes, seed=0, spread=0.7, width=64):
    """Each image's class, its float16 embedding, and the classes' centres."""
    generator = torch.Generator().manual_seed(seed)
    centres = torch.randn(len(sizes), width, generator=generator)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = spread * torch.randn(len(truth), width, generator=generator)
    return truth, (centres[truth] + noise).half(), F.normalize(centres)


def planted(truth, rows):
    labels = truth.copy()
    labels[rows] = (truth[rows] + 1) % (truth.max() + 1)
    return labels


def flagged(found):
    return np.flatnonzero(found.flags).tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sizes", [[20] * 12, [6, 6], [200, 40, 5, 5]])
def test_planted_errors_are_flagged_with_their_true_class(sizes, seed):
    truth, embeddings, _ = blobs(sizes, seed)
    wrong = list(range(1, len(truth), 23))
    found = find_label_errors(planted(truth, wrong), embeddings)
    assert flagged(found) == wrong
    assert (found.likelier[wrong] == truth[wrong]).all()
    assert ((found.scores >= 0) & (found.scores <= 1)).all()


def test_labels_of_a_similar_class_are_flagged_among_very_different_classes():
    truth, fine, _ = blobs([20] * 20, spread=1.2)
    embeddings = fine + blobs([1] * 10, seed=1, spread=0)[1][truth // 2]  # ten similar pairs
    wrong = np.arange(400) % 13 == 0
    found = find_label_errors(np.where(wrong, truth ^ 1, truth), embeddings)
    assert found.flags[wrong].mean() > 0.9 and not found.flags[~wrong].any()


def test_the_noise_models_gradient_is_that_of_its_loss(monkeypatch):
    def check(loss, start, **options):
        errors.append(check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1], start))
        return minimize(loss, start, **options)

    errors = []
    monkeypatch.setattr(label_errors, "minimize", check)
    truth, embeddings, _ = blobs([8] * 10, spread=3)
    find_label_errors(planted(truth, [3, 40]), embeddings)
    assert max(errors) < 1e-3


def test_names_that_mean_nothing_or_mislead_change_no_flag():
    truth, embeddings, centres = blobs([12] * 6)
    labels = planted(truth, [3, 40])
    for texts in (centres, centres.roll(1, 0), blobs([1] * 6, seed=1)[2], centres[[0] * 6]):
        assert flagged(find_label_errors(labels, embeddings, texts=texts)) == [3, 40]


def test_names_help_where_the_examples_are_few():
    truth, embeddings, centres = blobs([3] * 60, spread=2)
    wrong = list(range(0, 180, 18))
    labels = planted(truth, wrong)
    named, unnamed = (find_label_errors(labels, embeddings, texts=it) for it in (centres, None))
    mistakes = [(found.flags != (labels != truth)).sum() for found in (named, unnamed)]
    assert mistakes[0] <= 2 < mistakes[1]


def test_a_class_of_several_looks_is_not_flagged():
    looks, embeddings, _ = blobs([60, 5, 5, 60, 5, 5])
    labels = planted(looks // 3, [7])
    assert flagged(find_label_errors(labels, embeddings)) == [7]


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.97, 0.03], [0.6, 0.3, 0.05, 0.05], [0.1] * 10])
def test_labels_that_do_not_follow_the_pictures_flag_nothing(shares):
    _, embeddings, _ = blobs([40] * 10)
    labels = np.random.default_rng(0).choice(len(shares), 400, p=shares)
    assert not flagged(find_label_errors(labels, embeddings))


def test_tiny_classes_are_not_flagged_for_their_size():
    truth, embeddings, _ = blobs([80, 80, 3, 2, 1])
    found = find_label_errors(planted(truth, [5]), embeddings)
    assert flagged(found) == [5]
    assert np.flatnonzero(~found.checked).tolist() == [165]


def test_only_labelled_images_are_checked():
    truth, embeddings, _ = blobs([30] * 4)
    labels = planted(truth, [33])
    labels[np.arange(120) % 3 > 0] = -1
    found = find_label_errors(labels, embeddings)
    assert flagged(found) == [33]
    assert (found.checked == (labels >= 0)).all()


@pytest.mark.parametrize("labels", [[], [-1] * 4, [0] * 4, [0, 1, 2, 3], [0, 0, 0, 1]])
def test_labels_with_nothing_to_compare_are_not_checked(labels):
    found = find_label_errors(np.array(labels, int), blobs([4])[1][: len(labels)])
    assert not found.checked.any() and not found.flags.any() and not found.scores.any()


def test_identical_embeddings_give_finite_scores_and_no_flags():
    same = torch.ones(12, 8).half()
    for found in (find_label_errors(np.arange(12) % 2, same), find_outliers([UnitRows(same)])):
        assert np.isfinite(found.scores).all() and not found.flags.any()


def test_copies_do_not_vouch_for_each_other_and_only_the_wrong_one_of_two_is_flagged():
    truth, embeddings, _ = blobs([10] * 4)
    groups = np.array([*range(40), *[0] * 9, 25])
    labels = planted(truth[groups], [0, *range(40, 50)])
    found = find_label_errors(labels, embeddings[groups], groups=groups)
    assert flagged(found) == [0, *range(40, 50)]


def test_sampling_a_large_collection_keeps_the_flags(monkeypatch):
    monkeypatch.setattr(label_errors, "_MAX_EXEMPLARS", 16)
    monkeypatch.setattr(label_errors, "_MAX_FITTING_IMAGES", 300)
    truth, embeddings, _ = blobs([900] * 10 + [4])
    wrong = list(range(0, 8000, 21))
    assert flagged(find_label_errors(planted(truth, wrong), embeddings)) == wrong


def test_an_outliers_score_is_its_distance_to_three_neighbours_in_both_models():
    (_, embeddings, _), (_, features, _) = blobs([15, 15, 1]), blobs([15, 15, 1], 1, width=48)
    found = find_outliers([UnitRows(embeddings), UnitRows(7 * features)])
    units = [F.normalize(view.double()) for view in (embeddings, features)]
    distances = (1 - sum(unit @ unit.T for unit in units) / 2).sort().values
    assert found.scores == pytest.approx(distances[:, 1:4].mean(1).numpy(), abs=1e-3)
    assert flagged(found) == [30]


def test_copies_do_not_hide_an_outlier():
    groups = np.array([*range(41), *[40] * 5])
    embeddings = blobs([20, 20, 1])[1][groups]
    assert flagged(find_outliers([UnitRows(embeddings)], groups=groups)) == list(range(40, 46))


@pytest.mark.parametrize("sizes", [[], [1], [3, 1], [1] * 50, [25] * 4])
def test_a_tiny_or_even_collection_has_no_outliers(sizes):
    found = find_outliers([UnitRows(blobs(sizes or [1])[1][: sum(sizes)])])
    assert len(found.scores) == sum(sizes) and not found.flags.any()


def test_an_image_whose_neighbours_the_index_missed_is_not_flagged(monkeypatch):
    def lossy(views, k):
        rows, distances = nearest_neighbours(views, k)
        return rows, distances.index_fill(0, torch.arange(0, 900, 50), 1)

    monkeypatch.setattr(outliers, "nearest_neighbours", lossy)
    monkeypatch.setattr("lightning_app.vectors.neighbours._BLOCK_ROWS", 16)
    _, embeddings, _ = blobs([40] * 20 + [5] * 20 + [1] * 6, width=300)
    assert flagged(find_outliers([UnitRows(embeddings)])) == list(range(900, 906))


def test_blank_frames_are_outliers_and_change_no_other_verdict():
    photos = blobs([10] * 6 + [1])[1]
    blanks = torch.ones(200, photos.shape[1]) + 0.01 * torch.eye(200, photos.shape[1])
    found = find_outliers([UnitRows(torch.cat([photos, blanks]))], blanks=range(61, 261))
    assert flagged(found) == list(range(60, 261))
    assert flagged(find_outliers([UnitRows(blanks)], blanks=range(200))) == []


def test_a_long_burst_makes_no_other_image_an_outlier():
    photos = blobs([10] * 6 + [1])[1].float()
    noise = torch.randn(200, photos.shape[1], generator=torch.Generator().manual_seed(0))
    burst = F.normalize(photos[:1]) + 0.05 * F.normalize(noise)
    scenes = np.array([*range(61), *[0] * 200])
    assert flagged(find_outliers([UnitRows(torch.cat([photos, burst]))], scenes=scenes)) == [60]
