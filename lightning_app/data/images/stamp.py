"""Telling that a file has not changed, without reading it."""

import os
import stat
import time
from typing import NamedTuple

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
