"""Image embeddings, each computed once.

The work is split in two. `Collate` runs in the data loader's workers: it looks each image up in
the cache, and decodes it once for all the encoders that lack it. `ImageEncoder.embed` runs on the
device, and loads the model only if some image is new.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lightning_app.encoders.backbones import load_backbone
from lightning_app.encoders.cache import EmbeddingCache
from lightning_app.encoders.fused import ready
from lightning_app.encoders.hub import find_model, fingerprint
from lightning_app.encoders.precision import Precision, choose_dtype
from lightning_app.encoders.preprocess import Preprocess
from lightning_app.encoders.running import chunk_size, fetch, forward_all, in_threads
from lightning_app.images import Sample, UnreadableImageError

_LEAST_SIDE = 352  # A 12-megapixel JPEG reaches it at the cheapest scale, an eighth.
_MOST_DECODED = 8  # at once, since a photo that is no JPEG takes its full size in memory


@dataclass
class Inputs:
    """One encoder's share of a batch: for each image, its embedding or else its pixels.

    Rows are stacked, since every tensor that leaves a worker costs a file descriptor.
    """

    new: Tensor  # [B], which images the cache lacks
    digests: list[bytes]  # of the new images
    pixels: Tensor  # of the new images, resized, in uint8
    cached: Tensor  # the embeddings of the others


@dataclass
class Batch:
    samples: list[Sample]  # the readable ones, without their bytes; there may be none
    inputs: dict[str, Inputs]
    skipped: list[tuple[str, str]]  # key, reason

    def to(self, *_: object, **__: object) -> "Batch":
        """Lightning would move everything to the device, where only the new pixels are needed."""
        return self

    def pin_memory(self) -> "Batch":
        for inputs in self.inputs.values():
            inputs.pixels = inputs.pixels.pin_memory()
        return self


class ImageEncoder:
    """A frozen backbone's pooled features, behind the cache.

    A subclass that computes something else overrides `load` or `forward`, and passes a `variant`
    that tells its embeddings apart in the cache.
    """

    def __init__(
        self, model: str, device: torch.device, precision: Precision = "auto", variant: str = ""
    ) -> None:
        self.pretrained = find_model(model)
        self.device = device
        self.dtype = choose_dtype(precision, device)
        identity = fingerprint("image", self.pretrained.digest, self.dtype, variant)
        self.cache = EmbeddingCache(identity)
        self.space = fingerprint(self.pretrained.weights_digest, variant)  # on any hardware
        self.encoded = 0  # images that were not in the cache

    def load(self) -> nn.Module:
        return load_backbone(self.pretrained)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels).pooled

    def embed(self, inputs: Inputs) -> Tensor:
        """[B, ...] in float16 on the CPU, for a batch of at least one image."""
        return self.start(inputs)()

    def start(self, inputs: Inputs) -> Callable[[], Tensor]:
        """Sets the device to work, and returns the rest of `embed`, which waits for it."""
        if not inputs.digests:
            return inputs.cached.clone  # A worker's tensor holds a file open while it lives.
        encoded = fetch(self._encode(inputs.pixels).half())

        def finish() -> Tensor:
            fresh = self.cache.put(inputs.digests, encoded())
            self.encoded += len(fresh)
            embeddings = fresh.new_empty(len(inputs.new), *fresh.shape[1:])
            embeddings[inputs.new] = fresh
            if len(inputs.cached):
                embeddings[~inputs.new] = inputs.cached
            return embeddings

        return finish

    def _encode(self, pixels: Tensor) -> Tensor:
        # Kernels, and so roundings, vary with the batch's shape. One shape for every call makes
        # an embedding independent of the batch size and of the other images.
        size = chunk_size(self.device)
        normalise, _ = self.preprocess.normalise, self.backbone  # They load before any thread.

        def forward(chunk: Tensor) -> Tensor:
            if len(chunk) < size:
                chunk = torch.cat([chunk, chunk.new_zeros(size - len(chunk), *chunk.shape[1:])])
            return self.forward(normalise(chunk).to(self.dtype))

        chunks = pixels.to(self.device, non_blocking=True).split(size)
        return forward_all(forward, chunks, self.device)[: len(pixels)]

    @cached_property
    def backbone(self) -> nn.Module:
        return ready(self.load(), self.device, self.dtype)

    @cached_property
    def least_side(self) -> int:
        """A large photo is decoded to no less. Models of the usual size share one decoding."""
        return max(_LEAST_SIDE, self.preprocess.side * 5 // 4)

    @cached_property
    def preprocess(self) -> Preprocess:
        return Preprocess(self.pretrained)

    def __getstate__(self) -> dict[str, Any]:
        """Spawned workers need everything but the weights."""
        return {name: value for name, value in vars(self).items() if name != "backbone"}


@dataclass
class Collate:
    """Turns samples into a `Batch` for the named encoders."""

    encoders: Mapping[str, ImageEncoder]

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        cores = torch.get_num_threads()  # 1 in a worker
        digests = in_threads(Sample.digest, samples, cores)
        cached = {name: encoder.cache.get(digests) for name, encoder in self.encoders.items()}
        sides = {
            name: encoder.least_side
            for name, encoder in self.encoders.items()
            if any(array is None for array in cached[name])
        }
        skipped, pixels = [], {}

        def prepare(row: int) -> None:
            decode = cache(samples[row].decode)
            try:
                pixels[row] = {
                    name: self.encoders[name].preprocess.resize(decode(side))
                    for name, side in sides.items()
                    if cached[name][row] is None
                }
            except UnreadableImageError as error:
                skipped.append((samples[row].key, str(error)))

        in_threads(prepare, range(len(samples)), min(cores, _MOST_DECODED))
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
        return Batch([replace(samples[row], data=b"") for row in readable], inputs, sorted(skipped))


def _stack(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows) if rows else torch.empty(0)
