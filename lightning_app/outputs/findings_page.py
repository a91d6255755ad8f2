"""An audit's report.html: a page with no scripts, which shows each finding beside its evidence."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from lightning_app.curation.audit import AuditResult, Copy, flagged_rows
from lightning_app.data.sources import Source
from lightning_app.outputs.report.thumbnails import thumbnails

_TEMPLATE = Path(__file__).parent / "templates" / "findings.html"
# The page holds at most 2,700 thumbnails. findings.csv lists everything.
_MAX_FINDINGS = 300  # in each section
_MAX_COPIES = 5  # in each group


class _Group(NamedTuple):
    """A group of copies, as the page shows it."""

    shown: list[Copy]
    hidden: int
    splits: list[str]
    labels_differ: bool


class _Suspect(NamedTuple):
    """The row of an image with a flagged label, and those of an example of both classes."""

    row: int
    like_label: int | None
    like_likelier: int | None


def write_findings_page(path: Path, result: AuditResult, source: Source, notice: str) -> None:
    """Write the report, including its thumbnails. `notice` goes at the top, unless it is ""."""
    keys, errors, labels = result.images.keys, result.label_errors, result.classes.labels
    groups = [_describe(group, result) for group in result.copies]
    groups.sort(key=lambda group: (len(group.splits) < 2, not group.labels_differ))
    examples = _examples(result)
    suspects = [
        _Suspect(row, examples.get(labels[row]), examples.get(errors.likelier[row]))
        for row in flagged_rows(errors)[:_MAX_FINDINGS]
    ]
    outliers = flagged_rows(result.outliers)[:_MAX_FINDINGS]
    rows = {copy.row for group in groups[:_MAX_FINDINGS] for copy in group.shown}
    rows |= {row for suspect in suspects for row in suspect if row is not None} | set(outliers)

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        result=result,
        notice=notice,
        groups=groups[:_MAX_FINDINGS],
        leaks=sum(len(group.splits) > 1 for group in groups),
        suspects=suspects,
        outliers=outliers,
        skipped=sorted(result.images.skipped)[:_MAX_FINDINGS],
        thumbnails=thumbnails(source.fetch, [keys[row] for row in sorted(rows)], source.root),
    )
    path.write_bytes(page.encode(errors="backslashreplace"))


def _describe(group: list[Copy], result: AuditResult) -> _Group:
    """Choose the copies to show, starting with the first of each split and label."""
    firsts: dict[tuple[str, str], Copy] = {}
    for copy in group:
        place = result.splits[copy.row], result.classes.name_of(copy.row)
        firsts.setdefault(place, copy)
    splits, labels = (set(column) - {""} for column in zip(*firsts, strict=True))
    shown = list(dict.fromkeys([*firsts.values(), *group]))[:_MAX_COPIES]
    return _Group(shown, len(group) - len(shown), sorted(splits), len(labels) > 1)


def _examples(result: AuditResult) -> dict[int, int]:
    """Return, by class, the row of the unflagged image whose label is the surest."""
    errors, labels = result.label_errors, result.classes.labels
    rows = np.lexsort((errors.scores, result.outliers.flags))
    rows = rows[~errors.flags[rows]]
    classes, first = np.unique(labels[rows], return_index=True)
    return dict(zip(classes.tolist(), rows[first].tolist(), strict=True))
