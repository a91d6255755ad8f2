"""Writing skipped.csv and metrics.json, and formatting tables for the terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lightning_app.sheets import write_csv


def write_skipped(folder: Path, skipped: Iterable[tuple[str, str]]) -> None:
    """Write the (key, reason) pairs of the skipped images to skipped.csv in `folder`."""
    write_csv(folder / "skipped.csv", ["key", "reason"], sorted(skipped))


def write_metrics(folder: Path, metrics: Mapping[str, float | None]) -> None:
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def format_metrics(metrics: Mapping[str, float | None]) -> str:
    """Format metrics as aligned `name  value` lines. A value of None is shown as `absent`."""
    width = max(map(len, metrics))
    return "\n".join(
        f"{name:<{width}}  {'absent' if value is None else f'{value:.4f}'}"
        for name, value in metrics.items()
    )


def format_counts(counts: Sequence[tuple[str, int]], max_rows: int | None = None) -> str:
    """Format (name, count) pairs as aligned `count  name` lines, in the order given.

    Pairs beyond `max_rows` are replaced by one line that says how many there are.
    """
    lines = [f"{count:7,}  {name}" for name, count in counts[:max_rows]]
    if omitted := len(counts) - len(lines):
        lines.append(f"{'':7}  and {omitted:,} more")
    return "\n".join(lines)
