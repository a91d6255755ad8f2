"""Zero-shot tagging, which prefers entry-level words (`dog`) and adds finer tags when confident.

A tag's score is the probability that some view of the image shows it (`detection`), times its share
among the subtypes that it excludes (`alternatives`). It is limited by other names for the same
thing (`rivals`) and by the image's kind (`kinds`), and then raised to the score of any descendant.

Scores are computed for W + T *columns*: all W entry-level words, which compete with the tags even
if the tree lacks them, followed by the tree's T tags. A *node* is an index into the default tree.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.prepared import load_or_prepare
from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.tagging.zero_shot.alternatives import Alternatives, index_pairs
from lightning_app.tagging.zero_shot.detection import Detector, word_commonness
from lightning_app.tagging.zero_shot.kinds import Kinds
from lightning_app.tagging.zero_shot.relations import Position, ancestors, locate, tags_by_node
from lightning_app.tagging.zero_shot.rivals import Rivals
from lightning_app.tagging.zero_shot.translation import translate
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.descriptions import KIND_TEXTS, describe
from lightning_app.taxonomy.words.entry_level import entry_words, lineage
from lightning_app.vectors.rows import dot_products

_LOGIT_SCALE = 100  # About the logit scale that CLIP and SigLIP learn.
_FREQUENCY_WEIGHT = 0.6  # added to an entry-level word's similarity, per Zipf unit of frequency
_REGION_CENTRING = 0.3  # the share of the mean region subtracted from each, to expose small things


class ZeroShotTagger:
    """Scores images against a tree's T tags using only a pretrained vision-language model.

    `encode` embeds texts as unit vectors [len(texts), D], on the device that the views are on.
    """

    def __init__(self, tree: Tree, encode: Callable[[list[str]], Tensor]) -> None:
        nodes, words = list(entry_words()), [word.tag for word in entry_words().values()]
        tags = translate(tree.tags, encode)
        located = [locate(tag) for tag in tags]
        texts = [describe(word, entry_level=True) for word in words] + [
            describe(tag, entry_level=bool(position and position.is_entry_level))
            for tag, position in zip(tags, located, strict=True)
        ]
        vectors = _mean_vectors(texts, encode)  # the entry-level words, then the tags
        # Centre the similarities, since their mean differs between models and between views.
        self.vectors = _LOGIT_SCALE * (vectors - vectors[: len(words)].mean(0))
        self.word_count, device = len(words), self.vectors.device

        # Place an unknown tag, such as `wet dog`, near the most similar entry-level word.
        nearest = (vectors[len(words) :] @ vectors[: len(words)].T).argmax(1).tolist()
        positions = [
            position or Position(nodes[word], exact=False)
            for position, word in zip(located, nearest, strict=True)
        ]
        columns = [Position(node, exact=True) for node in nodes] + positions
        commonness = word_commonness(columns).to(device)
        self.priors = _FREQUENCY_WEIGHT * commonness
        self.detect = Detector(columns, [it.name for it in words + tags], commonness)
        self.rivals = Rivals(columns, device)
        self.kinds = Kinds(words + tags, columns, lambda texts: _LOGIT_SCALE * encode(texts))

        above, tags_at_node = ancestors(tree, positions), tags_by_node(positions)
        self.share = Alternatives(positions, [tag.name for tag in tags], above, device)
        # Unknown tags exclude each other only partly: `brown dog` and `wet dog` can both be true.
        self.share_exponents = self.vectors.new_tensor([1 if known else 0.5 for known in located])
        # Pairs of a column and a tag that must score at least as high, such as `man` and `person`.
        # The kinds of image follow the last column.
        inclusions = [
            (column, tag)
            for column, word in enumerate(nodes)
            for node in lineage(word)[1:]
            for tag in tags_at_node[node]
        ]
        inclusions += [
            (len(words) + tag, ancestor)
            for tag, tag_ancestors in enumerate(above)
            for ancestor in tag_ancestors
        ]
        inclusions += [
            (column, tag)
            for column, kind in enumerate(KIND_TEXTS, len(columns))
            for node in lineage(default_tree(sensitive=True).names.index(kind))
            for tag in tags_at_node[node]
        ]
        self.inclusions = index_pairs(inclusions, device)

    @full_precision
    def __call__(self, views: Tensor) -> Tensor:
        """Return probabilities [B, T] for views [B, V, D]: each whole image, then its regions."""
        whole = views[:, :1]
        regions = views[:, 1:] if views.shape[1] > 1 else whole  # A bare embedding has no regions.
        regions = F.normalize(regions - _REGION_CENTRING * regions.mean(1, keepdim=True), dim=-1)
        similarities = dot_products(torch.cat([whole, regions], 1), self.vectors).add_(self.priors)
        scores = self.detect(similarities)
        # Each tag's probability among the tags that exclude it, such as the other breeds.
        shares = self.share(similarities[..., self.word_count :])
        scores[:, self.word_count :] *= shares**self.share_exponents
        kinds, scores = self.kinds(views, self.rivals(scores, similarities))
        columns, tags = self.inclusions
        included = torch.cat([scores, kinds], 1)[:, columns]
        tag_scores = scores[:, self.word_count :]
        return tag_scores.scatter_reduce(1, tags.expand_as(included), included, "amax")


def prepare_zero_shot(
    tree: Tree, encode: Callable[[list[str]], Tensor], encoder_id: str | None
) -> ZeroShotTagger:
    """Return a tree's zero-shot tagger. The cache keeps the latest one for each `encoder_id`."""
    prepare = partial(ZeroShotTagger, tree, encode)
    if encoder_id is None:
        return prepare()
    classes = ZeroShotTagger, Detector, Alternatives, Rivals, Kinds
    return load_or_prepare(f"tagger-{encoder_id}", tree.tags, prepare, classes)


def _mean_vectors(texts: Sequence[list[str]], encode: Callable[[list[str]], Tensor]) -> Tensor:
    """Embed each list of texts, and return the lists' normalised means [len(texts), D]."""
    vectors = encode([text for group in texts for text in group])
    groups = vectors.split(list(map(len, texts)))
    return F.normalize(torch.stack([group.sum(0) for group in groups]))
