"""Writing discovery results: images.csv, categories.csv, skipped.csv and report.html."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lightning_app.data.sources import Source
from lightning_app.discovery.corrections import NOTHING_CONFIRMED, Confirmed
from lightning_app.discovery.describe import Category, Findings
from lightning_app.discovery.pipeline import DiscoveryResult
from lightning_app.outputs.report.categories_page import SCRIPTS, page_content
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.report.thumbnails import Fetch
from lightning_app.outputs.results_folder import remove_result, staged_results
from lightning_app.outputs.tables import (
    format_counts,
    format_metrics,
    write_csv,
    write_metrics,
    write_skipped,
)

_CHUNK_ROWS = 8192


def save_discovery(
    out: Path,
    result: DiscoveryResult,
    source: Source,
    notice: str,
    metrics: Mapping[str, float | None],
) -> None:
    """Write all of a discovery run's files atomically, and print a summary.

    Args:
        out: The output folder.
        result: The run's result.
        source: The images, which are read for the report's thumbnails.
        notice: A message for the top of the report, or "".
        metrics: The metrics for metrics.json. It is empty unless the run was scored.
    """
    findings, skipped = result.findings, result.images.skipped
    with staged_results(out) as stage:
        write_categories(
            stage, findings, skipped, source.fetch, notice, source.root, result.confirmed
        )
        result.make_catalogue().save(stage)
        if metrics:
            write_metrics(stage, metrics)
    if not metrics:  # Any metrics.json from an earlier `test` is now out of date.
        remove_result(out / "metrics.json")
    print(format_metrics(metrics) if metrics else format_categories(findings.categories))
    print(
        f"{len(findings.categories):,} categories in {len(findings.keys):,} images "
        f"({len(skipped):,} skipped): {out / 'report.html'}"
    )


def write_categories(
    folder: Path,
    findings: Findings,
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str = "",
    root: Path | None = None,
    confirmed: Confirmed = NOTHING_CONFIRMED,
) -> None:
    """Write images.csv, categories.csv, skipped.csv and report.html.

    Args:
        folder: An existing folder to write to.
        findings: The categories, and each image's assignment and score.
        skipped: The key of each unreadable image, and the reason.
        fetch: Reads samples by key, for the thumbnails.
        notice: A message for the top of the report.
        root: The images' folder, if any. It lets the report show images from their own files.
        confirmed: What the user has vouched for, which the report keeps in the labels it saves.
    """
    write_category_tables(folder, findings)
    write_skipped(folder, skipped)
    write_report(folder, SCRIPTS, page_content(findings, confirmed), skipped, fetch, notice, root)


def write_category_tables(folder: Path, findings: Findings) -> None:
    """Write images.csv and categories.csv in an existing folder."""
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


def format_categories(categories: Sequence[Category], max_rows: int = 30) -> str:
    """Format the sizes and names of the first `max_rows` categories for the terminal."""
    return format_counts([(category.name, len(category.rows)) for category in categories], max_rows)


def _image_rows(findings: Findings) -> Iterator[tuple[str, str, str, float, int]]:
    """Yield the rows of images.csv, in chunks to limit the memory used."""
    for start in range(0, len(findings.keys), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        assignments = [
            findings.categories[category] for category in findings.assignments[rows].tolist()
        ]
        yield from zip(
            findings.keys[rows],
            (category.name for category in assignments),
            (category.synset for category in assignments),
            findings.scores[rows].astype(float).round(4).tolist(),
            findings.outliers[rows].astype(int).tolist(),
            strict=True,
        )
