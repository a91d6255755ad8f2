"""Linear assignment (the Hungarian algorithm) of names to clusters (SCD paper §3.2.2)."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from torch import Tensor

NAMELESS = -1


def match_names(clusters: Tensor, names: Tensor, weights: Tensor, k: int) -> Tensor:
    """Give each cluster a different name, so that the total weight is greatest.

    Args:
        clusters: [E], the cluster of each allowed (cluster, name) pair.
        names: [E], the name of each pair.
        weights: [E], the weight of each pair, above 0.
        k: The number of clusters.

    Returns:
        [K], each cluster's name. It is `NAMELESS` if all its allowed names went to other clusters.
    """
    distinct, columns = names.cpu().unique(return_inverse=True)
    dummies = torch.arange(k)  # A dummy column for each cluster, so that a full matching exists.
    values = torch.cat([weights.cpu().double(), torch.zeros(k)]) + 1  # SciPy reads 0 as no edge.
    rows = torch.cat([clusters.cpu(), dummies])
    columns = torch.cat([columns, dummies + len(distinct)])
    graph = coo_array((values.numpy(), (rows.int().numpy(), columns.int().numpy())))
    _, chosen = min_weight_full_bipartite_matching(graph.tocsr(), maximize=True)
    return torch.cat([distinct, torch.full((k,), NAMELESS)])[chosen].to(names.device)
