"""Merging of clusters that one name describes, so that near-synonyms do not split a subject.

A cluster's loss is how much lower another name scores than its best name. Losses and gains are in
units of the cosine similarity between an image and a text.
"""

import torch
from torch import Tensor

from lightning_app.discovery.naming import Namer

_MAX_LOSS = 0.02  # for any one cluster
_MAX_MEAN_LOSS = 0.008  # averaged over the images, if one name is given to the whole collection


def has_one_subject(namer: Namer, clusters: Tensor) -> bool:
    """Return whether one name for all images matches each cluster almost as well as its own."""
    own = namer.candidates(clusters).names[:, 0]
    shared = namer.candidates(torch.zeros_like(clusters)).names[0, 0]
    vectors = namer.lexicon.vectors
    losses = (namer.means(clusters) * (vectors[own] - vectors[shared])).sum(1)
    return bool(losses.max() <= _MAX_LOSS and losses[clusters].mean() <= _MAX_MEAN_LOSS)


def merge_by_name(namer: Namer, clusters: Tensor, min_gain: float = 0) -> Tensor:
    """Merge the clusters that have the same best name, after dropping the least useful names.

    Names are dropped one at a time, and their clusters take their best remaining names. A name's
    gain is the loss that dropping it would cause, summed over its images.

    Args:
        namer: Scores names against the images.
        clusters: [N], each image's cluster.
        min_gain: A name is kept if its gain is at least this times the mean category size.

    Returns:
        The new clusters [N], one for each name that is kept. The labelled clusters stay first.
    """
    shortlist, sizes, known = namer.candidates(clusters), clusters.bincount(), namer.problem.known
    names, losses = shortlist.names.clone(), shortlist.scores[:, :1] - shortlist.scores
    names[:known] = torch.arange(known, device=names.device)[:, None]
    distinct, names = names.unique(return_inverse=True)  # The labels still come first.
    losses = losses.where(losses <= _MAX_LOSS, torch.inf)
    kept = torch.zeros_like(distinct, dtype=torch.bool).index_fill(0, names[:, 0], True)
    while True:
        best, columns = losses.where(kept[names], torch.inf).topk(2, largest=False)
        chosen = names.gather(1, columns[:, :1])[:, 0]
        chosen[:known] = names[:known, 0]
        gains = best.new_zeros(len(kept)).index_add(0, chosen, (best[:, 1] - best[:, 0]) * sizes)
        gains[~kept] = gains[:known] = torch.inf
        if gains.min() >= min_gain * len(clusters) / kept.sum():
            return chosen.unique(return_inverse=True)[1][clusters]
        kept[gains.argmin()] = False
