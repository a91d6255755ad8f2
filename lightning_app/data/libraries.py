"""Photo libraries: bundles in which an application keeps originals among its own previews."""

import re
from pathlib import PurePath

# Apple Photos, iPhoto, Aperture, Capture One and Lightroom
_LIBRARY = re.compile(
    r".+\.(photoslibrary|(migrated)?(photo|ap)library|cocatalog|lrlibrary)|iPhoto Library",
    re.IGNORECASE | re.DOTALL,
)
_ORIGINALS = {"originals", "masters"}


def is_in_library(path: PurePath) -> bool:
    """Return whether an absolute path is a photo library, or is inside one."""
    return any(map(_LIBRARY.fullmatch, path.parts))


def is_library_data(path: PurePath) -> bool:
    """Return whether an absolute path is in a photo library, but not among its originals."""
    for index, name in enumerate(path.parts):
        if _LIBRARY.fullmatch(name):
            # Lightroom has one more level: a folder for each account.
            inside = path.parts[index + (2 if name.lower().endswith(".lrlibrary") else 1) :]
            return bool(inside) and inside[0].lower() not in _ORIGINALS
    return False
