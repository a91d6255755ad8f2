"""Writing an audit's results: findings.csv, skipped.csv and report.html."""

from pathlib import Path

from lightning_app.curation.audit import AuditResult, Finding
from lightning_app.data.sources import Source
from lightning_app.outputs.findings_page import write_findings_page
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.tables import format_counts, write_skipped
from lightning_app.sheets import write_csv

_HEADINGS = {"duplicate": "duplicates", "label": "probably wrong labels", "outlier": "outliers"}


def save_audit(out: Path, result: AuditResult, source: Source, notice: str) -> None:
    """Write all of an audit's files atomically, and print a summary.

    Args:
        out: The output folder.
        result: The audit's result.
        source: The images, which are read for the report's thumbnails.
        notice: A message for the top of the report, or "".
    """
    with staged_results(out) as stage:
        rows = (finding._replace(score=round(finding.score, 4)) for finding in result.findings())
        write_csv(stage / "findings.csv", Finding._fields, rows)
        write_skipped(stage, result.images.skipped)
        write_findings_page(stage / "report.html", result, source, notice)
    print(format_counts([(_HEADINGS[kind], count) for kind, count in result.counts().items()]))
    print(result.label_coverage())
    print(f"{result.summary()}: {out / 'report.html'}")
