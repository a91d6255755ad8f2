"""A report of a long run's first images, to look at while the others are read.

It is only a page, which no command reads. It is removed when the run ends.
"""

import atexit
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lightning_app.data.base import SelectedImages, Source
from lightning_app.files import staged
from lightning_app.outputs.report.html import write_report
from lightning_app.results.run import Run

PARTIAL_REPORT = "report.partial.html"
_IMAGES_FOR_EACH_SHOWN = 31  # It is odd, since phones store each photo beside its video.
_MIN_SHOWN, _MAX_SHOWN = 128, 2000  # A run that would show fewer is short, and needs no such page.

log = logging.getLogger(__name__)


def shown_first(count: int) -> int:
    """Return how many of `count` images the first report shows, or 0 if there is to be none."""
    shown = count // _IMAGES_FOR_EACH_SHOWN
    return min(shown, _MAX_SHOWN) if shown >= _MIN_SHOWN else 0


def spread_first(source: Source) -> Source:
    """Reorder a folder so that its first images are from all over it. Shards keep their order."""
    if not (source.root and (shown := shown_first(len(source)))):
        return source
    keys, step = list(source.keys), len(source) // shown
    first = keys[::step]
    del keys[::step]
    return SelectedImages(source, first + keys)


def write_first_report(out: Path, found: Run, content: Mapping[str, Any], source: Source) -> None:
    """Write the page in `out`, and announce it. `content` is as for `write_report`."""
    path, counts = out / PARTIAL_REPORT, f"{len(found.keys):,} of {len(source):,} images"
    notice = (
        f"This is a partial report, of {counts}, and without your decisions. When the run ends, "
        "open report.html, which has all the images and can be corrected."
    )
    atexit.register(path.unlink, missing_ok=True)  # if the run fails or is interrupted
    with staged(out) as stage:
        write_report(stage, out, found, {**content, "isPartial": True}, source, notice)
        (stage / "report.html").rename(stage / PARTIAL_REPORT)
    with tqdm.external_write_mode(sys.stderr):  # It clears the progress bar's line.
        log.info(f"A partial report of {counts}, to look at meanwhile: {path}")
