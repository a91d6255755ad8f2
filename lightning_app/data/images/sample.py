"""An image's bytes, with what its source says of it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from lightning_app.data.images.decoding import decode
from lightning_app.data.images.formats import UnreadableImageError, suffix_of
from lightning_app.errors import InputError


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
        """The image in sRGB, upright, with white behind any transparency.

        With `at_least`, a large image comes out sooner and smaller: its shorter side has from
        once to twice that many pixels.
        """
        if not self.data:
            raise UnreadableImageError(self.error or "the file is empty")
        try:
            return decode(self.data, suffix_of(self.key), at_least)
        except UnreadableImageError:
            raise
        except MemoryError:
            raise UnreadableImageError("there is not enough memory to decode it") from None
        except Exception as error:  # Decoders report damage with a dozen unrelated types.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise UnreadableImageError(f"the image is damaged: {cause}") from error


def none_readable(skipped: Sequence[tuple[str, str]]) -> InputError:
    example = " ({}: {})".format(*min(skipped)) if skipped else ""
    return InputError(f"None of the {len(skipped)} images can be read{example}: name others.")
