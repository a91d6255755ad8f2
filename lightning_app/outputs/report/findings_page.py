"""The data of the audit's report: the findings, and the images that are their evidence."""

from itertools import chain
from typing import Any

import numpy as np

from lightning_app.curation.audit import AuditResult, Copy, flagged_rows
from lightning_app.outputs.report.html import MAX_THUMBNAILS
from lightning_app.results.run import Run

_MAX_FINDINGS = 10_000  # in each section. findings.csv lists everything.


def page_content(audit: AuditResult, results: Run) -> dict[str, Any]:
    """Return the data that the report's scripts display.

    The page holds only the images that are flagged, shown as evidence, or decided in `results`.
    """
    errors, outliers, labels = audit.label_errors, audit.outliers, audit.classes.labels
    groups = sorted(audit.copies, key=lambda group: _priority(group, audit))
    # Past the limit, keep the groups of flagged images, so that the page knows their copies.
    flags = errors.flags | outliers.flags
    groups[_MAX_FINDINGS:] = [
        group for group in groups[_MAX_FINDINGS:] if any(flags[copy.row] for copy in group)
    ]
    suspects = flagged_rows(errors)[:_MAX_FINDINGS]
    strays = flagged_rows(outliers)[:_MAX_FINDINGS]
    surest = _examples(audit)
    examples = {
        row: [surest[label] for label in (labels[row], errors.likelier[row]) if label in surest]
        for row in suspects
    }
    sections = [
        [copy.row for group in groups for copy in group],
        [shown for row in suspects for shown in (row, *examples[row])],
        strays,
        [row for row, key in enumerate(results.keys) if key in results.decisions],
    ]
    # The sections share the thumbnails equally, and the images that get one are listed first.
    first_rows = dict.fromkeys(chain(*(it[: MAX_THUMBNAILS // len(sections)] for it in sections)))
    rows = list(dict.fromkeys(chain(first_rows, *sections)))
    image = {row: index for index, row in enumerate(rows)}
    return {
        "summary": audit.summary(),
        "coverage": audit.label_coverage(),
        "findings": audit.counts(),
        "total": len(results.keys),
        "keys": [results.keys[row] for row in rows],
        "classes": audit.classes.names,
        "labels": [audit.classes.name_of(row) for row in rows],
        "splits": [audit.splits[row] for row in rows],
        "flagged": flags[rows].astype(np.uint8),
        "groups": [
            [(image[row], size.width, size.height, size.file_size) for row, _, size in group]
            for group in groups
        ],
        "suspects": [
            {
                "image": image[row],
                "likelier": audit.classes.names[errors.likelier[row]],
                "examples": [image[example] for example in examples[row]],
            }
            for row in suspects
        ],
        "strays": [image[row] for row in strays],
        "codes": np.empty(0, np.uint32),
        "withThumbnail": np.arange(len(first_rows), dtype=np.uint32),
    }


def _priority(group: list[Copy], audit: AuditResult) -> tuple[bool, bool]:
    """Return a sort key by which groups in several splits lead, then those with several labels."""
    splits = {audit.splits[copy.row] for copy in group} - {""}
    labels = {audit.classes.name_of(copy.row) for copy in group} - {""}
    return len(splits) < 2, len(labels) < 2


def _examples(audit: AuditResult) -> dict[int, int]:
    """Return, by class, the row of the unflagged image whose label is the surest."""
    errors, labels = audit.label_errors, audit.classes.labels
    rows = np.lexsort((errors.scores, audit.outliers.flags))
    rows = rows[~errors.flags[rows]]
    classes, first = np.unique(labels[rows], return_index=True)
    return dict(zip(classes.tolist(), rows[first].tolist(), strict=True))
