"""A sample as it is stored, and its decoding to the picture that a person would see."""

from lightning_app.data.images.formats import OTHER_PHOTOS, SUFFIXES, UnreadableImageError
from lightning_app.data.images.sample import Sample, none_readable

__all__ = ["OTHER_PHOTOS", "SUFFIXES", "Sample", "UnreadableImageError", "none_readable"]
