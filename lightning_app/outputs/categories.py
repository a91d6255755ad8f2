"""What discovery writes: images.csv, categories.csv, skipped.csv and report.html."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from lightning_app.discovery.describe import Category, Findings
from lightning_app.images import Sample
from lightning_app.outputs.html import thumbnails, write_report
from lightning_app.outputs.tables import write_csv, write_skipped

_TYPICAL, _DOUBTFUL = 9, 3  # thumbnails for each category
_MOST_THUMBNAILS = 4000  # about 25 MB


def write_categories(
    folder: Path,
    findings: Findings,
    skipped: Sequence[tuple[str, str]],
    fetch: Callable[[Collection[str]], Iterable[Sample]],
    notice: str = "",
) -> None:
    categories = findings.categories
    images = zip(findings.keys, findings.homes, findings.scores, findings.outliers, strict=True)
    write_csv(
        folder / "images.csv",
        ["key", "name", "synset", "score", "outlier"],
        (
            (key, categories[home].name, categories[home].synset, round(float(score), 4), int(odd))
            for key, home, score, odd in images
        ),
    )
    write_csv(
        folder / "categories.csv",
        ["name", "synset", "definition", "size", "runners_up", "confidence"],
        (
            [
                *(category.name, category.synset, category.definition, len(category.rows)),
                *("; ".join(category.runners_up), round(category.confidence, 4)),
            ]
            for category in categories
        ),
    )
    write_skipped(folder, skipped)
    allowance = max(_MOST_THUMBNAILS // len(categories), 1)
    shown = [_to_show(category.rows.tolist())[:allowance] for category in categories]
    keys = [findings.keys[row] for rows in shown[:_MOST_THUMBNAILS] for row in rows]
    write_report(
        folder,
        "categories.html",
        findings=findings,
        categories=list(zip(categories, shown, strict=True)),
        total=sum(len(category.rows) for category in categories),
        thumbnails=thumbnails(fetch(keys), keys),
        skipped=sorted(skipped),
        notice=notice,
    )


def format_categories(categories: Sequence[Category], most: int = 30) -> str:
    """The largest categories, for the terminal."""
    lines = [f"{len(category.rows):7,}  {category.name}" for category in categories[:most]]
    if len(categories) > most:
        lines.append(f"{'':7}  and {len(categories) - most:,} more")
    return "\n".join(lines)


def _to_show(members: list[int]) -> list[int]:
    return members[:_TYPICAL] + members[_TYPICAL:][-_DOUBTFUL:]
