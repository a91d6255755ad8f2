"""Images that a program lists, as paths or in memory."""

import io
import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample

_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


@dataclass(frozen=True)
class Listed:
    """Absolute paths and PIL images, by key."""

    images: Mapping[str, Path | Image.Image]
    root = None

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        keys = list(self.images)
        if seed is not None:
            random.Random(seed).shuffle(keys)
        return self.fetch(keys[len(self) * part // parts : len(self) * (part + 1) // parts])

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for key in keys:
            if isinstance(image := self.images[key], Path):
                [sample] = ImageFolder(image.parent, [image.name]).read()
                yield Sample(key, sample.data, error=sample.error)
            else:
                yield _stored(key, image)

    def __len__(self) -> int:
        return len(self.images)


def _stored(key: str, image: Image.Image) -> Sample:
    """Without loss, so that it is decoded and cached as any file is."""
    try:
        kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
        ImageOps.exif_transpose(image).save(buffer := io.BytesIO(), kind, compress_level=1)
    except Exception as error:  # Pillow decodes a file only now, and it may be closed or damaged.
        return Sample(key, error=str(error) or "its file was closed before it was loaded")
    return Sample(key, buffer.getvalue())
