"""Sorting new images into the categories of a finished run."""

from dataclasses import replace

import pytest
import torch

from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.tuning import Tuning
from lightning_app.results.labels import Label
from tests.support.problems import numbered_images, synthetic_problem


@pytest.mark.parametrize("size", [10, 300])
def test_only_strangers_are_outliers_of_an_only_category(size):
    problem, _ = synthetic_problem([size + 20, 20])
    images = numbered_images(problem.embeddings.raw, problem.features.raw)
    zeros = torch.zeros(size)
    columns = zeros.long(), zeros + 1, zeros.bool(), zeros + 1
    earlier = images.subset(slice(size))
    embeddings, features = earlier.views
    problem = replace(
        problem, embeddings=embeddings, features=features, labels=problem.labels[:size]
    )
    classifier = Classifier.fit(
        problem, earlier.as_run([Label("name 0")], *columns), Tuning(text=0)
    )
    later = classifier.sort(images.subset(slice(size, None)))
    assert later.outliers.tolist() == [False] * 20 + [True] * 20
