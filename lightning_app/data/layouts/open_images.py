"""Open Images, with its human-verified image-level labels."""

import csv
from collections.abc import Iterator
from pathlib import Path

from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing
from lightning_app.errors import InputError

_FILE_NAMES = {"train": "train", "validation": "val*", "test": "test"}


class OpenImages(Layout):
    """Each subset has a folder of images and a table of labels. Another table names the classes.

    An image's tags are the labels that were verified as present. A subset has only the images that
    were downloaded, since few people download all.
    """

    title = "Open Images"
    own_files = r"[^/]*(class-descriptions|-annotations-|-images-)[^/]*\.csv"

    def subsets(self) -> dict[str, Listing]:
        names = [name for name in _FILE_NAMES if (self.root / name).is_dir()]
        return {it: Listing(files[:1], f"{it}/") for it in names if (files := self._labels(it))}

    def read(self, name: str) -> Subset:
        names, file = self._class_names(), self._labels(name)[0]
        tags: dict[str, set[str]] = {}
        downloaded = {image.stem for image in (self.root / name).glob("*.jpg")}
        with parsing(file):
            rows = _rows(file)
            columns = list(map(next(rows, []).index, ("ImageID", "LabelName", "Confidence")))
            for row in rows:
                image, label, confidence = (row[column] for column in columns)
                if image in downloaded:
                    own = tags.setdefault(image, set())
                    if float(confidence) == 1 and label in names:
                        own.add(names[label])
        return Subset({f"{name}/{it}.jpg": Truth(tags=(*sorted(tags[it]),)) for it in sorted(tags)})

    def _labels(self, name: str) -> list[Path]:
        """Return a subset's tables, those of all classes before those of the boxable ones."""
        files = self.root.glob(f"*{_FILE_NAMES[name]}-annotations-human-imagelabels*.csv")
        return sorted(files, key=lambda file: ("boxable" in file.name, file.name))

    def _class_names(self) -> dict[str, str]:
        if not (files := sorted(self.root.glob("*class-descriptions*.csv"))):
            raise InputError(
                f"Open Images' classes have no names in {self.root}: put "
                "oidv6-class-descriptions.csv there."
            )
        names: dict[str, str] = {}
        for file in files:
            with parsing(file):
                names |= {row[0]: row[1] for row in _rows(file)}
        return names


def _rows(file: Path) -> Iterator[list[str]]:
    """Yield a table's rows one by one. The training labels take gigabytes."""
    with file.open(encoding="utf-8-sig", newline="") as lines:
        yield from filter(None, csv.reader(lines))
