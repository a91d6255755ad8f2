"""The sizes of copies, by which `audit` and `export` choose the one to keep."""

import io
from collections.abc import Collection
from typing import NamedTuple

from PIL import Image
from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.sources import Source


class Size(NamedTuple):
    """An image's size, which is 0 if it can no longer be read."""

    width: int = 0
    height: int = 0
    file_size: int = 0


def measure(source: Source, keys: Collection[str]) -> dict[str, Size]:
    """Read some of a source's images, and return their sizes by key."""
    samples = tqdm(source.fetch(keys), "Measuring copies", len(keys), delay=2)
    sizes = {sample.key: Size(*_dimensions(sample), len(sample.data)) for sample in samples}
    return dict.fromkeys(keys, Size()) | sizes


def preference(key: str, size: Size) -> tuple[int, int, int, str]:
    """Return a sort key that puts the copy with the most pixels first.

    Ties go to the larger file, and then to the shorter key, which prefers `a.jpg` to `a copy.jpg`.
    """
    return -size.width * size.height, -size.file_size, len(key), key


def _dimensions(sample: Sample) -> tuple[int, int]:
    """Return an image's width and height, from its header if the format is a common one."""
    try:
        return Image.open(io.BytesIO(sample.data), formats=["JPEG", "PNG", "WEBP"]).size
    except (OSError, ValueError):
        try:
            return sample.decode().size
        except UnreadableImageError:
            return 0, 0
