"""Image embeddings, each computed once.

The work is split in two. `Collate` runs in the data loader's workers: it looks each image up in
the cache, and decodes it once for all the encoders that lack it. `ImageEncoder.embed` runs on the
device, and loads the model only if some image is new.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from lightning_app.encoders.backbones import Preprocess, load_backbone, load_preprocess
from lightning_app.encoders.cache import EmbeddingCache
from lightning_app.encoders.hub import find_model, fingerprint
from lightning_app.encoders.precision import Precision, choose_dtype
from lightning_app.images import Sample, UnreadableImageError


@dataclass
class Inputs:
    """One encoder's share of a batch: for each image, its embedding or else its pixels.

    Rows are stacked, since every tensor that leaves a worker costs a file descriptor.
    """

    new: Tensor  # [B], which images the cache lacks
    digests: list[bytes]  # of the new images
    pixels: Tensor  # of the new images
    cached: Tensor  # the embeddings of the others


@dataclass
class Batch:
    samples: list[Sample]  # the readable ones, without their bytes; there may be none
    inputs: dict[str, Inputs]
    skipped: list[tuple[str, str]]  # key, reason

    def to(self, *_: object, **__: object) -> "Batch":
        """Lightning would move everything to the device, where only the new pixels are needed."""
        return self


class ImageEncoder:
    """A frozen backbone's pooled features, behind the cache.

    A subclass that computes something else overrides `prepare`, `load` or `forward`, and passes a
    `variant` that tells its embeddings apart in the cache.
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

    def prepare(self, image: Image.Image) -> Tensor:
        return self._preprocess(image)

    def load(self) -> nn.Module:
        return load_backbone(self.pretrained)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.backbone(pixels).pooled

    def embed(self, inputs: Inputs) -> Tensor:
        """[B, ...] in float16 on the CPU, for a batch of at least one image."""
        if not inputs.digests:
            return inputs.cached.clone()  # A worker's tensor holds a file open while it lives.
        fresh = self.cache.put(inputs.digests, self._encode(inputs.pixels))
        self.encoded += len(fresh)
        embeddings = fresh.new_empty(len(inputs.new), *fresh.shape[1:])
        embeddings[inputs.new] = fresh
        if len(inputs.cached):
            embeddings[~inputs.new] = inputs.cached
        return embeddings

    def _encode(self, pixels: Tensor) -> Tensor:
        # Kernels, and so roundings, vary with the batch's shape. One shape for every call makes
        # an embedding independent of the batch size and of the other images.
        size = 4 if self.device.type == "cpu" else 64
        embeddings = []
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            for chunk in pixels.to(self.device, self.dtype).split(size):
                padding = chunk.new_zeros(size - len(chunk), *chunk.shape[1:])
                embeddings.append(self.forward(torch.cat([chunk, padding]))[: len(chunk)])
        return torch.cat(embeddings)

    @cached_property
    def backbone(self) -> nn.Module:
        return self.load().to(self.device, self.dtype).eval()

    @cached_property
    def _preprocess(self) -> Preprocess:
        return load_preprocess(self.pretrained)

    def __getstate__(self) -> dict[str, Any]:
        """Spawned workers need everything but the weights."""
        return {name: value for name, value in vars(self).items() if name != "backbone"}


@dataclass
class Collate:
    """Turns samples into a `Batch` for the named encoders."""

    encoders: Mapping[str, ImageEncoder]

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        digests = [sample.digest() for sample in samples]
        cached = {name: encoder.cache.get(digests) for name, encoder in self.encoders.items()}
        pixels: dict[str, list[Tensor]] = {name: [] for name in self.encoders}
        readable, skipped = [], []
        for row, sample in enumerate(samples):
            if lacking := [name for name in self.encoders if cached[name][row] is None]:
                try:
                    image = sample.decode()
                except UnreadableImageError as error:
                    skipped.append((sample.key, str(error)))
                    continue
                for name in lacking:
                    pixels[name].append(self.encoders[name].prepare(image))
            readable.append(row)
        inputs = {
            name: Inputs(
                torch.tensor([found[row] is None for row in readable]),
                [digests[row] for row in readable if found[row] is None],
                _stack(pixels[name]),
                _stack([array for row in readable if (array := found[row]) is not None]),
            )
            for name, found in cached.items()
        }
        return Batch([replace(samples[row], data=b"") for row in readable], inputs, skipped)


def _stack(rows: list[Tensor]) -> Tensor:
    return torch.stack(rows) if rows else torch.empty(0)
