"""The `Sample` class, and decoding of image files to upright 8-bit sRGB."""

from lightning_app.data.images.formats import SUFFIXES, UnreadableImageError
from lightning_app.data.images.sample import Sample, no_readable_images_error

__all__ = ["SUFFIXES", "Sample", "UnreadableImageError", "no_readable_images_error"]
