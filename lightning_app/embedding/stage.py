"""The embedding stage: from a source of images to batches of embeddings.

The data loader's workers look each image up in the caches, and decode it once for all the encoders
that have not cached it. The main process then encodes the new images and caches them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor

from lightning_app.data.batches import RankShare, Share
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder, Inputs
from lightning_app.embedding.threads import in_threads

_MAX_DECODING_THREADS = 8  # A photo that is not a JPEG takes its full size in memory.


@dataclass
class Batch:
    """The embeddings of a batch's B readable images. B may be 0."""

    samples: list[Sample]
    embeddings: dict[str, Tensor]  # [B, ...] on the CPU, by the encoder's name
    skipped: list[tuple[str, str]]  # the key of each unreadable image, and the reason

    def to(self, *_: object, **__: object) -> Self:
        """Do nothing, which stops Lightning from moving the whole batch to the device."""
        return self


def embed(
    source: Source | Share, encoders: Mapping[str, ImageEncoder], keep_bytes: bool = False
) -> "EmbeddedBatches":
    """Embed images with several encoders, decoding each image once and skipping cached ones.

    Args:
        source: A whole collection, or one rank's share of it.
        encoders: The encoders, under the keys to use in `Batch.embeddings`. They share a runtime.
        keep_bytes: Keep the files' bytes in the batches' samples.

    Returns:
        A lazy iterable of `Batch`. It supports `len`.
    """
    runtime = next(iter(encoders.values())).runtime
    share = source if isinstance(source, Share) else RankShare(source, runtime.batch_size)
    return EmbeddedBatches(share, _Collate(encoders, keep_bytes), runtime.device.type == "cuda")


@dataclass
class EmbeddedBatches:
    """A sized iterable that loads and embeds batches on demand."""

    share: Share
    collate: "_Collate"
    on_gpu: bool

    def __iter__(self) -> Iterator[Batch]:
        pending: list[Callable[[], Batch]] = []
        for decoded in self.share.loader(self.collate, pin_memory=self.on_gpu):
            pending.append(self._submit(decoded))
            # A GPU works on one batch while the batch before it is cached and used.
            if len(pending) > (1 if self.on_gpu else 0):
                yield pending.pop(0)()
        yield from (finish() for finish in pending)

    def __len__(self) -> int:
        return len(self.share.loader())

    def _submit(self, decoded: "_Decoded") -> Callable[[], Batch]:
        encoders = self.collate.encoders
        waits = {name: encoders[name].submit(inputs) for name, inputs in decoded.inputs.items()}
        return lambda: Batch(
            decoded.samples, {name: wait() for name, wait in waits.items()}, decoded.skipped
        )


@dataclass
class _Decoded:
    """A batch's readable samples and encoder inputs, as a worker sends them to the main process."""

    samples: list[Sample]
    inputs: dict[str, Inputs]
    skipped: list[tuple[str, str]]

    def pin_memory(self) -> Self:
        for inputs in self.inputs.values():
            inputs.pixels = inputs.pixels.pin_memory()
        return self


@dataclass
class _Collate:
    """Looks samples up in each encoder's cache, and decodes and resizes the uncached ones."""

    encoders: Mapping[str, ImageEncoder]
    keep_bytes: bool

    def __call__(self, samples: Sequence[Sample]) -> _Decoded:
        threads = torch.get_num_threads()  # 1 in a worker
        digests = in_threads(Sample.digest, samples, threads)
        cached = {name: encoder.cache.get(digests) for name, encoder in self.encoders.items()}
        sides = {
            name: encoder.min_side
            for name, encoder in self.encoders.items()
            if any(array is None for array in cached[name])
        }
        skipped, pixels = [], {}

        def decode_and_resize(row: int) -> None:
            decode = cache(samples[row].decode)
            try:
                pixels[row] = {
                    name: self.encoders[name].preprocess.resize(decode(side))
                    for name, side in sides.items()
                    if cached[name][row] is None
                }
            except UnreadableImageError as error:
                skipped.append((samples[row].key, str(error)))

        in_threads(decode_and_resize, range(len(samples)), min(threads, _MAX_DECODING_THREADS))
        readable = sorted(pixels)
        inputs = {
            name: Inputs(
                torch.tensor([found[row] is None for row in readable]),
                [digests[row] for row in readable if found[row] is None],
                _stack([pixels[row][name] for row in readable if found[row] is None]),
                _stack([array for row in readable if (array := found[row]) is not None]),
            )
            for name, found in cached.items()
        }
        kept = [samples[row] for row in readable]
        if not self.keep_bytes:
            kept = [replace(sample, data=b"") for sample in kept]
        return _Decoded(kept, inputs, sorted(skipped))


def _stack(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows) if rows else torch.empty(0)
