"""How likely each category's name is to be right, and which names came closest to it.

K is the number of categories and N the number of images. Scores, gaps and temperatures are in
units of the cosine similarity between an image and a text.
"""

import torch
from torch import Tensor

from lightning_app.discovery.naming import Namer
from lightning_app.discovery.plain import PlainLexicon

_MAX_RUNNERS_UP = 4
_NAME_TEMPERATURE = 0.004  # the typical error of a name's score, for a large category
_GAP = 0.02  # An image counts as half covered if its best word beats the name by this much.
_GAP_TEMPERATURE = 0.008
_MAX_IMAGES = 64  # checked in each category


def confidence_and_runners_up(
    namer: Namer, clusters: Tensor, names: Tensor
) -> tuple[Tensor, list[list[int]]]:
    """Compare each category's name with the other names on its shortlist.

    Args:
        namer: Scores names against the images.
        clusters: [N], each image's category.
        names: [K], each category's name, as an index into the vocabulary.

    Returns:
        Each name's confidence [K], which is 1 for a user's label, and each category's next best
        names, as indices into the vocabulary.
    """
    means, sizes = namer.means(clusters), clusters.bincount()
    shortlist = namer.rerank(means, namer.candidates(clusters), sizes)
    is_own = (shortlist.names == names[:, None]) & shortlist.scores.isfinite()
    listed = shortlist.scores.where(is_own, 0).sum(1)
    own = listed.where(is_own.any(1), namer.score_names(means, names[:, None])[:, 0])
    scores = torch.cat([own[:, None], shortlist.scores.masked_fill(is_own, -torch.inf)], 1)
    temperature = _NAME_TEMPERATURE * (1 + 4 / sizes).sqrt()  # The mean of few images is noisy.
    confidence = (scores / temperature[:, None]).softmax(1)[:, 0]
    if isinstance(namer.lexicon, PlainLexicon):
        words = names.new_tensor(list(namer.lexicon.entry_words))
        # An entry-level word and its competitors are often both true, like `child` and `boy`.
        confidence = confidence.where(~torch.isin(names, words), confidence.sqrt())
        confidence *= _coverage(namer, clusters, names, words)
    is_competitor = ~is_own & shortlist.scores.isfinite()
    rows = zip(shortlist.names, is_competitor, strict=True)
    runners_up = [row[chosen][:_MAX_RUNNERS_UP].tolist() for row, chosen in rows]
    return confidence.where(names >= namer.problem.known, 1), runners_up


def _coverage(namer: Namer, clusters: Tensor, names: Tensor, words: Tensor) -> Tensor:
    """Return the share [K] of each category's images that its name describes.

    An image counts if it matches the name about as well as it matches the best of `words`. A
    category of everyday photos can have a clear best name that is not true of all its images.
    """
    vectors, shares = namer.lexicon.vectors, []
    word_vectors = vectors[words]
    cluster_rows = clusters.argsort(stable=True).split(clusters.bincount().tolist())
    for name, rows in zip(names, cluster_rows, strict=True):
        step = -(-len(rows) // _MAX_IMAGES)
        images = namer.problem.embeddings[rows[::step]] - namer.offset
        gaps = (images @ word_vectors.T).amax(1) - images @ vectors[name]
        shares.append(((_GAP - gaps) / _GAP_TEMPERATURE).sigmoid().mean())
    return torch.stack(shares)
