"""Skipping a `discover` or `tag` whose results are up to date, as `make` skips a target.

The cache records each finished run: its arguments, what it printed, and the stamps of its images,
its other inputs, the installed code and its results. Any change to these runs it again.
"""

import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from lightning_app.errors import InputError
from lightning_app.files import (
    cache_folder,
    fingerprint,
    installation_fingerprint,
    size_and_times,
    write_atomic,
)

FORMAT_VERSION = 1
_FILE_SETTINGS = ("model.vocabulary", "model.labels", "model.tree", "model.checkpoint", "ckpt_path")


def run_unless_up_to_date(values: Mapping[str, Any], out: Path, run: Callable[[], None]) -> None:
    """Call `run`, or print its earlier output if nothing has changed since then.

    Args:
        values: All that differs from the command's bundled config, by dotted config key.
        out: The folder that `run` writes.
        run: The command.
    """
    if (inputs := _fingerprint_inputs(values)) is None:
        return run()
    record = cache_folder() / f"runs-v{FORMAT_VERSION}" / fingerprint(out.absolute())
    with suppress(OSError, ValueError):  # Without a readable record, the command runs.
        state, printed = json.loads(record.read_bytes())
        if state == fingerprint(inputs, _result_stamps(out)):
            print(f"Nothing has changed since {out} was written.", file=sys.stderr)
            return print(printed, end="")
    try:
        with redirect_stdout(output := io.StringIO()):
            run()
    finally:
        print(output.getvalue(), end="")
    if len((out / "skipped.csv").read_bytes().splitlines()) > 1:
        return None  # A skipped file may be readable next time, after a disk or memory error.
    state = fingerprint(inputs, _result_stamps(out))
    return write_atomic(record, json.dumps([state, output.getvalue()]))


def _fingerprint_inputs(values: Mapping[str, Any]) -> str | None:
    """Return a hash of all that a run reads, or None if a change to it could go unnoticed."""
    from lightning_app.data.images.stamp import stamp_of

    images, is_plugin = values.get("data.images"), "." in (values.get("model.method") or "")
    if not images or is_plugin or values.get("model.into"):
        return None
    files = [Path(values[key]) for key in _FILE_SETTINGS if values.get(key)]
    try:
        stamps = [stamp_of(str(path.absolute())) if path else None for path in _images(images)]
        stamps += [stamp_of(str(path.absolute())) for path in files]
    except (InputError, OSError):  # The run itself explains the error, or opens the URL.
        return None
    if not all(stamps):
        return None
    return fingerprint(values, stamps, installation_fingerprint())


def _images(patterns: list[str]) -> Iterator[Path | None]:
    """Yield the files that `IMAGES` names, with None for one that may refer to other files."""
    from lightning_app.data.folder import find_files
    from lightning_app.data.images.formats import SHARD_SUFFIXES, SUFFIXES, suffix_of
    from lightning_app.data.patterns import expand

    for path in (path for pattern in patterns for path in expand(pattern)):
        if path.is_dir():
            yield from (None if ".parquet" in key else path / key for key in find_files(path)[0])
        else:
            is_plain = suffix_of(path.name) in SUFFIXES or path.name.endswith(SHARD_SUFFIXES)
            yield path if is_plain else None


def _result_stamps(out: Path) -> list[tuple[str, int, int, int]]:
    return sorted(size_and_times(path) for path in out.glob("*") if path.is_file())
