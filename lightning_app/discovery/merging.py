"""Merging clusters that one plain name fits, so that a subject is not split under near-synonyms.

Losses and gains are in units of the cosine between an image and a text.
"""

import torch
from torch import Tensor

from lightning_app.discovery.naming import Namer

_MOST_LOSS = 0.02  # that a cluster's images may lose by taking another name
_ONE_SUBJECT_LOSS = 0.008  # the most that the average image loses, if one name is to serve them all


def has_one_subject(namer: Namer, clusters: Tensor) -> bool:
    """Whether the whole collection's name fits each cluster almost as well as its own name does."""
    own = namer.candidates(clusters).names[:, 0]
    shared = namer.candidates(torch.zeros_like(clusters)).names[0, 0]
    vectors = namer.lexicon.vectors
    losses = (namer.means(clusters) * (vectors[own] - vectors[shared])).sum(1)
    return bool(losses.max() <= _MOST_LOSS and losses[clusters].mean() <= _ONE_SUBJECT_LOSS)


def merge_by_name(namer: Namer, clusters: Tensor, least_gain: float = 0) -> Tensor:
    """[N]: new clusters, one for each name that is kept. The labelled clusters stay first.

    Each cluster takes its best name. Names are then dropped, the least useful first, and their
    clusters take their best remaining names. A name is kept if that would cost as much as
    `least_gain` on each image of an average category.
    """
    shortlist, sizes, known = namer.candidates(clusters), clusters.bincount(), namer.problem.known
    names, losses = shortlist.names.clone(), shortlist.scores[:, :1] - shortlist.scores
    names[:known] = torch.arange(known, device=names.device)[:, None]
    distinct, names = names.unique(return_inverse=True)  # The labels' names are still the first.
    losses = losses.where(losses <= _MOST_LOSS, torch.inf)
    kept = torch.zeros_like(distinct, dtype=torch.bool).index_fill(0, names[:, 0], True)
    while True:
        best, places = losses.where(kept[names], torch.inf).topk(2, largest=False)
        chosen = names.gather(1, places[:, :1])[:, 0]
        chosen[:known] = names[:known, 0]
        gains = best.new_zeros(len(kept)).index_add(0, chosen, (best[:, 1] - best[:, 0]) * sizes)
        gains[~kept] = gains[:known] = torch.inf
        if gains.min() >= least_gain * len(clusters) / kept.sum():
            return chosen.unique(return_inverse=True)[1][clusters]
        kept[gains.argmin()] = False
