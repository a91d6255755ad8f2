"""Writing discovery results: images.csv, categories.csv, skipped.csv and report.html."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from lightning_app.data.sources import Source
from lightning_app.discovery.corrections import NOTHING_CONFIRMED, Confirmed
from lightning_app.discovery.describe import Category, Findings
from lightning_app.discovery.result import DiscoveryResult
from lightning_app.outputs.report.categories_page import SCRIPTS, sample_content
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.report.thumbnails import Fetch
from lightning_app.outputs.results_folder import remove_result, staged_results
from lightning_app.outputs.tables import format_counts, format_metrics, write_metrics, write_skipped
from lightning_app.sheets import write_csv

_CHUNK_ROWS = 8192
_MAX_PRINTED = 30  # categories


@dataclass(frozen=True)
class Totals:
    """What the tables say about a whole collection, of which a report may show only a sample."""

    categories: Sequence[Category]  # largest first
    sizes: Sequence[int]
    skipped: Sequence[tuple[str, str]]  # the key of each unreadable image, and the reason
    write_images: Callable[[Path], None]  # writes images.csv to a path

    @classmethod
    def of(cls, findings: Findings, skipped: Sequence[tuple[str, str]] = ()) -> Self:
        """Return the totals of findings that cover the whole collection."""
        sizes = [len(category.rows) for category in findings.categories]
        write_images = partial(write_image_table, findings=findings)
        return cls(findings.categories, sizes, skipped, write_images)


def save_discovery(
    out: Path,
    result: DiscoveryResult,
    source: Source,
    notice: str,
    metrics: Mapping[str, float | None],
    totals: Totals | None = None,
) -> None:
    """Write all of a discovery run's files atomically, and print a summary.

    Args:
        out: The output folder.
        result: The run's result.
        source: The images, which are read for the report's thumbnails.
        notice: A message for the top of the report, or "".
        metrics: The metrics for metrics.json. It is empty unless the run was scored.
        totals: Those of the whole collection, if `result` is only a sample's.
    """
    totals = totals or Totals.of(result.findings, result.images.skipped)
    with staged_results(out) as stage:
        images = result.findings, totals.skipped, source.fetch
        write_categories(stage, *images, notice, source.root, result.confirmed, totals)
        result.make_catalogue().save(stage)
        if metrics:
            write_metrics(stage, metrics)
    if not metrics:  # Any metrics.json from an earlier `test` is now out of date.
        remove_result(out / "metrics.json")
    print(
        format_metrics(metrics) if metrics else format_categories(totals.categories, totals.sizes)
    )
    print(
        f"{len(totals.sizes):,} categories in {sum(totals.sizes):,} images "
        f"({len(totals.skipped):,} skipped): {out / 'report.html'}"
    )


def write_categories(
    folder: Path,
    findings: Findings,
    skipped: Sequence[tuple[str, str]],
    fetch: Fetch,
    notice: str = "",
    root: Path | None = None,
    confirmed: Confirmed = NOTHING_CONFIRMED,
    totals: Totals | None = None,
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
        totals: Those of the whole collection, if `findings` are only a sample's.
    """
    totals = totals or Totals.of(findings)
    _write_tables(folder, totals)
    write_skipped(folder, skipped)
    content = sample_content(findings, confirmed, totals.categories, totals.sizes)
    write_report(folder, SCRIPTS, content, skipped, fetch, notice, root)


def write_category_tables(folder: Path, findings: Findings) -> None:
    """Write images.csv and categories.csv in an existing folder."""
    _write_tables(folder, Totals.of(findings))


def write_image_table(path: Path, findings: Findings) -> None:
    """Write the table of images.csv to `path`."""
    write_csv(path, ["key", "name", "synset", "score", "outlier"], _image_rows(findings))


def format_categories(categories: Sequence[Category], sizes: Sequence[int] = ()) -> str:
    """Format the first categories for the terminal. By default, their rows give their sizes."""
    names = [category.name for category in categories]
    sizes = sizes or [len(category.rows) for category in categories]
    return format_counts(list(zip(names, sizes, strict=True)), _MAX_PRINTED)


def _write_tables(folder: Path, totals: Totals) -> None:
    totals.write_images(folder / "images.csv")
    write_csv(
        folder / "categories.csv",
        ["name", "synset", "definition", "size", "runners_up", "confidence"],
        (
            [
                *(category.name, category.synset, category.definition, size),
                *("; ".join(category.runners_up), round(category.confidence, 4)),
            ]
            for category, size in zip(totals.categories, totals.sizes, strict=True)
        ),
    )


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
