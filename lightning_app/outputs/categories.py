"""What discovery writes: images.csv, categories.csv, skipped.csv and report.html."""

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path

from lightning_app.data.sources import Source
from lightning_app.discovery.describe import Category, Findings
from lightning_app.discovery.pipeline import DiscoveryResult
from lightning_app.files import staged
from lightning_app.outputs.report.categories_page import SCRIPTS, page_content
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.report.thumbnails import Fetch
from lightning_app.outputs.tables import format_metrics, write_csv, write_metrics, write_skipped

_CHUNK = 8192


def save_discovery(
    out: Path,
    result: DiscoveryResult,
    source: Source,
    notice: str,
    metrics: Mapping[str, float | None],
) -> None:
    """Write all of a run's files to `out`, whole or not at all, and print a summary.

    `notice` is shown at the top of the report. `metrics` is empty unless the run was scored.
    """
    findings, skipped = result.findings, result.images.skipped
    with staged(out) as stage:
        write_categories(stage, findings, skipped, source.fetch, notice, source.root, result.labels)
        result.make_catalogue().save(stage)
        if metrics:
            write_metrics(stage, metrics)
    if not metrics:  # An earlier `test` scored other results.
        (out / "metrics.json").unlink(missing_ok=True)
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
