"""What the reports share: the template engine, and thumbnails that live inside the page."""

import base64
import io
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from tqdm import tqdm

from lightning_app.images import Sample, UnreadableImageError

_SIDE = 160


def write_report(folder: Path, template: str, **context: Any) -> None:
    """Render a template of `templates/` to report.html. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lightning_app.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(context)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")


def thumbnails(samples: Iterable[Sample], keys: Collection[str]) -> dict[str, str]:
    """A data URI for each sample, by key. One that has become unreadable is left out."""
    found = {}
    for sample in tqdm(samples, "Making thumbnails", len(keys), delay=2):
        with suppress(UnreadableImageError):
            image = sample.decode(at_least=_SIDE)
            image.thumbnail((_SIDE, _SIDE))
            image.save(buffer := io.BytesIO(), "JPEG", quality=70)
            encoded = base64.b64encode(buffer.getvalue()).decode()
            found[sample.key] = f"data:image/jpeg;base64,{encoded}"
    return found
