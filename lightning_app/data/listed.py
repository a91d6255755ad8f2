"""Images passed to the Python API as a list of paths, PIL images or files' bytes."""

import io
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from lightning_app.data.folder import read_file
from lightning_app.data.images import Sample
from lightning_app.data.shuffling import part_of

_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


@dataclass(frozen=True)
class Listed:
    """A `Source` over a mapping from keys to absolute paths, PIL images or files' bytes."""

    images: Mapping[str, Path | Image.Image | bytes]
    root = None

    def read(self, part: int = 0, parts: int = 1, seed: int | None = None) -> Iterator[Sample]:
        return self.fetch(part_of(list(self.images), part, parts, seed))

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for key in keys:
            if isinstance(image := self.images[key], Path):
                yield read_file(key, image)
            elif isinstance(image, bytes):
                yield Sample(key, image)
            else:
                yield _encode(key, image)

    def __len__(self) -> int:
        return len(self.images)


def _encode(key: str, image: Image.Image) -> Sample:
    """Encode a PIL image losslessly, so that it is decoded and cached like any file."""
    try:
        format = "PNG" if image.mode in _PNG_MODES else "TIFF"
        ImageOps.exif_transpose(image).save(buffer := io.BytesIO(), format, compress_level=1)
    except Exception as error:  # Pillow loads lazily, so the file may be closed or damaged.
        return Sample(key, error=str(error) or "its file was closed before it was loaded")
    return Sample(key, buffer.getvalue())
