"""One image file's bytes and metadata, and the stamp that shows whether the file has changed."""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from lightning_app.data.images.colour import hdr_space
from lightning_app.data.images.decoding import decode, is_stretched
from lightning_app.data.images.formats import UnreadableImageError, suffix_of
from lightning_app.errors import InputError

# File times are as coarse as 2 s, so a second change soon after the first may not alter them.
_SETTLING_NS = 3_000_000_000


class Stamp(NamedTuple):
    """A file's absolute path, and the metadata that any later change to it will alter."""

    path: str
    size: int
    inode: int
    modified_ns: int
    changed_ns: int  # Unlike the modification time, programs cannot set it back.


def stamp_of(path: str) -> Stamp | None:
    """Return a regular file's stamp. Return None for anything else, or if it changed just now."""
    try:
        info = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    now = time.time_ns()
    # The modification time may be far in the future, if a camera's clock was wrong.
    is_settled = min(now - info.st_ctime_ns, abs(now - info.st_mtime_ns)) >= _SETTLING_NS
    if not is_settled or not stat.S_ISREG(info.st_mode):
        return None
    return Stamp(path, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns)


@dataclass(frozen=True)
class Sample:
    """One image file's bytes and metadata."""

    key: str  # unique in its source
    data: bytes = b""  # the encoded file, or empty if it could not be read
    label: str | None = None  # the true class, if known
    tags: tuple[str, ...] | None = None  # the true tags: None if unknown, and () if it has none
    caption: str | None = None
    error: str | None = None  # why `data` is empty
    label_is_index: bool = field(default=False, compare=False)  # A class's number is not a tag.
    stamp: Stamp | None = field(default=None, compare=False)  # its file, if reading was deferred
    picture: str = field(default="", compare=False)  # its `picture_id`, once it has been embedded

    def digest(self) -> bytes:
        """Return the image's key in the caches, which is the SHA-256 hash of its bytes.

        The hash of an HDR or stretched image is salted, because the caches may hold results that
        an earlier release computed from other pixels.
        """
        digest = hashlib.sha256(b"tone mapping 1" if hdr_space(self.data) else b"")
        digest.update(b"stretched 1" if is_stretched(self.data) else b"")
        digest.update(self.data)
        return digest.digest()

    def require_data(self) -> None:
        """Raise `UnreadableImageError` if the file could not be read."""
        if not self.data:
            raise UnreadableImageError(self.error or "the file is empty")

    def decode(self, at_least: int | None = None, min_thumbnail: int | None = None) -> Image.Image:
        """Decode the image to upright 8-bit sRGB on white, or raise `UnreadableImageError`.

        With `at_least`, a large image is decoded faster, to a shorter side of up to twice that.
        A HEIC file's thumbnail is used if it is that large, or has a side of `min_thumbnail`.
        """
        self.require_data()
        try:
            return decode(self.data, suffix_of(self.key), at_least, min_thumbnail)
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
