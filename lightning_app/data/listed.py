"""Images passed to the Python API as a list of paths, PIL images or files' bytes."""

import io
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from PIL import Image, ImageOps

from lightning_app.data.base import Source
from lightning_app.data.folder import read_file
from lightning_app.data.images import Sample

_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16"}


class Listed(Source):
    """Absolute paths, PIL images or files' bytes, by key."""

    def __init__(self, images: Mapping[str, Path | Image.Image | bytes]) -> None:
        self.root, self.keys, self.images = None, list(images), images

    def fetch(self, keys: Collection[str]) -> Iterator[Sample]:
        for key in keys:
            if isinstance(image := self.images[key], Path):
                yield read_file(key, image)
            elif isinstance(image, bytes):
                yield Sample(key, image)
            else:
                yield _encode(key, image)


def _encode(key: str, image: Image.Image) -> Sample:
    """Encode a PIL image losslessly, so that it is decoded and cached like any file."""
    try:
        format = "PNG" if image.mode in _PNG_MODES else "TIFF"
        ImageOps.exif_transpose(image).save(buffer := io.BytesIO(), format, compress_level=1)
    except Exception as error:  # Pillow loads lazily, so the file may be closed or damaged.
        return Sample(key, error=str(error) or "its file was closed before it was loaded")
    return Sample(key, buffer.getvalue())
