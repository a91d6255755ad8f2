"""Data sets that have several tags for each image."""

import csv
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Any

from lightning_app.data.folder import Truth
from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.layout import Layout, Listing, parsing, read_lines
from lightning_app.errors import InputError
from lightning_app.files import read_text

_COCO_KINDS = ("instances", "captions")
_OPEN_IMAGES_FILES = {"train": "train", "validation": "val*", "test": "test"}


class Coco(Layout):
    """COCO's format: a folder of images and JSON files for each subset.

    An image's tags are the categories of its objects, and its caption is its first one.
    """

    title = "COCO"
    own_files = r"(annotations/)?(instances|captions|person_keypoints|image_info)_[^/]+\.json"

    def subsets(self) -> dict[str, Listing]:
        files = [*self.root.glob("annotations/*_*.json"), *self.root.glob("*_*.json")]
        parts = (file.stem.partition("_") for file in files)
        return {
            name: Listing(list(self._files(name).values()), folder)
            for name in sorted({name for kind, _, name in parts if kind in _COCO_KINDS and name})
            if (folder := self._folder(name)) is not None
        }

    def read(self, name: str) -> dict[str, Truth]:
        files, folder = self._files(name), self._folder(name)
        tags = _read_tags(files["instances"]) if "instances" in files else {}
        captions = _read_captions(files["captions"]) if "captions" in files else {}
        images = sorted(tags.keys() | captions.keys())
        return {f"{folder}{it}": Truth(None, tags.get(it), captions.get(it)) for it in images}

    def _folder(self, name: str) -> str | None:
        """Return a subset's folder of images: its own, or else the one that holds its file."""
        for folder in (f"{name}/", f"images/{name}/"):
            if (self.root / folder).is_dir():
                return folder
        is_among_images = self.root.absolute().name == name
        return "" if is_among_images else "images/" if (self.root / "images").is_dir() else None

    def _files(self, name: str) -> dict[str, Path]:
        """Return a subset's annotation file of each kind. One in `annotations` has priority."""
        return {
            kind: file
            for folder, kind in product(("", "annotations"), _COCO_KINDS)
            if (file := self.root / folder / f"{kind}_{name}.json").is_file()
        }


def _read_tags(file: Path) -> dict[str, tuple[str, ...]]:
    """Return the sorted tags of each image, by file name. An image may have none."""
    with parsing(file):
        content, images = _load(file)
        names = {category["id"]: str(category["name"]) for category in content["categories"]}
        tags: dict[str, set[str]] = {image: set() for image in images.values()}
        for instance in content["annotations"]:
            tags[images[instance["image_id"]]].add(names[instance["category_id"]])
    return {image: tuple(sorted(own)) for image, own in tags.items()}


def _read_captions(file: Path) -> dict[str, str | None]:
    """Return the first caption of each image, by file name."""
    with parsing(file):
        content, images = _load(file)
        captions: dict[str, str | None] = dict.fromkeys(images.values())
        for row in content["annotations"]:
            image = images[row["image_id"]]
            captions[image] = captions[image] or row["caption"].strip() or None
    return captions


def _load(file: Path) -> tuple[dict[str, Any], dict[Any, str]]:
    """Return a file's content, and its images' file names by id."""
    content = json.loads(file.read_bytes(), object_hook=_without_outline)
    return content, {image["id"]: str(image["file_name"]) for image in content["images"]}


def _without_outline(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop an object's outline as soon as it is parsed, since outlines are most of the file."""
    fields.pop("segmentation", None)
    return fields


class OpenImages(Layout):
    """Each subset has a folder of images and a table of labels. Another table names the classes.

    An image's tags are the labels that people verified as present. A subset has only the images
    that were downloaded, since few people download all.
    """

    title = "Open Images"
    own_files = r"[^/]*(class-descriptions|-annotations-|-images-)[^/]*\.csv"

    def subsets(self) -> dict[str, Listing]:
        names = [name for name in _OPEN_IMAGES_FILES if (self.root / name).is_dir()]
        return {it: Listing(files[:1], f"{it}/") for it in names if (files := self._labels(it))}

    def read(self, name: str) -> dict[str, Truth]:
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
        return {f"{name}/{it}.jpg": Truth(tags=tuple(sorted(tags[it]))) for it in sorted(tags)}

    def _labels(self, name: str) -> list[Path]:
        """Return a subset's tables, those of all classes before those of the boxable ones."""
        files = self.root.glob(f"*{_OPEN_IMAGES_FILES[name]}-annotations-human-imagelabels*.csv")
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


class RamBenchmark(Layout):
    """A benchmark of the Recognize Anything Model (RAM) or of HiTag, in their `datasets` folders.

    `imgs` has the images. One file lists the tags, and another each image with its tags.
    """

    title = "RAM's benchmark"
    own_files = r"\w+(annots|cate_name|list)\.txt|\w+_(descriptions?|annots)\.json"

    def subsets(self) -> dict[str, Listing]:
        files = benchmark_files(self.root) if (self.root / "imgs").is_dir() else ()
        return {"test": Listing(files[:1], "imgs/")} if files else {}

    def read(self, name: str) -> dict[str, Truth]:
        annotations, tag_list = benchmark_files(self.root)
        names = read_lines(tag_list)
        known, numbered = set(names), dict(enumerate(names))
        truth = {}
        with parsing(annotations):
            if annotations.suffix == ".json":
                return _read_trees(annotations, numbered)
            for line in read_lines(annotations):
                image, *tags = line.split(",")
                if not known.issuperset(tags):  # ImageNet-Multi has indices, separated by spaces.
                    tags = [numbered[int(index)] for index in " ".join(tags).split()]
                path = f"imgs/{image}" if suffix_of(image) in SUFFIXES else f"imgs/{image}.jpg"
                truth[path] = Truth(tags=tuple(dict.fromkeys(tags)))
        return truth


def benchmark_files(root: Path) -> tuple[Path, ...]:
    """Return a folder's annotations and their tag list, or nothing if there is no such pair."""
    for ending in ("_annots_cate_name.txt", "_annots.txt", "_tree_annots.json"):
        for file in sorted(root.glob(f"*{ending}")):
            name = file.name.removesuffix(ending)
            # HiTag keeps its list for ImageNet-Multi in a folder of its own.
            folders = [root / ".." / name, root] if "cate_name" in ending else [root]
            for folder in folders:
                if (tag_list := folder / f"{name}_taglist.txt").is_file():
                    return file, tag_list
    return ()


def _read_trees(file: Path, names: dict[int, str]) -> dict[str, Truth]:
    """Read HiTag's tree of tags for each Open Images test image, whose path has no suffix."""

    def tags_in(node: dict[str, Any]) -> Iterator[str]:
        if node["cate_index"] != -1:  # an unnamed root
            yield names[node["cate_index"]]
        for child in node["children"]:
            yield from tags_in(child)

    return {
        f"imgs/test/{PurePosixPath(path).stem}.jpg": Truth(tags=tuple(tags_in(tree)))
        for path, tree in json.loads(read_text(file)).items()
    }
