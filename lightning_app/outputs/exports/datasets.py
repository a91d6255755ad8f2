"""Exporting a data set for FiftyOne, or as a torchvision ImageFolder."""

import json
import re
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from lightning_app.data.sources import Source
from lightning_app.errors import InputError
from lightning_app.outputs.exports.staging import DataSet, exported_images, staged_export
from lightning_app.results.run import Scored, Skipped, most_specific
from lightning_app.sheets import write_csv
from lightning_app.strings import as_utf8

_UNSAFE_CHARACTERS = re.compile(r'[/\\:*?"<>|\0-\x1f\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.IGNORECASE)
_MAX_NAME_BYTES = 200  # File systems allow 255, which must include the number and the extension.


class _IndexRow(NamedTuple):
    """A row of an ImageFolder's index.csv."""

    file: str
    key: str
    name: str
    score: float


def write_fiftyone(data: DataSet, source: Source, out: Path) -> Skipped:
    """Export to the new folder `out` a FiftyOneImageClassificationDataset, or one for each split.

    Each image has one Classification, or a list of them in a multi-label data set.
    """
    labels: dict[str, dict[str, object]] = defaultdict(dict)  # by split, then by stem
    names = _UniqueNames()
    with staged_export(out, data.left_out) as (folder, skipped):
        for key, suffix, content in exported_images(data, source, skipped, link_in=folder):
            split, stem = data.splits.get(key, ""), names.claim(PurePosixPath(key).stem)
            _link_or_write(content, folder / split / "data" / f"{stem}{suffix}")
            own = [_classification(key, label, data) for label in data.labels[key]]
            labels[split][stem] = own if data.multi_label else own[0]
        for split, by_stem in labels.items():
            document = json.dumps({"classes": data.classes(), "labels": by_stem})
            (folder / split / "labels.json").write_text(document, encoding="utf-8")
    return skipped


def write_image_folder(data: DataSet, source: Source, out: Path) -> Skipped:
    """Export to the new folder `out` a sub-folder for each class, or those for each split.

    An image is placed in the folder of each of its most specific labels.
    """
    specific = {key: most_specific(labels) for key, labels in data.labels.items() if labels}
    if not specific:
        raise InputError("No image has a tag, so there is no class: tag with a lower threshold.")
    classes, stems, entries = _UniqueNames(), _UniqueNames(), []
    names = sorted({data.class_names[it.path] for labels in specific.values() for it in labels})
    folders = {name: classes.claim(name) for name in ["index.csv", "skipped.csv", *names]}
    with staged_export(out, data.left_out) as (folder, skipped):
        skipped += [(key, "it has no tag") for key in data.labels if key not in specific]
        tagged = replace(data, labels=specific)
        for key, suffix, content in exported_images(tagged, source, skipped, link_in=folder):
            file_name = stems.claim(PurePosixPath(key).stem) + suffix
            for label in specific[key]:
                name = data.class_names[label.path]
                file = PurePosixPath(data.splits.get(key, ""), folders[name], file_name)
                _link_or_write(content, folder / file)
                entries.append(_IndexRow(str(file), key, name, label.score))
        if data.splits:
            entries = _keep_shared_classes(folder, entries, data.splits, skipped)
        write_csv(folder / "index.csv", _IndexRow._fields, sorted(entries))
    return skipped


def _keep_shared_classes(
    folder: Path, entries: Collection[_IndexRow], splits: Mapping[str, str], skipped: Skipped
) -> list[_IndexRow]:
    """Remove the classes that some split lacks, and return the entries that remain.

    ImageFolder numbers the folders that it finds and rejects empty ones, so such a class would
    shift the indices of the others. It is done last, when the unreadable images are known.
    """
    names: dict[str, set[str]] = {split: set() for split in splits.values()}
    for entry in entries:
        names[splits[entry.key]].add(entry.name)
    if not (shared := set.intersection(*names.values())):
        raise InputError("No class has images in every split: export to another format.")
    kept = [entry for entry in entries if entry.name in shared]
    removed = [entry for entry in entries if entry.name not in shared]
    for class_folder in {(folder / entry.file).parent for entry in removed}:
        shutil.rmtree(class_folder)
    lost = {entry.key for entry in removed} - {entry.key for entry in kept}
    skipped += [(key, "its class has too few images to be in every split") for key in lost]
    return kept


def _link_or_write(content: Path | bytes, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_bytes(content)


def _classification(key: str, label: Scored, data: DataSet) -> dict[str, object]:
    name, attributes = data.class_names[label.path], {"path": label.path, "key": as_utf8(key)}
    return {"label": name, "confidence": label.score, "attributes": attributes}


class _UniqueNames:
    """Generates safe file names that are unique even on a case-insensitive file system."""

    def __init__(self) -> None:
        self._claims: Counter[str] = Counter()

    def claim(self, text: str) -> str:
        """Return an unused file name for `text`, adding -2, -3 and so on if needed."""
        short = _UNSAFE_CHARACTERS.sub("_", text).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        base = name = _WINDOWS_DEVICE.sub("_", short.rstrip(". ")) or "_"
        while self._claims[_folded(name)]:
            self._claims[_folded(base)] += 1
            name = f"{base}-{self._claims[_folded(base)]}"
        self._claims[_folded(name)] = 1
        return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
