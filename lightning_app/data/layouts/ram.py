"""The tagging benchmarks of the Recognize Anything Model (RAM), on which HiTag is scored too.

They are the folders openimages_common_214, openimages_rare_200 and imagenet_multi in `datasets`
of its repository. HiTag's `datasets` has its own imagenet_multi, and hier_openimage_common.
"""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing, read_lines
from lightning_app.files import read_text


class RamBenchmark(Layout):
    """`imgs` has the images. One file lists the tags, and another each image with its tags."""

    title = "RAM's benchmark"
    own_files = r"\w+(annots|cate_name|list)\.txt|\w+_(descriptions?|annots)\.json"

    def subsets(self) -> dict[str, Listing]:
        files = benchmark_files(self.root) if (self.root / "imgs").is_dir() else ()
        return {"test": Listing(files[:1], "imgs/")} if files else {}

    def read(self, name: str) -> Subset:
        annotations, tag_list = benchmark_files(self.root)
        names = read_lines(tag_list)
        known, numbered = set(names), dict(enumerate(names))
        truth = {}
        with parsing(annotations):
            if annotations.suffix == ".json":
                return Subset(_read_trees(annotations, numbered))
            for line in read_lines(annotations):
                image, *tags = line.split(",")
                if not known.issuperset(tags):  # ImageNet-Multi has indices, separated by spaces.
                    tags = [numbered[int(index)] for index in " ".join(tags).split()]
                path = f"imgs/{image}" if suffix_of(image) in SUFFIXES else f"imgs/{image}.jpg"
                truth[path] = Truth(tags=tuple(dict.fromkeys(tags)))
        return Subset(truth)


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
