"""One image file's bytes and metadata."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image

from lightning_app.data.images.colour import hdr_space
from lightning_app.data.images.decoding import decode, is_stretched
from lightning_app.data.images.formats import UnreadableImageError, suffix_of
from lightning_app.data.images.stamp import Stamp
from lightning_app.errors import InputError


@dataclass(frozen=True)
class Sample:
    """One image file's bytes and metadata.

    Attributes:
        key: The image's unique name in its source.
        data: The encoded file. It is empty if the file could not be read.
        label: Its ground-truth class, if known.
        tags: Its ground-truth tags. None means unknown, and an empty tuple means no tags.
        caption: Its caption, if any.
        error: The reason why `data` is empty.
        label_is_index: Whether `label` is only a class's number, and so is not a tag.
        stamp: The file that holds `data`, if its source deferred reading it.
        picture: Its `picture_id`, once it has been embedded.
    """

    key: str
    data: bytes = b""
    label: str | None = None
    tags: tuple[str, ...] | None = None
    caption: str | None = None
    error: str | None = None
    label_is_index: bool = field(default=False, compare=False)
    stamp: Stamp | None = field(default=None, compare=False)
    picture: str = field(default="", compare=False)

    def digest(self) -> bytes:
        """Return the image's key in the caches, which is the SHA-256 hash of its bytes.

        The hash of an HDR or stretched image is salted, because the caches may hold results that
        an earlier release computed from other pixels.
        """
        digest = hashlib.sha256(b"tone mapping 1" if hdr_space(self.data) else b"")
        digest.update(b"stretched 1" if is_stretched(self.data) else b"")
        digest.update(self.data)
        return digest.digest()

    def decode(self, at_least: int | None = None) -> Image.Image:
        """Decode the image to upright 8-bit sRGB, with any transparency composited on white.

        Args:
            at_least: If given, a large image is decoded faster at a reduced size. Its shorter side
                is then between `at_least` and twice that.

        Raises:
            UnreadableImageError: If the file is missing, damaged, unsupported or too large.
        """
        if not self.data:
            raise UnreadableImageError(self.error or "the file is empty")
        try:
            return decode(self.data, suffix_of(self.key), at_least)
        except UnreadableImageError:
            raise
        except MemoryError:
            raise UnreadableImageError("there is not enough memory to decode it") from None
        except Exception as error:  # Decoders raise many unrelated types for damaged files.
            cause = " ".join(str(error).split()) or type(error).__name__
            raise UnreadableImageError(f"the image is damaged: {cause}") from error


def no_readable_images_error(skipped: Sequence[tuple[str, str]]) -> InputError:
    """Return the error for a run that skipped every image. `skipped` has (key, reason) pairs."""
    example = " ({}: {})".format(*min(skipped)) if skipped else ""
    return InputError(f"None of the {len(skipped)} images can be read{example}: check the files.")
