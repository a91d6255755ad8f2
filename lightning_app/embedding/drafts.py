"""A long list of texts that is only drafted at first, so that few need to be encoded exactly."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.embedding.cache import EmbeddingCache
from lightning_app.embedding.draft_tower import DraftTower
from lightning_app.embedding.text import TextEncoder, text_digests
from lightning_app.embedding.threads import chunk_threads, in_threads
from lightning_app.files import fingerprint

FORMAT_VERSION = 2  # Raise it when drafts are computed in another way.
MIN_TEXTS = 2000  # Of fewer, too large a share would be encoded exactly afterwards.
_EXAMPLES = 6  # that are encoded exactly, to calibrate on and for each length
_MIN_GROUP = 4 * _EXAMPLES  # Fewer texts of one length are not worth a plan.
_CHUNK_TEXTS = 64
_CHUNKS_PER_BATCH = 8


class DraftedTexts:
    """The embeddings of V texts: exact where the cache has them, and otherwise drafts.

    `vectors` [V, D] have unit length, in float32 on the CPU, and `is_exact` is bool [V]. Drafts
    have a cache of their own. The encoder must have a `packed_tower`.
    """

    def __init__(self, encoder: TextEncoder, texts: Sequence[str]) -> None:
        self._encoder, self._texts = encoder, texts
        self._cache = EmbeddingCache(fingerprint("drafts", encoder.identity, FORMAT_VERSION))
        digests = text_digests(texts)
        exact, drafts = encoder.cache.get(digests), self._cache.get(digests)
        is_new = [own is None and draft is None for own, draft in zip(exact, drafts, strict=True)]
        if new := list(compress(texts, is_new)):
            self._draft(new)
            exact, drafts = encoder.cache.get(digests), self._cache.get(digests)
        self.is_exact = torch.tensor([vector is not None for vector in exact])
        best = [draft if own is None else own for own, draft in zip(exact, drafts, strict=True)]
        self.vectors = F.normalize(torch.stack(cast(list[Tensor], best)).float())

    def make_exact(self, rows: Tensor) -> bool:
        """Replace the drafts among `rows` in `vectors`, and return whether there were any."""
        rows = rows[~self.is_exact[rows]].unique()
        if len(rows):
            self.vectors[rows] = self._encoder([self._texts[row] for row in rows.tolist()])
            self.is_exact[rows] = True
        return len(rows) > 0

    def _draft(self, texts: list[str]) -> None:
        """Store a draft of each text, or its exact embedding if few others have its length."""
        tower = self._encoder.packed_tower
        tokens = tower.tokenize(texts)
        lengths = (tokens != tower.tokenizer.padding).sum(1)
        is_rare = lengths.bincount()[lengths] < _MIN_GROUP
        if rare := [texts[row] for row in is_rare.nonzero()[:, 0].tolist()]:
            self._encoder(rare)
        if is_rare.all():
            return
        with torch.autocast("cpu", enabled=False):
            drafter = DraftTower(tower, _spread(tokens[~is_rare]))
            with tqdm(desc="Drafting names", total=len(texts) - len(rare), mininterval=1) as bar:
                for length in lengths[~is_rare].unique():
                    group = (lengths == length).nonzero()[:, 0]
                    draft = partial(drafter, plan=drafter.plan(_spread(tokens[group])))
                    for rows in group.split(_CHUNK_TEXTS * _CHUNKS_PER_BATCH):
                        chunks = tokens[rows].split(_CHUNK_TEXTS)
                        vectors = torch.cat(in_threads(draft, chunks, chunk_threads()))
                        self._cache.put(text_digests([texts[i] for i in rows.tolist()]), vectors)
                        bar.update(len(rows))


def draft_if_faster(encoder: TextEncoder, texts: Sequence[str]) -> DraftedTexts | None:
    """Draft a long list of texts, if the encoder's model and runtime allow it."""
    return DraftedTexts(encoder, texts) if len(texts) >= MIN_TEXTS and encoder.is_packed else None


def _spread(tokens: Tensor) -> Tensor:
    """Return a few evenly spaced rows, since neighbours in a sorted list are alike."""
    return tokens[torch.linspace(0, len(tokens) - 1, _EXAMPLES).long()]
