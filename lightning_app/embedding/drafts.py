"""A long list of texts that is only drafted at first, so that few need to be encoded exactly."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.embedding.cache import EmbeddingCache
from lightning_app.embedding.text import TextEncoder, text_digests
from lightning_app.files import fingerprint
from lightning_app.hardware import IS_X86
from lightning_app.strings import as_utf8

FORMAT_VERSION = 2  # Raise it when drafts are computed in another way.
MIN_TEXTS = 2000  # In a shorter list, most texts would be encoded exactly afterwards anyway.
_BATCH_TEXTS = 1024


class DraftedTexts:
    """The embeddings of V texts: exact where the cache has them, and otherwise drafts.

    `vectors` [V, D] have unit length, in float32 on the CPU, and `is_exact` is bool [V]. Drafts
    have a cache of their own. The encoder must be one that `is_streamed`.
    """

    def __init__(self, encoder: TextEncoder, texts: Sequence[str]) -> None:
        texts = list(map(as_utf8, texts))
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
        """Store a draft of each text."""
        from lightning_app.embedding.compiled.drafting import Drafter

        with torch.autocast("cpu", enabled=False):
            drafter = Drafter(self._encoder.pretrained, self._encoder.runtime.dtype)
        by_length = defaultdict(list)
        for text in texts:
            by_length[len(drafter.exact.tokenize(text))].append(text)
        with tqdm(desc="Drafting names", total=len(texts), mininterval=1) as progress:
            for length, group in by_length.items():
                batches = math.ceil(len(group) / _BATCH_TEXTS)
                for batch in (group[start::batches] for start in range(batches)):
                    self._cache.put(text_digests(batch), drafter(batch, length))
                    progress.update(len(batch))


def draft_if_faster(encoder: TextEncoder, texts: Sequence[str]) -> DraftedTexts | None:
    """Draft a long list of texts, if the encoder's model and runtime allow it."""
    # OpenVINO's ARM build gives wrong results for the drafts' graph.
    is_faster = len(texts) >= MIN_TEXTS and encoder.is_streamed and IS_X86
    return DraftedTexts(encoder, texts) if is_faster else None
