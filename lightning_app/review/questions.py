"""Choosing the image whose answer would teach the most."""

import numpy as np

from lightning_app.results.run import Run


def priorities(found: Run, probabilities: np.ndarray, is_example: np.ndarray) -> np.ndarray:
    """Return how useful an answer about each of the N images would be."""
    is_unseen = ~np.isin(found.assignments, found.assignments[is_example])
    return is_unseen * (found.sizes[found.assignments] + found.scores.data) - probabilities.max(1)
