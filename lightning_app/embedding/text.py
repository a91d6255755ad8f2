"""Text embeddings, each computed once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from lightning_app.embedding.backbones import load_text_tower, require_text_tower
from lightning_app.embedding.cache import EmbeddingCache
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text_tower import StreamedTextTower
from lightning_app.embedding.weights import calibration_path
from lightning_app.files import fingerprint
from lightning_app.strings import as_utf8


class TextEncoder:
    """A frozen CLIP- or SigLIP-family text encoder. It loads only if some text is not cached."""

    def __init__(self, model: str, runtime: Runtime) -> None:
        self.pretrained = find_model(model)
        require_text_tower(self.pretrained)
        self.runtime = runtime
        self.device = runtime.device
        self.identity = fingerprint("text", self.pretrained.digest, runtime.dtype)
        self.cache = EmbeddingCache(self.identity)

    def __call__(self, texts: Sequence[str], what: str = "names") -> Tensor:
        """Embed texts as unit vectors [len(texts), D], in float32 on the CPU.

        Each batch is cached as it finishes, so an interrupted call loses little. `what` is what the
        progress bar calls the texts.
        """
        texts = list(map(as_utf8, texts))
        digests = dict(zip(texts, text_digests(texts), strict=True))
        cached = zip(digests, self.cache.get(list(digests.values())), strict=True)
        embeddings = {text: vector for text, vector in cached if vector is not None}
        new = [text for text in digests if text not in embeddings]
        step = 128 if self.device.type == "cpu" else 1024
        with tqdm(
            desc=f"Encoding {what}",
            total=len(digests),
            initial=len(embeddings),
            disable=len(new) <= step // 4,
            mininterval=1,
        ) as progress:
            for start in range(0, len(new), step):
                batch = new[start : start + step]
                with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                    vectors = self._tower(batch)
                stored = self.cache.put([digests[text] for text in batch], vectors)
                embeddings.update(zip(batch, stored, strict=True))
                progress.update(len(batch))
        return F.normalize(torch.stack([embeddings[text] for text in texts]).float(), dim=-1)

    @cached_property
    def is_streamed(self) -> bool:
        """Whether to load one layer at a time: the default model does, on a CPU with `auto`."""
        has_tokenizer = (self.pretrained.folder / "tokenizer.model").is_file()
        is_default_model = calibration_path(self.pretrained, "text").is_file()
        return self.runtime.int8 and is_default_model and has_tokenizer

    @cached_property
    def _tower(self) -> Callable[[list[str]], Tensor]:
        if self.is_streamed:
            return StreamedTextTower(self.pretrained, self.runtime.dtype)
        return self.runtime.prepare(load_text_tower(self.pretrained))


def text_digests(texts: Sequence[str]) -> list[bytes]:
    """Return the texts' keys in a cache."""
    return [hashlib.sha256(text.encode()).digest() for text in texts]
