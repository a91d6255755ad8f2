"""Chooses how specific a name is: `beagle` for twenty beagles, but `dog` for forty mixed dogs.

An entry-level word is the one that people normally use for a thing (Ordonez et al. 2013). A cluster
takes such a word unless another name beats all of them by a margin, which trades specificity for
accuracy (Deng et al. 2012). The margin is wider if the cluster's images disagree on a name, and if
the collection has few clearly specific clusters.

Scores are in units of the cosine similarity between an image and a text. K is the number of
clusters, and S the number of names on each one's shortlist.
"""

import torch
from torch import Tensor

from lightning_app.discovery.plain import PlainLexicon
from lightning_app.vectors.rows import UnitRows

_FREQUENCY_WEIGHT = 0.01  # per Zipf unit of word frequency; it only ranks the entry-level words
# A specific name is penalised if its broader word scores well below the best entry-level word.
_DEFICIT_TOLERANCE = 0.015  # the deficit that has no penalty
_DEFICIT_WEIGHT = 0.7  # the penalty per unit of further deficit
# The collection's margin depends on the median lead of a specific name, minus the disagreement.
_BASE_MARGIN = 0.02  # when that median is 0
_MAX_MARGIN = 0.025
_MARGIN_SLOPE = 2.0  # how fast the margin narrows as that median rises
# Each cluster adds its own terms to the margin.
_DISAGREEMENT_WEIGHT = 0.5  # times its disagreement
_MIXED_THRESHOLD = 0.012  # A cluster with more disagreement than this is mixed.
_MIXED_WEIGHT = 2.0  # times its disagreement above that level
_SMALL_CLUSTER_MARGIN = 0.04  # divided by its size

_MAX_IMAGES = 64  # sampled from each cluster to measure its disagreement


def disagreement(embeddings: UnitRows, offset: Tensor, clusters: Tensor, vectors: Tensor) -> Tensor:
    """Measure how much each cluster's images disagree on a name.

    Args:
        embeddings: [N, D], of the images.
        offset: [D], subtracted from each embedding to centre it.
        clusters: [N], each image's cluster.
        vectors: [K, S, D], the text embeddings of each cluster's shortlist.

    Returns:
        [K], the images' mean similarity to their own best names, minus their mean similarity to the
        cluster's best name. It is 0 if they all prefer the same name.
    """
    cluster_rows = clusters.argsort(stable=True).split(clusters.bincount().tolist())
    losses = []
    for rows, names in zip(cluster_rows, vectors, strict=True):
        similarities = (embeddings[rows[:: -(-len(rows) // _MAX_IMAGES)]] - offset) @ names.T
        losses.append(similarities.amax(1).mean() - similarities.mean(0).max())
    return torch.stack(losses)


def prefer_entry_level(
    lexicon: PlainLexicon,
    means: Tensor,
    names: Tensor,
    scores: Tensor,
    sizes: Tensor,
    disagreements: Tensor,
) -> Tensor:
    """Rescore the shortlists, so that a specific name must beat entry-level words by a margin.

    Args:
        lexicon: The vocabulary.
        means: [K, D], the clusters' mean image embeddings.
        names: [K, S], their shortlists. Each includes an entry-level word.
        scores: [K, S], the names' scores, priors included.
        sizes: [K], the numbers of images.
        disagreements: [K], from `disagreement`.

    Returns:
        The new scores [K, S].
    """
    zipfs = scores.new_zeros(len(lexicon.names))
    zipfs[list(lexicon.entry_words)] = scores.new_tensor(
        [word.zipf for word in lexicon.entry_words.values()]
    )
    is_entry = torch.isin(names, names.new_tensor(list(lexicon.entry_words)))
    words = scores.where(is_entry, -torch.inf)
    best_word = words.amax(1, keepdim=True)

    # Check each name's broader word: dogs in water match `waterdog`, but not `salamander`.
    broader = lexicon.broader(names)
    deficits = best_word - torch.einsum("kd,ksd->ks", means, lexicon.vectors[broader])
    penalties = _DEFICIT_WEIGHT * (deficits - _DEFICIT_TOLERANCE).clamp(min=0)
    specific = scores - penalties * (broader != names)
    leads = specific.where(~is_entry, -torch.inf).amax(1) - best_word[:, 0]

    median_lead = (leads - disagreements).repeat_interleave(sizes).median()
    margins = (_BASE_MARGIN - _MARGIN_SLOPE * median_lead).clamp(0, _MAX_MARGIN)
    margins = margins + _DISAGREEMENT_WEIGHT * disagreements + _SMALL_CLUSTER_MARGIN / sizes
    margins += _MIXED_WEIGHT * (disagreements - _MIXED_THRESHOLD).clamp(min=0)
    words += _FREQUENCY_WEIGHT * zipfs[names]
    words += best_word - words.amax(1, keepdim=True) + margins[:, None]
    return words.where(is_entry, specific)
