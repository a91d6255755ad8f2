"""Applying a file that a report saved to the tables and the report in a run's folder."""

import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_app.data import tag_corrections
from lightning_app.data.labels import keep_matching, read_labels
from lightning_app.data.saved_labels import SavedLabel, read_saved_labels, under_exact_keys
from lightning_app.data.tag_corrections import TagCorrection, TagPath, by_name, place
from lightning_app.discovery import catalogue
from lightning_app.discovery.corrections import correct
from lightning_app.discovery.describe import Category, Findings
from lightning_app.errors import InputError
from lightning_app.files import read_text
from lightning_app.outputs.categories import format_categories, write_category_tables
from lightning_app.outputs.report import categories_page, tags_page
from lightning_app.outputs.report.html import read_page, write_page
from lightning_app.outputs.results_folder import remove_result, rename_result, staged_results
from lightning_app.outputs.runs import Label, Run, read_rows, read_run
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.vectors.rows import UnitRows


def correct_run(folder: Path, file: Path) -> None:
    """Rewrite the results in `folder` as the corrections in `file` say, and print a summary."""
    run = read_run(folder)[0]
    if run.command == "audit":
        raise InputError(f"{folder} holds an audit: name a folder that `discover` or `tag` wrote.")
    (_correct_tags if run.command == "tag" else _correct_categories)(folder, run, file)


def _correct_categories(folder: Path, run: Run, file: Path) -> None:
    if f'"{tag_corrections.FORMAT}"' in read_text(file):
        raise InputError(f"{file} corrects tags: name the folder that `tag` wrote.")
    names = keep_matching(read_labels(file), run.labels)
    saved = read_saved_labels(file) or {key: SavedLabel(name) for key, name in names.items()}
    findings, confirmed = correct(_findings(folder, run), under_exact_keys(saved, run.labels))
    page = _page(folder, "categories", run)
    with staged_results(folder) as stage:
        write_category_tables(stage, findings)
        if page:
            content = categories_page.corrected_content(page, findings, confirmed)
            write_page(stage, categories_page.SCRIPTS, content)
        # A catalogue needs the embeddings. Left as it is, it would undo the corrections.
        rename_result(folder / catalogue.FILE, catalogue.UNCORRECTED_FILE)
    remove_result(folder / "metrics.json")
    print(format_categories(findings.categories))
    print(f"{len(findings.categories):,} categories in {len(findings.keys):,} images: {folder}")


def _findings(folder: Path, run: Run) -> Findings:
    """Rebuild a discovery's findings from its tables. They have no embeddings."""
    labels = [label for [label] in run.labels.values()]
    rows_of = defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[normalise(label.name)].append(row)
    categories, assignments = [], np.zeros(len(labels), int)
    try:
        details = {normalise(row["name"]): row for row in read_rows(folder / "categories.csv")}
        for index, (name, rows) in enumerate(rows_of.items()):
            assignments[rows], own = index, defaultdict(str, details.get(name, {}))
            texts = labels[rows[0]].name, own["synset"], own["definition"]
            runners_up = list(filter(None, own["runners_up"].split("; ")))
            confidence = float(own["confidence"] or 1)
            categories.append(Category(*texts, confidence, runners_up, np.array(rows)))
    except (KeyError, ValueError):
        raise InputError(f"{folder / 'categories.csv'} is damaged: run `discover` again.") from None
    scores = np.array([label.score for label in labels])
    outliers = np.array([key in (run.outliers or ()) for key in run.labels])
    embeddings = UnitRows(torch.empty(len(labels), 0))
    return Findings(categories, list(run.labels), assignments, scores, outliers, embeddings)


def _correct_tags(folder: Path, run: Run, file: Path) -> None:
    corrections = tag_corrections.keep_matching_corrections(
        tag_corrections.read_tag_corrections(file), run.labels
    )
    paths = by_name({label.path for labels in run.labels.values() for label in labels})
    page = _page(folder, "tags", run)
    with staged_results(folder) as stage:
        with (stage / "tags.jsonl").open("w", encoding="utf-8", errors="backslashreplace") as out:
            for key, labels in run.labels.items():
                own = _corrected(labels, corrections[key], paths) if key in corrections else labels
                tags = [{"name": it.name, "path": it.path, "score": it.score} for it in own]
                out.write(json.dumps({"key": key, "tags": tags}, ensure_ascii=False) + "\n")
        if page:
            write_page(stage, tags_page.SCRIPTS, tags_page.corrected_content(page, corrections))
    print(f"Corrected the tags of {len(corrections):,} of {len(run.labels):,} images: {folder}")


def _corrected(
    labels: Sequence[Label], correction: TagCorrection, paths: dict[str, TagPath]
) -> list[Label]:
    """Return one image's corrected tags, the highest score first. An added tag scores 1."""
    absent = by_name(correction.absent + correction.withdrawn).keys()
    scores = {path: score for path, score in labels if absent.isdisjoint(map(normalise, path))}
    for given in correction.present:
        path = place(given, paths)
        scores |= {path[: depth + 1]: 1.0 for depth in range(len(path))}
    return sorted(map(Label._make, scores.items()), key=lambda it: (-it.score, len(it.path)))


def _page(folder: Path, field: str, run: Run) -> Mapping[str, Any] | None:
    """Return the data of the folder's report, if it has `field` and shows this run's images."""
    page = read_page(folder)
    if page and field in page and all(key in run.labels for key in page["keys"]):
        return page
    print(
        f"{folder / 'report.html'} is missing, or from another run or version, so it is not "
        f"corrected: run `{run.command}` again for a new one.",
        file=sys.stderr,
    )
    return None
