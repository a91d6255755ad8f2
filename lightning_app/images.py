"""A sample as it is stored, and its decoding to the picture that a person would see."""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from lightning_app.errors import InputError

SUFFIXES = frozenset({"avif", "bmp", "gif", "jfif", "jpeg", "jpg", "png", "tif", "tiff", "webp"})
# Photos that cannot be decoded, which are listed as skipped so that none is lost unnoticed.
OTHER_PHOTOS = frozenset(
    {"arw", "cr2", "cr3", "dng", "heic", "heif", "jxl", "nef", "orf", "raf", "rw2"}
)
# Naming the decoders keeps Pillow from handing a disguised PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")


class UnreadableImageError(Exception):
    """The message is the reason that goes into skipped.csv."""


@dataclass(frozen=True)
class Sample:
    """An image's bytes and what its source says of it. `error` says why there are no bytes."""

    key: str
    data: bytes = b""
    label: str | None = None
    tags: tuple[str, ...] | None = None
    caption: str | None = None
    error: str | None = None

    def digest(self) -> bytes:
        """What the embedding cache knows this image by."""
        return hashlib.sha256(self.data).digest()

    def decode(self, at_least: int | None = None) -> Image.Image:
        """The image in RGB, upright, with white behind any transparency.

        A JPEG decodes faster if it may come out smaller, with `at_least` pixels on each side.
        """
        if not self.data:
            raise UnreadableImageError(self.error or "the file is empty")
        try:
            image = Image.open(io.BytesIO(self.data), formats=_FORMATS)
            if at_least:
                image.draft(None, (at_least, at_least))
            return _to_rgb(ImageOps.exif_transpose(image))
        except UnidentifiedImageError:
            raise UnreadableImageError("not an image in a supported format") from None
        except Exception as error:  # Decoders report damage with a dozen unrelated types.
            raise UnreadableImageError(str(error) or type(error).__name__) from error


def none_readable(skipped: Sequence[tuple[str, str]]) -> InputError:
    example = " ({}: {})".format(*min(skipped)) if skipped else ""
    return InputError(f"None of the {len(skipped)} images can be read{example}: name others.")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")
