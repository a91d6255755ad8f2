"""Open-set scoring, which combines a trained tagger with zero-shot scores for unseen tags."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lightning_app.embedding.index import embed_texts
from lightning_app.embedding.text import TextEncoder
from lightning_app.tagging.few_shot import Prototypes
from lightning_app.tagging.hitag.model import HiTagModel, TagTexts
from lightning_app.tagging.zero_shot.tagger import prepare_zero_shot
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.words.descriptions import describe
from lightning_app.taxonomy.words.vocabulary import prompt

_CHUNK_SIZE = 8  # images at a time, which bounds the memory for any batch size


def embed_tree(tree: Tree, background: Sequence[str], encoder: TextEncoder) -> TagTexts:
    """Embed a tree's tag descriptions and the `background` names, on the encoder's device.

    A background name that is also a tag is dropped, so that it does not compete with itself.
    """
    descriptions = [describe(tag) for tag in tree.tags]
    background_texts = [prompt(name) for name in background if tree.find(name) is None]
    texts = [text for tag_texts in descriptions for text in tag_texts]
    vectors = embed_texts(encoder, texts + background_texts, "tags")
    sizes = [len(tag_texts) for tag_texts in descriptions]
    edges = [(parent, child) for child, parent in enumerate(tree.parents) if parent >= 0]
    parts = (
        pad_sequence(list(vectors[: len(texts)].split(sizes)), batch_first=True),
        torch.arange(max(sizes)) < torch.tensor(sizes)[:, None],
        vectors[len(texts) :],
        torch.tensor(edges, dtype=torch.long).view(-1, 2).T,
    )
    return TagTexts(*(part.to(encoder.device) for part in parts))


class Scorer:
    """Scores images against a tree, so that no child scores higher than its parent.

    Args:
        tree: The T tags to score.
        embed: Returns a tree's text embeddings, for the trained tagger.
        encode: Embeds any texts as unit vectors, for zero-shot scoring.
        tagger: A trained tagger, or None to score every tag zero-shot.
        learned: The tree that it was trained on. Tags are matched to it by name or alias.
        in_text_space: Whether image embeddings can be compared with texts directly. If so, tags
            that had no training image are scored zero-shot, so training does not change their
            scores. If not, every tag is scored by the trained tagger.
        prototypes: Class means for some tags of `learned`, on the device. They score those tags.
        encoder_id: Identifies `encode`, so that the zero-shot tagger can be cached.
    """

    def __init__(
        self,
        tree: Tree,
        embed: Callable[[Tree], TagTexts],
        encode: Callable[[list[str]], Tensor],
        tagger: HiTagModel | None = None,
        learned: Tree | None = None,
        in_text_space: bool = True,
        prototypes: Prototypes | None = None,
        encoder_id: str | None = None,
    ) -> None:
        self.tree, self.tagger = tree, tagger
        self.columns: dict[int, int] = {}  # from a tag of `tree` to the tagger's index for it
        if tagger is not None and learned is not None:
            if not in_text_space:
                others = [tag for tag in tree.tags if learned.find(tag.name) is None]
                learned = Tree([*learned.tags, *(replace(tag, parent=-1) for tag in others)])
            trained = tagger.trained.tolist()
            for index, column in enumerate(map(learned.find, tree.names)):
                if column is not None and (not in_text_space or trained[column]):
                    self.columns[index] = column
            if self.columns:
                self._learned = embed(learned)
                self._descriptions = tagger.embed_descriptions(self._learned)
        zero_shot = partial(prepare_zero_shot, encode=encode, encoder_id=encoder_id)
        self._zero_shot = zero_shot(tree) if len(self.columns) < len(tree) else None
        self._prototypes, self._taught = prototypes, dict[int, int]()  # from a tag to its prototype
        if prototypes and learned:
            rows = {tag: row for row, tag in enumerate(prototypes.tags.tolist())}
            found = enumerate(map(learned.find, tree.names))
            self._taught = {index: rows[tag] for index, tag in found if tag in rows}
            # They build on the untrained scores that their own tree gives.
            is_same = learned == tree or not self._taught
            self._learned_zero_shot = None if is_same else zero_shot(learned)

    def __call__(self, views: Tensor) -> Tensor:
        """Return probabilities [B, T] for views [B, V, C]: each whole image, then its regions."""
        scores = views.new_empty(len(views), len(self.tree), dtype=torch.float32)
        if not len(views):
            return scores
        chunks = views.split(_CHUNK_SIZE)
        if self._zero_shot is not None:
            scores = torch.cat([self._zero_shot(chunk) for chunk in chunks])
        if self.tagger is not None and self.columns:
            parts = [self.tagger(chunk, self._learned, self._descriptions) for chunk in chunks]
            scores[:, list(self.columns)] = torch.cat(parts)[:, list(self.columns.values())]
        if self._prototypes and self._taught:
            other = self._learned_zero_shot
            untrained = torch.cat([other(chunk) for chunk in chunks]) if other else scores
            taught = self._prototypes(views[:, 0], untrained)
            scores[:, list(self._taught)] = taught[:, list(self._taught.values())]
        return self.tree.subtree_max(scores)
