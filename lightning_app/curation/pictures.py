"""Reading possible copies again, and keeping their thumbnails."""

import pickle
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.contents import is_blank
from lightning_app.data.listed import Listed
from lightning_app.data.sources import Source
from lightning_app.embedding.threads import in_threads

_THUMBNAIL_SIDE = 64
_MAX_DECODING_THREADS = 8
_MIN_CONTRAST = 48  # in a thumbnail's green, which shows at little cost that it is not blank
_MIN_GRAPHIC_SHARE = 0.85  # of the pixels in a graphic's three commonest grey levels, out of 32


class Pictures:
    """Reads a source's images by row. Pixels are held in temporary files, to save memory.

    `thumbnails` is uint8 [N, 3, S, S]. Only the rows that were read take any space.
    """

    def __init__(self, source: Source, keys: Sequence[str]) -> None:
        self._source, self._keys = source, keys
        self._files = TemporaryDirectory()
        self.digests: dict[int, bytes] = {}  # the hash of each file that could be read
        self.graphics: set[int] = set()  # with few colours, such as text, icons and masks
        self.blanks: set[int] = set()  # with no content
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
                if np.ptp(self.thumbnails[row, 1]) < _MIN_CONTRAST and is_blank(sample, image):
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


def _is_graphic(image: Image.Image) -> bool:
    grey = np.asarray(image.resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.NEAREST).convert("L"))
    counts, _ = np.histogram(grey, 32)
    return bool(np.sort(counts)[-3:].sum() > _MIN_GRAPHIC_SHARE * grey.size)
