"""A frozen image model whose embeddings are cached."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.cache import ApproximateCache, EmbeddingCache
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.weights import calibration_path
from lightning_app.files import fingerprint

# A 12-megapixel JPEG still has this many pixels at 1/8, the fastest scale to decode it at.
MIN_DECODED_SIDE = 352
_INT8_VERSION = 1  # Raising it discards the cached approximations.


@dataclass
class Inputs:
    """One encoder's input for a batch of B images: cached embeddings, and pixels for the rest.

    Rows are stacked, since every tensor sent from a worker process uses a file descriptor.
    """

    new: Tensor  # bool [B], which images the cache lacks
    digests: list[bytes]  # of the new images
    pixels: Tensor  # of the new images, resized, in uint8
    cached: Tensor  # the embeddings of the others

    def pin_memory(self) -> "Inputs":
        """Let a data loader prepare the pixels for a GPU."""
        return replace(self, pixels=self.pixels.pin_memory())


class ImageEncoder:
    """Computes a backbone's pooled embeddings, once for each image. Pass it to `embed`.

    The model, a hub name or a folder, is loaded only if some image is not in the cache. A subclass
    that computes something else overrides `load` or `forward`, and gives a `variant`, which is part
    of the cache key. Where the runtime allows it, a default model is approximated in int8 for the
    images that have no exact embedding in the cache.
    """

    int8_variant = ""  # the only variant that may be approximated

    def __init__(self, model: str, runtime: Runtime, variant: str = "") -> None:
        self.pretrained = find_model(model)
        is_calibrated = calibration_path(self.pretrained, "image").is_file()
        has_int8 = is_calibrated and variant == self.int8_variant
        self.runtime = runtime if has_int8 else replace(runtime, int8=False)
        self.cache = self._cache_for(variant)
        self.extra_caches: list[EmbeddingCache] = []  # for the outputs after the first
        # Identifies the embedding space, independently of the hardware and the precision.
        self.space = fingerprint(self.pretrained.weights_digest, variant)

    def load(self) -> nn.Module:
        """Load the model, in float32 on the CPU."""
        return load_backbone(self.pretrained)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Embed normalised pixels [B, 3, H, W]. Later outputs go to `extra_caches`, in order."""
        return (self.backbone(pixels).pooled,)

    def submit(self, inputs: Inputs, collection_size: int = 256) -> Callable[[], Tensor]:
        """Start encoding a batch's new images, and return a function that waits for them.

        It caches them, and returns the whole batch's embeddings [B, ...] in float16 on the CPU.
        """
        if not inputs.digests:
            return inputs.cached.clone  # A worker's shared tensor keeps a file open.
        _ = self.backbone  # Load it, and the preprocessing, before threads start.
        normalise = self.preprocess.normalise
        wait = replace(self.runtime, collection_size=collection_size).submit(
            lambda pixels: self.forward(normalise(pixels).to(self.runtime.dtype)), inputs.pixels
        )

        def finish() -> Tensor:
            encoded, *extras = wait()
            # Write the main cache last, so that a killed run leaves no image without its extras.
            for cache, extra in zip(self.extra_caches, extras, strict=True):
                cache.put(inputs.digests, extra)
            embeddings = encoded.new_empty(len(inputs.new), *encoded.shape[1:])
            embeddings[inputs.new] = self.cache.put(inputs.digests, encoded)
            if len(inputs.cached):
                embeddings[~inputs.new] = inputs.cached
            return embeddings

        return finish

    @cached_property
    def backbone(self) -> nn.Module:
        """The model, loaded on first use and prepared for inference."""
        if self.runtime.int8:
            from lightning_app.embedding.compiled.tower import CompiledBackbone

            return CompiledBackbone(self.pretrained, self.runtime.dtype)
        return self.runtime.prepare(self.load())

    def unload(self) -> None:
        """Free the model's memory. It is loaded again if it is needed."""
        vars(self).pop("backbone", None)

    @cached_property
    def min_side(self) -> int:
        """The minimum shorter side of a decoded photo. Models that agree on it share a decode."""
        return max(MIN_DECODED_SIDE, self.preprocess.side * 5 // 4)

    @cached_property
    def preprocess(self) -> Preprocess:
        return Preprocess(self.pretrained)

    def _cache_for(self, variant: str) -> EmbeddingCache:
        identity = fingerprint("image", self.pretrained.digest, self.runtime.dtype, variant)
        exact = EmbeddingCache(identity)
        if not self.runtime.int8:
            return exact
        return ApproximateCache(fingerprint(identity, "int8", _INT8_VERSION), exact)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the weights, which spawned workers do not need."""
        return {name: value for name, value in vars(self).items() if name != "backbone"}
