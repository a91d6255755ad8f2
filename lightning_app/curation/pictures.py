"""Reading possible copies again: their thumbnails, their metadata and all their pixels."""

import io
import pickle
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps, ImageSequence
from PIL.ExifTags import IFD, Base
from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.blank import is_blank
from lightning_app.data.images.formats import RAW_SUFFIXES, check_pixels, suffix_of
from lightning_app.data.images.pixels import to_upright_srgb
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.embedding.threads import in_threads

_THUMBNAIL_SIDE = 64
_MAX_DECODING_THREADS = 8
_LOSSLESS = ["PNG", "GIF", "BMP", "TIFF"]
_FORMATS = ["JPEG", "WEBP", "AVIF", "HEIF", *_LOSSLESS]
_EXPOSURE_TAGS = (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.ExposureTime)
_ORIGIN_TAGS = {Base.DateTimeOriginal, Base.GPSInfo, Base.Make, Base.Model, Base.Artist}
_MIN_GRAPHIC_SHARE = 0.85  # of the pixels in a graphic's three commonest grey levels, out of 32


class FileInfo(NamedTuple):
    """What an image file holds besides its first frame."""

    width: int
    height: int
    file_size: int
    format: str  # Pillow's name, or "RAW", or ""
    origin: frozenset[int]  # the EXIF tags that say who took it, when and where
    exposure: tuple[str, ...]  # the EXIF values that tell two exposures of a scene apart, or ""
    has_layers: bool  # transparency, or more frames

    @classmethod
    def of(cls, sample: Sample) -> "FileInfo":
        """Read an image's header. Its size is 0 if it can no longer be read."""
        size, format, tags, has_layers = None, "", {}, False
        with suppress(Exception):  # Pillow does not open every format, and EXIF is often damaged.
            image = Image.open(io.BytesIO(sample.data), formats=_FORMATS)
            size, format = image.size, str(image.format)
            # The further frames of a JPEG are previews and gain maps.
            has_frames = format != "MPO" and getattr(image, "is_animated", False)
            has_layers = has_frames or image.has_transparency_data
            tags = {**image.getexif(), **image.getexif().get_ifd(IFD.Exif)}
        if suffix_of(sample.key) in RAW_SUFFIXES:  # Pillow sees only its preview.
            size, format, has_layers = None, "RAW", False
        exposure = tuple(str(tags.get(tag, "")) for tag in _EXPOSURE_TAGS)
        origin = frozenset(tags.keys() & _ORIGIN_TAGS)
        with suppress(UnreadableImageError):
            size = size or sample.decode().size
        width, height = size or (0, 0)
        return cls(width, height, len(sample.data), format, origin, exposure, has_layers)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def is_lossless(self) -> bool:
        return self.format in _LOSSLESS


class Pictures:
    """Reads a source's images by row. Pixels are held in temporary files, to save memory.

    Attributes:
        thumbnails: Uint8 [N, 3, S, S]. Only the rows that were read take any space.
        digests: The hash of each file that could be read, by row.
        graphics: The rows that have few colours, such as text, icons and masks.
        blanks: The rows that have no content.
    """

    def __init__(self, source: Source, keys: Sequence[str]) -> None:
        self._source, self._keys = source, keys
        self._files = TemporaryDirectory()
        self.digests: dict[int, bytes] = {}
        self.graphics: set[int] = set()
        self.blanks: set[int] = set()
        shape = (max(len(keys), 1), 3, _THUMBNAIL_SIDE, _THUMBNAIL_SIDE)  # No map can be empty.
        with TemporaryFile() as file:
            self.thumbnails = np.memmap(file, np.uint8, "w+", shape=shape)

    def read(self, rows: Collection[int]) -> None:
        """Add these rows to the attributes."""
        wanted = {self._keys[row]: row for row in rows if row not in self.digests}

        def store(sample: Sample) -> None:
            with suppress(UnreadableImageError):  # It has changed since it was embedded.
                image, row = sample.decode(4 * _THUMBNAIL_SIDE), wanted[sample.key]
                thumbnail = image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BICUBIC)
                self.thumbnails[row] = np.asarray(thumbnail).transpose(2, 0, 1)
                self.digests[row] = sample.digest()
                if _is_graphic(image):
                    self.graphics.add(row)
                if is_blank(sample, image):
                    self.blanks.add(row)

        threads = min(torch.get_num_threads(), _MAX_DECODING_THREADS)
        samples = self._source.fetch(wanted)
        samples = iter(tqdm(samples, "Reading possible copies", len(wanted), delay=5))
        while group := list(islice(samples, 4 * threads)):
            in_threads(store, group, threads)

    def prefetch(self, rows: Collection[int]) -> None:
        """Prepare rows for `sample`. Shards and Parquet files are slow to read one at a time."""
        wanted = {self._keys[row]: row for row in rows if self.path(row) is None}
        for sample in self._source.fetch(wanted):
            Path(self._files.name, str(wanted[sample.key])).write_bytes(pickle.dumps(sample))

    def sample(self, row: int) -> Sample:
        """Return a prefetched image."""
        if self.path(row) is None:
            return pickle.loads(Path(self._files.name, str(row)).read_bytes())
        return next(self._source.fetch([self._keys[row]]))

    def path(self, row: int) -> Path | None:
        """Return an image's path, if it is a file."""
        if isinstance(self._source, Listed):
            image = self._source.images[self._keys[row]]
            return image if isinstance(image, Path) else None
        return self._source.root and self._source.root / self._keys[row]


def layers(sample: Sample, at_least: int) -> Iterator[Image.Image]:
    """Yield every frame of an image, and the alpha channel of each that is not opaque, as RGB."""
    for frame in ImageSequence.Iterator(Image.open(io.BytesIO(sample.data), formats=_FORMATS)):
        check_pixels(*frame.size)
        upright = ImageOps.exif_transpose(frame)
        yield to_upright_srgb(upright, 1, at_least)
        if upright.has_transparency_data:
            alpha = upright.convert("RGBA").getchannel("A")
            if alpha.getextrema() != (255, 255):
                yield to_upright_srgb(alpha, 1, at_least)


def _is_graphic(image: Image.Image) -> bool:
    grey = np.asarray(image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.NEAREST).convert("L"))
    counts, _ = np.histogram(grey, 32)
    return bool(np.sort(counts)[-3:].sum() > _MIN_GRAPHIC_SHARE * grey.size)
