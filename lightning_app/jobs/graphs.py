"""Building the graph over which the user's answers spread."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.results.following import Graph
from lightning_app.vectors.neighbours import nearest_neighbours
from lightning_app.vectors.rows import UnitRows


def build_graph(embeddings: Tensor, features: Tensor, rows: np.ndarray) -> Graph:
    """Return the graph of the images in `rows` [N], where -1 is an image without embeddings."""
    views = UnitRows(embeddings), UnitRows(features)
    points = F.normalize(torch.cat([F.normalize(it[rows] - it.mean) for it in views], 1))
    points[rows < 0] = 0
    neighbours = nearest_neighbours([UnitRows(points)], min(10, len(rows) - 1))[0]
    return Graph(points.half().numpy(), neighbours.int().numpy())
