"""COCO, and other data sets in its format: a folder of images and JSON files for each subset."""

import json
from pathlib import Path
from typing import Any

from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing

_KINDS = ("instances", "captions")


class Coco(Layout):
    """An image's tags are the categories of its objects, and its caption is its first one."""

    title = "COCO"
    own_files = r"(annotations/)?(instances|captions|person_keypoints|image_info)_[^/]+\.json"

    def subsets(self) -> dict[str, Listing]:
        files = [*self.root.glob("annotations/*_*.json"), *self.root.glob("*_*.json")]
        parts = (file.stem.partition("_") for file in files)
        return {
            name: Listing([file for kind in _KINDS if (file := self._file(kind, name))], folder)
            for name in sorted({name for kind, _, name in parts if kind in _KINDS and name})
            if (folder := self._folder(name)) is not None
        }

    def read(self, name: str) -> Subset:
        tags = _read_tags(file) if (file := self._file("instances", name)) else {}
        captions = _read_captions(file) if (file := self._file("captions", name)) else {}
        folder, images = self._folder(name), sorted(tags.keys() | captions.keys())
        return Subset(
            {f"{folder}{it}": Truth(None, tags.get(it), captions.get(it)) for it in images}
        )

    def _folder(self, name: str) -> str | None:
        """Return a subset's folder of images: its own, or else the one that holds its file."""
        for folder in (f"{name}/", f"images/{name}/"):
            if (self.root / folder).is_dir():
                return folder
        is_among_images = self.root.absolute().name == name
        return "" if is_among_images else "images/" if (self.root / "images").is_dir() else None

    def _file(self, kind: str, name: str) -> Path | None:
        files = (self.root / folder / f"{kind}_{name}.json" for folder in ("annotations", ""))
        return next(filter(Path.is_file, files), None)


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
