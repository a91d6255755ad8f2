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
        self.tree, self.tagger, self._prototypes = tree, tagger, prototypes
        # For each tag of `tree` that these models score, its column in their output.
        self._tagger_columns, self._prototype_columns = dict[int, int](), dict[int, int]()
        if tagger and learned:
            if not in_text_space:
                unseen = [tag for tag in tree.tags if learned.find(tag.name) is None]
                learned = Tree([*learned.tags, *(replace(tag, parent=-1) for tag in unseen)])
            trained = tagger.trained.tolist()
            for tag, column in enumerate(map(learned.find, tree.names)):
                if column is not None and (not in_text_space or trained[column]):
                    self._tagger_columns[tag] = column
            if self._tagger_columns:
                self._texts = embed(learned)
                self._descriptions = tagger.embed_descriptions(self._texts)
        zero_shot = partial(prepare_zero_shot, encode=encode, encoder_id=encoder_id)
        self._zero_shot = zero_shot(tree) if len(self._tagger_columns) < len(tree) else None
        if prototypes and learned:
            columns = {tag: column for column, tag in enumerate(prototypes.tags.tolist())}
            matches = enumerate(map(learned.find, tree.names))
            self._prototype_columns = {tag: columns[it] for tag, it in matches if it in columns}
            # The prototypes were fitted to the zero-shot scores of `learned`, so they need those.
            needs_own_scores = self._prototype_columns and learned != tree
            self._learned_zero_shot = zero_shot(learned) if needs_own_scores else None

    def __call__(self, views: Tensor) -> Tensor:
        """Return probabilities [B, T] for views [B, V, C]: each whole image, then its regions."""
        scores = views.new_empty(len(views), len(self.tree), dtype=torch.float32)
        if not len(views):
            return scores
        if self._zero_shot:
            scores = _in_chunks(self._zero_shot, views)
        if self.tagger and (columns := self._tagger_columns):
            trained = _in_chunks(self.tagger, views, self._texts, self._descriptions)
            scores[:, list(columns)] = trained[:, list(columns.values())]
        if self._prototypes and (columns := self._prototype_columns):
            zero_shot = self._learned_zero_shot
            untrained = _in_chunks(zero_shot, views) if zero_shot else scores
            few_shot = self._prototypes(views[:, 0], untrained)
            scores[:, list(columns)] = few_shot[:, list(columns.values())]
        return self.tree.subtree_max(scores)


def _in_chunks(model: Callable[..., Tensor], views: Tensor, *args: object) -> Tensor:
    """Run a model on 8 images at a time, which bounds the memory for any batch size."""
    return torch.cat([model(chunk, *args) for chunk in views.split(8)])
