"""The `Sample` class, and decoding of image files to upright 8-bit sRGB."""

from lightning_app.data.images.formats import SUFFIXES, UnreadableImageError
from lightning_app.data.images.sample import Sample, none_readable

__all__ = ["SUFFIXES", "Sample", "UnreadableImageError", "none_readable"]
