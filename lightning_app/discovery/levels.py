"""How specific a name may be: `beagle` for twenty beagles, and `dog` for forty mixed dogs.

A cluster takes an entry-level word (Ordonez et al. 2013) unless another name beats every such word
by a margin, which trades specificity for accuracy (Deng et al. 2012). The margin is wider where the
cluster's images disagree on a name, and where the collection has few clearly specific clusters.

Scores are in units of the cosine between an image and a text. K is the number of clusters, and S
the number of names on each one's shortlist.
"""

import torch
from torch import Tensor

from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.rows import UnitRows

_FREQUENCY = 0.01  # for each Zipf unit, among entry-level words
_SLACK, _UNSUPPORTED = 0.015, 0.7  # A kind loses this share of its word's deficit beyond the slack.
_MARGIN = 0.02  # where the median cluster's best specific name just makes up for its disagreement
_MOST_MARGIN = 0.025
_TRUST = 2.0  # by which the margin narrows as that median rises
_DISAGREEMENT = 0.5  # the share of a cluster's disagreement that is added to its margin
_MIXED, _MIXTURE = 0.012, 2.0  # Disagreement beyond the first is added again, times the second.
_FEW_IMAGES = 0.04  # added to the margin, divided by the cluster's size
_MOST_IMAGES = 64  # of a cluster, that are asked for their own best name


def disagreement(images: UnitRows, offset: Tensor, clusters: Tensor, vectors: Tensor) -> Tensor:
    """[K]: what a cluster's images lose, on average, by sharing one of its names [K, S, D]."""
    members = clusters.argsort(stable=True).split(clusters.bincount().tolist())
    losses = []
    for rows, names in zip(members, vectors, strict=True):
        fits = (images[rows[:: -(-len(rows) // _MOST_IMAGES)]] - offset) @ names.T
        losses.append(fits.amax(1).mean() - fits.mean(0).max())
    return torch.stack(losses)


def hedge(
    lexicon: PlainLexicon,
    means: Tensor,
    names: Tensor,
    scores: Tensor,
    sizes: Tensor,
    disagreements: Tensor,
) -> Tensor:
    """New scores [K, S], in which each cluster's best entry-level word has its margin.

    Args:
        lexicon: The vocabulary.
        means: [K, D], the clusters' mean images.
        names: [K, S], their shortlists. Each has an entry-level word.
        scores: [K, S], priors included.
        sizes: [K], the numbers of images.
        disagreements: [K], from `disagreement`.
    """
    zipfs = scores.new_zeros(len(lexicon.names))
    zipfs[list(lexicon.entry_words)] = scores.new_tensor(
        [word.zipf for word in lexicon.entry_words.values()]
    )
    is_entry = torch.isin(names, names.new_tensor(list(lexicon.entry_words)))
    words = scores.where(is_entry, -torch.inf)
    best_word = words.amax(1, keepdim=True)

    # Dogs in water fit `waterdog`, but not the salamander that it is a kind of.
    above = lexicon.broader(names)
    deficits = best_word - torch.einsum("kd,ksd->ks", means, lexicon.vectors[above])
    specific = scores - _UNSUPPORTED * (deficits - _SLACK).clamp(min=0) * (above != names)
    leads = specific.where(~is_entry, -torch.inf).amax(1) - best_word[:, 0]

    typical = (leads - disagreements).repeat_interleave(sizes).median()
    margins = (_MARGIN - _TRUST * typical).clamp(0, _MOST_MARGIN)
    margins = margins + _DISAGREEMENT * disagreements + _FEW_IMAGES / sizes
    margins += _MIXTURE * (disagreements - _MIXED).clamp(min=0)
    words += _FREQUENCY * zipfs[names]
    words += best_word - words.amax(1, keepdim=True) + margins[:, None]
    return words.where(is_entry, specific)
