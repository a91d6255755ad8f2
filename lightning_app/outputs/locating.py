"""Finding a run's images again by their content, so that no result goes to another photo."""

import glob
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lightning_app.data.patterns import expand
from lightning_app.data.remote import is_url
from lightning_app.data.sources import Source, open_source
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.results.run import Run
from lightning_app.strings import Strings

GONE = "no longer among the images"
CHANGED = "it has changed since the run"

Images = str | Sequence[str] | None  # the `IMAGES` argument


def relative_to(folder: Path, images: Images) -> Images:
    """Return what the `IMAGES` argument meant in another working folder."""
    if images is None or folder.resolve() == Path.cwd():
        return images

    def moved(pattern: str) -> str:
        if is_url(pattern):
            return pattern
        is_pattern = glob.has_magic(pattern) and not (folder / pattern).exists()
        start = glob.escape(str(folder)) if is_pattern else folder
        return str(Path(start, user_path(pattern)))

    return [moved(pattern) for pattern in ([images] if isinstance(images, str) else images)]


def best_source(
    candidates: Sequence[Images | Source],
    identify: Callable[[Source], Mapping[str, str]],
    wanted: int,
) -> tuple[Source, Mapping[str, str]]:
    """Open the candidate that holds the most of a run's images. The first wins a tie.

    Args:
        candidates: `IMAGES` arguments or open sources, the likeliest first.
        identify: Returns a source's pictures by key, with "" for those that are not the run's.
        wanted: The number of the run's images.

    Returns:
        The source, and the result of `identify`.
    """
    found, errors = [], []
    distinct = [it for index, it in enumerate(candidates) if it not in candidates[:index]]
    for images in distinct:
        try:
            source = images if isinstance(images, Source) else _open_existing(images)
        except InputError as error:
            errors.append(error)
            continue
        pictures = identify(source)
        matches = sum(map(bool, pictures.values()))
        found.append((matches, source, pictures))
        if matches >= wanted:
            break
    if not found:
        raise InputError(f"{errors[0]} Say where the run's images are now with --images.")
    return max(found, key=lambda it: it[0])[1:]


def moved_keys(run: Run, pictures: Mapping[str, str]) -> dict[str, str]:
    """Return the new key of each of a run's images that has moved. `pictures` are by new key."""
    own = dict(zip(run.keys, run.pictures, strict=True))
    new_keys = defaultdict(list)  # by picture, which may have exact copies
    for key, picture in pictures.items():
        if picture and own.get(key) != picture:
            new_keys[picture].append(key)
    lost = (key for key, picture in own.items() if pictures.get(key) != picture)
    return {key: new_keys[own[key]].pop(0) for key in lost if new_keys[own[key]]}


def relocated(run: Run, pictures: Mapping[str, str]) -> Run:
    """Return a run under the keys that its pictures have now. The others move to `skipped`."""
    moves, pairs = moved_keys(run, pictures), zip(run.keys, run.pictures, strict=True)
    in_place = {key for key, picture in pairs if picture and pictures.get(key) == picture}
    lost = [key for key in run.keys if key not in in_place and key not in moves]
    reasons = {key: CHANGED if key in pictures else GONE for key in lost}
    if lost and len(lost) == len(run.keys):
        raise InputError(
            f"None of the run's images can be found ({lost[0]}: {reasons[lost[0]]}): restore the "
            "files, or say where they are with --images."
        )
    run = run.without(reasons)
    decided = (key for key in run.keys if key in run.decisions)
    decisions = {moves.get(key, key): run.decisions[key] for key in decided}
    return replace(run, keys=Strings(moves.get(key, key) for key in run.keys), decisions=decisions)


def _open_existing(images: Images) -> Source:
    """Open the paths that still exist. After a shell's `*`, each photo is a path of its own."""
    if images is None or isinstance(images, str) or len(images) == 1:
        return open_source(images)
    remaining = []
    for pattern in images:
        with suppress(InputError):
            if is_url(pattern) or expand(pattern):
                remaining.append(pattern)
    return open_source(remaining or images)
