"""The learner, the choice of question and the interval, on made-up points."""

import numpy as np
import pytest
import torch

from lightning_app.results.decisions import Decision
from lightning_app.results.following import RIDGE, chances, predict, usefulness
from lightning_app.results.run import Run
from lightning_app.review.spot_check import SpotCheck
from lightning_app.strings import Strings
from lightning_app.vectors.graph import embed_graph

TRUTH = np.arange(6).repeat([60, 60, 40, 40, 20, 6])


@pytest.fixture(scope="module")
def points():
    torch.manual_seed(0)
    views = (torch.randn(6, 48)[TRUTH] + 0.8 * torch.randn(len(TRUTH), 48) for _ in range(2))
    return embed_graph(*views).numpy()


@pytest.mark.parametrize("groups", [0 * TRUTH, TRUTH // 2, TRUTH.clip(max=4)])
def test_the_questions_find_every_class_whatever_was_found(points, groups):
    examples, categories = np.full(len(TRUTH), -1), 6 + groups
    for _ in range(9):
        values = usefulness(points, predict(points, categories, examples, 12).fits, examples)
        row = np.where(examples < 0, values, -1).argmax()
        examples[row] = TRUTH[row]
    assert (predict(points, categories, examples, 12).classes == TRUTH).all()


def test_an_answer_leaves_unrelated_categories_alone(points):
    examples = np.where(np.arange(len(TRUTH)) == 0, 6, -1)
    classes = predict(points, TRUTH, examples, 7).classes
    assert (classes == TRUTH)[TRUTH > 0].all() and (classes[TRUTH == 0] == 6).mean() > 0.5


def test_moving_one_image_to_a_found_category_moves_no_other(points):
    examples = np.where(np.arange(len(TRUTH)) == 0, 1, -1)
    assert (predict(points, TRUTH, examples, 6).classes == TRUTH)[1:].all()


def test_usefulness_is_the_variance_that_an_answer_removes(points):
    points = points[::10].astype(float)
    examples = np.where(np.arange(len(points)) < 3, 0, -1)

    def variance(rows):
        kernel = points @ points[rows].T
        explained = kernel @ np.linalg.solve(kernel[rows] + RIDGE * np.eye(len(rows)), kernel.T)
        return np.trace(points @ points.T - explained)

    removed = [variance([0, 1, 2]) - variance([0, 1, 2, row]) for row in range(len(points))]
    assert usefulness(points, np.zeros((len(points), 1)), examples) == pytest.approx(removed, 1e-3)


def test_a_chance_comes_from_the_margin_over_the_best_other_class():
    fits = np.array([[0.5, 0.25, 0], [0.25, -0.5, -0.5], [0.5, 0.25, 0]])
    assert chances(fits, np.array([0, 0, 1])) == pytest.approx([0.668, 0.668, 0.052], abs=1e-3)


def test_the_interval_is_wilsons():
    keys = Strings(map(str, range(50)))
    run = Run.of("discover", {key: [(("a",), 1)] for key in keys}, pictures=keys)
    names = dict.fromkeys(keys, "a") | {"3": "b", "7": "b"}
    answers = [Decision(1, "answered", (it,), key, key, predicted="a") for key, it in names.items()]
    accuracy = SpotCheck("", 0, keys, keys, Strings(run.names()), 0).accuracy(run, answers)
    assert accuracy[:3] == pytest.approx((0.96, 0.8654, 0.9890), abs=1e-4)


@pytest.mark.parametrize(("accuracy", "skips_errors"), [(0.6, False), (0.9, False), (0.7, True)])
def test_the_interval_covers_the_truth_if_the_user_stops_early_or_skips(accuracy, skips_errors):
    keys, random, covered = Strings(map(str, range(200))), np.random.default_rng(0), []
    run = Run.of("discover", {key: [(("a",), 1)] for key in keys}, pictures=keys)
    for _ in range(400):
        drawn = keys[random.permutation(200)[:50]]
        answers = [
            Decision(1, "answered", ("a" if int(key) < 200 * accuracy else "b",), key, key)
            for key in drawn[:40]
        ]
        answers = [
            it._replace(predicted="a") for it in answers if it.name == "a" or not skips_errors
        ]
        check = SpotCheck("", 0, drawn, keys, Strings(run.names()), 0)
        _, low, high, *_ = check.accuracy(run, answers)
        covered.append(low <= accuracy <= high)
    assert 0.93 <= np.mean(covered) < 1
