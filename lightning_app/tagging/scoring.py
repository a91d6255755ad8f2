"""Open-set scoring: any tree, with any trained tagger or with none."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.tagging.model import Tagger, TagTexts
from lightning_app.tagging.zero_shot import ZeroShotTagger
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.descriptions import describe
from lightning_app.taxonomy.words.vocabulary import prompt

_CHUNK = 8  # images at a time, which bounds the memory whatever the batch


def embed_tree(tree: Tree, background: Sequence[str], encoder: TextEncoder) -> TagTexts:
    """On the encoder's device. A background name that the tree has too competes only once."""
    descriptions = [describe(tag) for tag in tree.tags]
    rivals = [prompt(name) for name in background if tree.find(name) is None]
    texts = [text for own in descriptions for text in own]
    vectors = embed_texts(encoder, texts + rivals, "tags")
    sizes = [len(own) for own in descriptions]
    edges = [(parent, child) for child, parent in enumerate(tree.parents) if parent >= 0]
    parts = (
        pad_sequence(list(vectors[: len(texts)].split(sizes)), batch_first=True),
        torch.arange(max(sizes)) < torch.tensor(sizes)[:, None],
        vectors[len(texts) :],
        torch.tensor(edges, dtype=torch.long).view(-1, 2).T,
    )
    return TagTexts(*(part.to(encoder.device) for part in parts))


class Scorer:
    """Views [B, V, C] → probabilities [B, T] for `tree`, with no child above its parent.

    A tag is the tagger's if its tree, `learned`, has that name or alias. If the views lie in the
    text's space, every tag that it never saw in training is scored as it would be with no tagger,
    so training costs other tags nothing. Otherwise they go through its maps.

    `embed` gives the tagger a tree's texts, and `encode` turns any texts into unit vectors.
    """

    def __init__(
        self,
        tree: Tree,
        embed: Callable[[Tree], TagTexts],
        encode: Callable[[list[str]], Tensor],
        tagger: Tagger | None = None,
        learned: Tree | None = None,
        in_text_space: bool = True,
    ) -> None:
        self.tree, self.tagger = tree, tagger
        self.columns: dict[int, int] = {}  # for the tagger's tags, from `tree` to its own
        if tagger is not None and learned is not None:
            if not in_text_space:
                others = [tag for tag in tree.tags if learned.find(tag.name) is None]
                learned = Tree([*learned.tags, *(replace(tag, parent=-1) for tag in others)])
            trained = tagger.trained.tolist()
            for index, own in enumerate(map(learned.find, tree.names)):
                if own is not None and (not in_text_space or trained[own]):
                    self.columns[index] = own
            self._learned = embed(learned)
            self._descriptions = tagger.embed_descriptions(self._learned)
        self._untrained = ZeroShotTagger(tree, encode) if len(self.columns) < len(tree) else None

    def __call__(self, views: Tensor) -> Tensor:
        scores = views.new_empty(len(views), len(self.tree), dtype=torch.float32)
        if not len(views):
            return scores
        chunks = views.split(_CHUNK)
        if self._untrained is not None:
            scores = torch.cat([self._untrained(chunk) for chunk in chunks])
        if self.tagger is not None and self.columns:
            own = [self.tagger(chunk, self._learned, self._descriptions) for chunk in chunks]
            scores[:, list(self.columns)] = torch.cat(own)[:, list(self.columns.values())]
        return self.tree.subtree_max(scores)
