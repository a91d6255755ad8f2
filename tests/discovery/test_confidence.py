"""A category's confidence, on the synthetic embeddings of test_plain_names.py."""

import pytest

from tests.support.word_directions import find


def confidence(photos):
    [category] = find(photos, k=1)[1].labels
    return category.name, category.confidence


def test_confidence_falls_when_the_name_describes_fewer_images():
    others = ["car", "tree", "beach", "pizza", "horse", "boat", "book", "flower", "snow", "bed"]
    assert confidence(["cat"] * 20) == ("cat", pytest.approx(0.95, abs=0.03))
    assert confidence(["cat"] * 10 + others) == ("cat", pytest.approx(0.48, abs=0.03))
