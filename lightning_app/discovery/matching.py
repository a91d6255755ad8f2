"""The Hungarian match of clusters to names (§3.2.2)."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from torch import Tensor

NAMELESS = -1


def match_names(clusters: Tensor, names: Tensor, weights: Tensor, k: int) -> Tensor:
    """[K]: a different name for each cluster, with the greatest total weight.

    Only the (cluster, name, weight > 0) triples given can be matched, so a cluster whose names all
    do better elsewhere is NAMELESS.
    """
    offered, columns = names.cpu().unique(return_inverse=True)
    own = torch.arange(k)  # A column for each cluster to go nameless, so that a full match exists.
    values = torch.cat([weights.cpu().double(), torch.zeros(k)]) + 1  # SciPy reads 0 as no edge.
    rows, columns = torch.cat([clusters.cpu(), own]), torch.cat([columns, own + len(offered)])
    graph = coo_array((values.numpy(), (rows.int().numpy(), columns.int().numpy())))
    _, chosen = min_weight_full_bipartite_matching(graph.tocsr(), maximize=True)
    return torch.cat([offered, torch.full((k,), NAMELESS)])[chosen].to(names.device)
