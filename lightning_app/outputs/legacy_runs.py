"""Opening a run of version 0.1.0, which stored neither its pictures nor a record of decisions.

Its report has both in another form: the thumbnails, and the corrections that were applied.
"""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lightning_app.data.digests import pictures_in
from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.results.decisions import Decision

_MAX_THUMBNAIL_ERROR = 8  # the mean difference of 16 × 16 pixels, of 255, for the same photo


def working_folder(folder: Path, config: Mapping[str, Any]) -> Path:
    """Return the folder that the run was started in, if its relative `out` tells."""
    parts, out = folder.resolve().parts, Path(config.get("out") or "/").parts
    depth = len(parts) - len(out)
    return Path(*parts[:depth]) if parts[depth:] == out else Path()


def verified_pictures(source: Source, page: Mapping[str, Any] | None) -> dict[str, str]:
    """Return a source's pictures by key. An image that is unlike the run's thumbnail has ""."""
    pictures = pictures_in(source)
    if not page:
        return pictures
    pairs = zip(page["withThumbnail"], page["thumbnails"], strict=True)
    thumbnails = {page["keys"][image]: uri for image, uri in pairs if uri}
    checked = [key for key in thumbnails if key in pictures]
    changed = [it.key for it in source.fetch(checked) if not _is_shown_by(it, thumbnails[it.key])]
    is_other_collection = len(changed) > len(checked) / 2
    return pictures | dict.fromkeys(pictures if is_other_collection else changed, "")


def applied_corrections(page: Mapping[str, Any], time: int) -> list[Decision]:
    """Return the corrections in a report's data, as decisions that have no pictures yet."""
    if page["version"] > 1:
        return []
    keys = page["keys"]
    if "applied" in page:  # They are in order, so each is a little later than the one before.
        numbered = enumerate(page["applied"], time)
        return [
            Decision(at, verdict, tuple(path), "", keys[i]) for at, (i, path, verdict) in numbered
        ]
    decisions = []
    for key, index, is_placed in zip(keys, page["assignments"], page["labelled"], strict=True):
        category = page["categories"][index]
        about = (category["name"],), "", key, category["synset"]
        if is_placed or category["confirmed"]:
            decisions.append(Decision(time, "placed" if is_placed else "named", *about))
        else:
            decisions.append(Decision(0, "shown", *about))
    return decisions if any(decision.time for decision in decisions) else []


def _is_shown_by(sample: Sample, uri: str) -> bool:
    thumbnail = Sample("thumbnail.jpg", base64.b64decode(uri.partition(",")[2]))
    try:
        first, second = (
            np.asarray(it.decode(64).resize((16, 16)), int) for it in (sample, thumbnail)
        )
    except UnreadableImageError:
        return False
    return np.abs(first - second).mean() <= _MAX_THUMBNAIL_ERROR
