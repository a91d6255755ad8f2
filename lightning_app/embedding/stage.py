"""The embedding stage: from a source of images to batches of embeddings.

The data loader's workers look each image up in the caches, and decode it once for all the encoders
that have not cached it. The main process then encodes the new images and caches them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Self

import torch
from torch import Tensor

from lightning_app.data.batches import RankShare, Share
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder, Inputs
from lightning_app.embedding.threads import in_threads

_MAX_DECODING_THREADS = 8  # A photo that is not a JPEG takes its full size in memory.
_MAX_GROUP_BYTES = 64 << 20  # of files that a worker holds at once, whatever the batch size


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
class _Image:
    """A sample and, by the encoder's name, either its cached embedding or its resized pixels."""

    sample: Sample
    digest: bytes
    cached: dict[str, Tensor] = field(default_factory=dict)
    pixels: dict[str, Tensor] = field(default_factory=dict)
    error: str | None = None  # why it cannot be read


@dataclass
class _Collate:
    """Looks samples up in each encoder's cache, and decodes and resizes the uncached ones."""

    encoders: Mapping[str, ImageEncoder]
    keep_bytes: bool

    def __call__(self, samples: Iterable[Sample]) -> _Decoded:
        images = list(chain.from_iterable(map(self._prepare, _groups_by_bytes(samples))))
        readable = [image for image in images if image.error is None]
        inputs = {
            name: Inputs(
                torch.tensor([name in image.pixels for image in readable]),
                [image.digest for image in readable if name in image.pixels],
                _stack([image.pixels[name] for image in readable if name in image.pixels]),
                _stack([image.cached[name] for image in readable if name in image.cached]),
            )
            for name in self.encoders
        }
        skipped = sorted((image.sample.key, image.error) for image in images if image.error)
        return _Decoded([image.sample for image in readable], inputs, skipped)

    def _prepare(self, samples: list[Sample]) -> list[_Image]:
        """Find each sample's cached embeddings, and its pixels for the other encoders."""
        threads = torch.get_num_threads()  # 1 in a worker
        digests = in_threads(Sample.digest, samples, threads)
        images = list(map(_Image, samples, digests))
        sides = {}
        for name, encoder in self.encoders.items():
            for image, embedding in zip(images, encoder.cache.get(digests), strict=True):
                if embedding is None:
                    sides[name] = encoder.min_side
                else:
                    image.cached[name] = embedding

        def decode_and_resize(image: _Image) -> None:
            decode = cache(image.sample.decode)
            try:
                for name in sides.keys() - image.cached.keys():
                    image.pixels[name] = self.encoders[name].preprocess.resize(decode(sides[name]))
            except UnreadableImageError as error:
                image.error = str(error)
            if not self.keep_bytes:
                image.sample = replace(image.sample, data=b"")

        in_threads(decode_and_resize, images, min(threads, _MAX_DECODING_THREADS) if sides else 1)
        return images


def _groups_by_bytes(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Yield lists of consecutive samples, each ending once it reaches `_MAX_GROUP_BYTES`."""
    group, size = [], 0
    for sample in samples:
        group.append(sample)
        size += len(sample.data)
        if size >= _MAX_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stack(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows) if rows else torch.empty(0)
