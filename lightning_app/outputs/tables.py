"""CSV tables that spreadsheets open safely, and figures for the terminal and metrics.json."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# A spreadsheet runs a cell that starts with one of these. Quotes already in front are matched
# too, so that `unguard` can always undo `guard`.
_FORMULA = r"'*[=+\-@\t\r]"


def guard(cell: str) -> str:
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if re.match(f"'{_FORMULA}", cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # surrogateescape gives a file name that is not UTF-8 back byte for byte.
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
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
