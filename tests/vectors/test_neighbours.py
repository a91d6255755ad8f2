"""The exact and the approximate search for nearest neighbours."""

import pytest
import torch
import torch.nn.functional as F

from lightning_app.vectors import neighbours
from lightning_app.vectors.rows import UnitRows


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_neighbours_equal_a_naive_search():
    first, second = 3 * torch.randn(1100, 8), torch.randn(1100, 5)
    cosines = (F.normalize(view) @ F.normalize(view).T for view in (first, second))
    expected = (1 - sum(cosines) / 2).fill_diagonal_(9).topk(3, largest=False)
    rows, distances = neighbours.nearest_neighbours([UnitRows(first), UnitRows(second)], 3)
    torch.testing.assert_close(distances, expected.values)
    assert (rows == expected.indices).float().mean() > 0.999  # Rounding may swap a tie.


@pytest.mark.parametrize(("cell_rows", "recall"), [(1500, 0.99), (400, 0.8)])
def test_the_index_finds_most_neighbours_and_the_same_ones_every_time(
    monkeypatch, cell_rows, recall
):
    views = [UnitRows(torch.randn(1500, 8) @ torch.randn(8, 64) + 5)]
    exact, _ = neighbours.nearest_neighbours(views, 1)
    monkeypatch.setattr(neighbours, "_MAX_EXACT_ROWS", 0)
    monkeypatch.setattr(neighbours, "CHUNK_ROWS", 1499)
    monkeypatch.setattr(neighbours, "_CELL_ROWS", cell_rows)
    rows, _ = neighbours.nearest_neighbours(views, 10)
    assert (rows[:, :1] == exact).float().mean() > recall
    assert rows.equal(neighbours.nearest_neighbours(views, 10)[0])
