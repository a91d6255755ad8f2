"""The embedding stage: from a source of images to batches of embeddings.

The data loader's workers look each image up in the caches, and decode it once for all the encoders
that have not cached it. The main process then encodes the new images and caches them. A file
that has not changed since it was cached is not even read.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, dropwhile
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from lightning_app.data.batches import RankShare, Share
from lightning_app.data.digests import DigestMemo, Hashes, hashes_of
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.folder import read_deferred
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.formats import format_of
from lightning_app.data.sources import Source
from lightning_app.data.thumbnails import small_jpeg, thumbnail_table
from lightning_app.embedding.image import MIN_DECODED_SIDE, ImageEncoder, Inputs
from lightning_app.embedding.threads import in_threads

_MAX_DECODING_THREADS = 8  # A photo that is not a JPEG takes its full size in memory.
_EMBEDDINGS_PER_BATCH = 2048  # of the user's own; 60 MB of scores for the default tree
_MAX_GROUP_BYTES = 64 << 20  # of files that a worker holds at once, whatever the batch size
_LARGE_FILE_BYTES = 200_000

Sides = tuple[int, int]  # the least shorter side of a decoded photo, and of a HEIC file's thumbnail
_USUAL_SIDES = MIN_DECODED_SIDE, 224


@dataclass
class Batch:
    """The embeddings of a batch's B readable images. B may be 0."""

    samples: list[Sample]
    embeddings: dict[str, Tensor]  # [B, ...] on the CPU, by the encoder's name
    skipped: list[tuple[str, str]]  # the key of each unreadable image, and the reason
    digests: Sequence[bytes] = ()  # of the B files, if the images were read from files
    new: int = 0  # the number of images that were not cached

    @property
    def size(self) -> int:
        """The number of images, readable or not."""
        return len(self.samples) + len(self.skipped)

    def to(self, *_: object, **__: object) -> Self:
        """Do nothing, which stops Lightning from moving the whole batch to the device."""
        return self


Loaded = tuple[Batch, dict[str, Inputs]]  # A worker leaves these inputs to the main process.


def embed(
    source: Source | Share,
    encoders: Mapping[str, ImageEncoder],
    keep_bytes: bool = False,
    keep_thumbnails: bool = False,
) -> "EmbeddedBatches":
    """Embed images with several encoders, decoding each image once and skipping cached ones.

    The result is lazy. The encoders share a runtime, and their keys are those of
    `Batch.embeddings`. With `keep_bytes`, the batches' samples keep their files' bytes. With
    `keep_thumbnails`, a report will not have to decode the large photos again.
    """
    given = source.source if isinstance(source, Share) else source
    if isinstance(given, EmbeddingRows):
        share = source if isinstance(source, Share) else RankShare(given, _EMBEDDINGS_PER_BATCH)
        return EmbeddedBatches(replace(share, workers=0), partial(_given, given, encoders), {})
    runtime = next(iter(encoders.values())).runtime
    share = source if isinstance(source, Share) else RankShare(source, runtime.batch_size)
    if not keep_bytes:
        share = replace(share, source=share.source.deferred())
    collate = _Collate(encoders, keep_bytes, keep_thumbnails)
    return EmbeddedBatches(share, collate, encoders, on_gpu=runtime.device.type == "cuda")


def from_cache(pictures: Collection[str], encoders: Mapping[str, ImageEncoder]) -> Batch:
    """Return those pictures of earlier runs that are still cached. Their IDs serve as keys."""
    digests = DigestMemo().digests_of(pictures)
    images = [_Image(Sample(it, picture=it), digest, it) for it, digest in digests.items()]
    _Collate(encoders).look_up(images)
    images = [image for image in images if len(image.cached) == len(encoders)]
    embeddings = {name: _stack([image.cached[name] for image in images]) for name in encoders}
    return Batch([image.sample for image in images], embeddings, [])


@dataclass
class EmbeddedBatches:
    """A sized iterable that loads and embeds batches on demand."""

    share: Share
    collate: Callable[[Iterator[Sample]], Loaded]
    encoders: Mapping[str, ImageEncoder]
    on_gpu: bool = False

    def __iter__(self) -> Iterator[Batch]:
        pending: list[Callable[[], Batch]] = []
        for loaded in self.share.loader(self.collate, pin_memory=self.on_gpu):
            pending.append(self._submit(*loaded))
            # A GPU works on one batch while the batch before it is cached and used.
            if len(pending) > (1 if self.on_gpu else 0):
                yield pending.pop(0)()
        yield from (finish() for finish in pending)

    def __len__(self) -> int:
        return len(self.share.loader())

    def with_progress(self, description: str, **options: Any) -> Iterator[Batch]:
        """Iterate with a progress bar that counts the source's images. `options` are tqdm's."""
        options = {"total": len(self.share.source), "unit": " images", "delay": 1, **options}
        with tqdm(desc=description, **options) as bar:
            for batch in self:
                bar.update(batch.size)
                yield batch

    def _submit(self, batch: Batch, inputs: Mapping[str, Inputs]) -> Callable[[], Batch]:
        """Start encoding a batch, and return a function that waits for its embeddings."""
        size = len(self.share.source)
        waits = {name: it.submit(inputs[name], size) for name, it in self.encoders.items()}

        def finish() -> Batch:
            batch.embeddings |= {name: wait() for name, wait in waits.items()}
            return batch

        return finish


def _given(given: EmbeddingRows, names: Iterable[str], samples: Iterable[Sample]) -> Loaded:
    """Return a batch of a source that has its own embeddings, under the encoders' `names`."""
    samples = list(samples)
    rows = [given.rows[sample.key] for sample in samples]
    whole = torch.from_numpy(given.embeddings[rows])
    found = dict.fromkeys(["embeddings", *names], whole.half())
    found["views"] = whole[:, None].expand(-1, 2, -1)  # The whole image is its only region.
    if given.features is not None:
        found["features"] = torch.from_numpy(given.features[rows]).half()
    return Batch(samples, found, []), {}


@dataclass
class _Image:
    """A sample and, by the encoder's name, either its cached embedding or its resized pixels."""

    sample: Sample
    digest: bytes
    picture: str
    cached: dict[str, Tensor] = field(default_factory=dict)
    pixels: dict[str, Tensor] = field(default_factory=dict)
    decoded: dict[Sides, Image.Image] = field(default_factory=dict)
    error: str | None = None  # why it cannot be read

    def decode(self, sides: Sides) -> Image.Image | None:
        """Decode the image once for each `sides`. If that fails, set `error` and return None."""
        if sides not in self.decoded and self.error is None:
            try:
                self.decoded[sides] = self.sample.decode(*sides)
            except UnreadableImageError as error:
                self.error = str(error)
        return self.decoded.get(sides)


@dataclass
class _Collate:
    """Looks samples up in each encoder's cache, and decodes and resizes the uncached ones."""

    encoders: Mapping[str, ImageEncoder]
    keep_bytes: bool = False
    keep_thumbnails: bool = False
    memo: DigestMemo = field(default_factory=DigestMemo)

    def __call__(self, samples: Iterable[Sample]) -> Loaded:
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
        identified = [replace(image.sample, picture=image.picture) for image in readable]
        digests, new = [it.digest for it in readable], sum(bool(it.pixels) for it in readable)
        return Batch(identified, {}, skipped, digests, new), inputs

    def _prepare(self, samples: list[Sample]) -> list[_Image]:
        """Find each sample's cached embeddings, and read its file only if one is missing."""
        hashes = self.memo.get({sample.key: sample.stamp for sample in samples})
        known = [_Image(it, *hashes[it.key]) for it in samples if it.key in hashes]
        self.look_up(known)
        ready = {image.sample.key: image for image in known if self._is_cached(image)}
        others = (read_deferred(sample) for sample in samples if sample.key not in ready)
        loaded = chain.from_iterable(map(self._load, _groups_by_bytes(others)))
        return [ready.get(sample.key) or next(loaded) for sample in samples]

    def _load(self, samples: list[Sample]) -> list[_Image]:
        """Hash samples that hold their bytes, and find their cached embeddings or their pixels."""
        hashes = in_threads(hashes_of, samples, torch.get_num_threads())  # 1 in a worker
        images = [_Image(sample, *own) for sample, own in zip(samples, hashes, strict=True)]
        self.look_up(images)
        to_store = (it for it in images if it.sample.stamp or not self._is_cached(it))
        self.memo.put([(it.sample.stamp, Hashes(it.digest, it.picture)) for it in to_store])
        self._decode([image for image in images if not self._is_cached(image)])
        if not self.keep_bytes:
            for image in images:
                image.sample = replace(image.sample, data=b"")
        return images

    def look_up(self, images: list[_Image]) -> None:
        """Fill each image's `cached` from the encoders' caches."""
        digests = [image.digest for image in images]
        for name, encoder in self.encoders.items() if images else ():
            for image, embedding in zip(images, encoder.cache.get(digests), strict=True):
                if embedding is not None:
                    image.cached[name] = embedding

    def _is_cached(self, image: _Image) -> bool:
        return len(image.cached) == len(self.encoders)

    def _decode(self, images: list[_Image]) -> None:
        """Decode each image, and resize it for the encoders that have not cached it."""
        # Preprocessing takes seconds to load, which unreadable files must not add to every rerun.
        images = list(dropwhile(lambda image: image.decode(_USUAL_SIDES) is None, images))
        names = {name for image in images for name in self.encoders.keys() - image.cached.keys()}
        encoders = {name: self.encoders[name] for name in names}
        sides = {name: (it.min_side, it.preprocess.side) for name, it in encoders.items()}
        thumbnails = []

        def decode_and_resize(image: _Image) -> None:
            for name in sides.keys() - image.cached.keys():
                if (decoded := image.decode(sides[name])) is not None:
                    image.pixels[name] = encoders[name].preprocess.resize(decoded)
            file = image.sample.data
            is_slow = len(file) >= _LARGE_FILE_BYTES or format_of(file) == "heic"
            if self.keep_thumbnails and image.decoded and is_slow:
                thumbnails.append((image.digest, small_jpeg(image.decoded[min(image.decoded)])))
            image.decoded.clear()

        threads = min(torch.get_num_threads(), _MAX_DECODING_THREADS) if images else 1
        in_threads(decode_and_resize, images, threads)
        thumbnail_table().put(thumbnails)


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
