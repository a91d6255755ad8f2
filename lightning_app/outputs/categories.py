"""What discovery writes: images.csv, categories.csv, skipped.csv and report.html."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from lightning_app.discovery.describe import Category, Findings
from lightning_app.outputs.categories_page import SCRIPTS, page_content
from lightning_app.outputs.html import write_report
from lightning_app.outputs.tables import write_csv, write_skipped
from lightning_app.outputs.thumbnails import Fetch

_CHUNK = 8192


def write_categories(
    folder: Path,
    findings: Findings,
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str = "",
    root: Path | None = None,
    labelled: Container[str] = (),
) -> None:
    """With `root`, the images' folder, the report can show every image from its own file.

    It passes the `labelled` keys on to the labels file that it saves.
    """
    header = ["key", "name", "synset", "score", "outlier"]
    write_csv(folder / "images.csv", header, _image_rows(findings))
    write_csv(
        folder / "categories.csv",
        ["name", "synset", "definition", "size", "runners_up", "confidence"],
        (
            [
                *(category.name, category.synset, category.definition, len(category.rows)),
                *("; ".join(category.runners_up), round(category.confidence, 4)),
            ]
            for category in findings.categories
        ),
    )
    write_skipped(folder, skipped)
    write_report(folder, SCRIPTS, page_content(findings, labelled), skipped, fetch, notice, root)


def format_categories(categories: Sequence[Category], most: int = 30) -> str:
    """The largest categories, for the terminal."""
    lines = [f"{len(category.rows):7,}  {category.name}" for category in categories[:most]]
    if len(categories) > most:
        lines.append(f"{'':7}  and {len(categories) - most:,} more")
    return "\n".join(lines)


def _image_rows(findings: Findings) -> Iterator[tuple[str, str, str, float, int]]:
    for start in range(0, len(findings.keys), _CHUNK):
        rows = slice(start, start + _CHUNK)
        homes = [findings.categories[home] for home in findings.homes[rows].tolist()]
        yield from zip(
            findings.keys[rows],
            (home.name for home in homes),
            (home.synset for home in homes),
            findings.scores[rows].astype(float).round(4).tolist(),
            findings.outliers[rows].astype(int).tolist(),
            strict=True,
        )
