"""Tagging with no training: entry-level words first, and a finer tag only where it is sure.

A tag's score is the chance that some view shows it (`detection`), times its share among its
alternatives (`alternatives`). It then rises to the score of anything that it includes.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.tagging.alternatives import Alternatives, index_pairs
from lightning_app.tagging.detection import Detector, word_commonness
from lightning_app.tagging.relations import Position, ancestors, locate, tags_by_node
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.descriptions import describe
from lightning_app.taxonomy.words.entry_level import entry_words, lineage

_SCALE = 100  # About the logit scale that CLIP and SigLIP learn.
_FREQUENCY = 0.6  # added to an entry-level word's fit, for each Zipf unit by which it is common
_CONTEXT = 0.3  # the share of the mean region that is taken from each, so that small things show


class ZeroShotTagger:
    """Views [B, V, D] in the text's space, the whole image first → probabilities [B, T].

    Args:
        tree: Any tree or list of T tags.
        encode: From texts to unit vectors [len(texts), D], on the device that the views are on.
    """

    def __init__(self, tree: Tree, encode: Callable[[list[str]], Tensor]) -> None:
        nodes, words = list(entry_words()), [word.tag for word in entry_words().values()]
        located = [locate(tag) for tag in tree.tags]
        texts = [describe(word, entry_level=True) for word in words] + [
            describe(tag, entry_level=bool(position and position.is_entry_level))
            for tag, position in zip(tree.tags, located, strict=True)
        ]
        self.vectors = _mean_vectors(texts, encode)  # the entry-level words, then the tags
        self.word_count, device = len(words), self.vectors.device

        # An unknown tag, such as `Hund`, goes near the entry-level word whose text is most like it.
        nearest = (self.vectors[len(words) :] @ self.vectors[: len(words)].T).argmax(1).tolist()
        positions = [
            position or Position(nodes[word], exact=False)
            for position, word in zip(located, nearest, strict=True)
        ]
        columns = [Position(node, exact=True) for node in nodes] + positions
        self.commonness = word_commonness(columns).to(device)
        names = [word.name for word in words] + tree.names
        self.detect = Detector(columns, names, self.commonness)

        above, at_node = ancestors(tree, positions), tags_by_node(positions)
        self.share = Alternatives(positions, tree.names, above, device)
        # Unknown tags near one word may be true together, as `brown dog` and `wet dog` can be.
        self.exclusion = self.vectors.new_tensor([1 if known else 0.5 for known in located])
        # Where the tree has both, a breed is at most as likely as `dog`.
        column_of = {node: column for column, node in enumerate(nodes)}
        kinds = [
            (len(words) + tag, column_of[position.family])
            for tag, position in enumerate(positions)
            if position.family in column_of and at_node[position.family]
        ]
        self.kinds = index_pairs(kinds, device)
        inclusions = [
            (column, tag)
            for column, word in enumerate(nodes)
            for node in lineage(word)[1:]
            for tag in at_node[node]
        ]
        inclusions += [(len(words) + tag, top) for tag, tops in enumerate(above) for top in tops]
        self.inclusions = index_pairs(inclusions, device)

    @full_precision
    def __call__(self, views: Tensor) -> Tensor:
        whole = views[:, :1]
        regions = views[:, 1:] if views.shape[1] > 1 else whole  # A bare embedding has no regions.
        regions = F.normalize(regions - _CONTEXT * regions.mean(1, keepdim=True), dim=-1)
        fits = _SCALE * torch.cat([whole, regions], 1) @ self.vectors.T
        # Models differ in the level of their cosines, and so do views.
        fits -= fits[..., : self.word_count].mean(-1, keepdim=True)
        fits += _FREQUENCY * self.commonness
        scores = self.detect(fits)
        kinds, words = self.kinds
        scores[:, kinds] = torch.minimum(scores[:, kinds], scores[:, words])
        scores[:, self.word_count :] *= self.share(fits[..., self.word_count :]) ** self.exclusion
        columns, tags = self.inclusions
        included = scores[:, columns]
        own = scores[:, self.word_count :]
        return own.scatter_reduce(1, tags.expand_as(included), included, "amax")


def _mean_vectors(texts: Sequence[list[str]], encode: Callable[[list[str]], Tensor]) -> Tensor:
    """[len(texts), D]: the direction of each list's mean vector."""
    vectors = encode([text for own in texts for text in own])
    return F.normalize(torch.stack([own.sum(0) for own in vectors.split(list(map(len, texts)))]))
