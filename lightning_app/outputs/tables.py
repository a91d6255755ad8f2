"""CSV tables that spreadsheets open safely, and figures for the terminal and metrics.json."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lightning_app.sheets import guard


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in rows:
            writer.writerow(guard(cell) if isinstance(cell, str) else cell for cell in row)


def write_skipped(folder: Path, skipped: Iterable[tuple[str, str]]) -> None:
    write_csv(folder / "skipped.csv", ["key", "reason"], sorted(skipped))


def write_metrics(folder: Path, metrics: Mapping[str, float | None]) -> None:
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def format_metrics(metrics: Mapping[str, float | None]) -> str:
    width = max(map(len, metrics))
    return "\n".join(
        f"{name:<{width}}  {'absent' if value is None else f'{value:.4f}'}"
        for name, value in metrics.items()
    )
