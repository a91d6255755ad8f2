"""The tagging benchmarks of the Recognize Anything Model (RAM), on which HiTag is scored too.

They are the folders openimages_common_214, openimages_rare_200 and imagenet_multi in `datasets`
of its repository.
"""

from pathlib import Path

from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing, read_lines


class RamBenchmark(Layout):
    """`imgs` has the images. One file lists the tags, and another each image with its tags."""

    title = "RAM's benchmark"
    own_files = r"\w+(annots|list)\.txt|\w+_descriptions\.json"

    def subsets(self) -> dict[str, Listing]:
        files = self._files() if (self.root / "imgs").is_dir() else ()
        return {"test": Listing(files[:1], "imgs/")} if files else {}

    def read(self, name: str) -> Subset:
        annotations, tag_list = self._files()
        names = read_lines(tag_list)
        known, numbered = set(names), dict(enumerate(names))
        truth = {}
        with parsing(annotations):
            for line in read_lines(annotations):
                image, *tags = line.split(",")
                if not known.issuperset(tags):  # ImageNet-Multi has indices, separated by spaces.
                    tags = [numbered[int(index)] for index in " ".join(tags).split()]
                path = f"imgs/{image}" if suffix_of(image) in SUFFIXES else f"imgs/{image}.jpg"
                truth[path] = Truth(tags=tuple(dict.fromkeys(tags)))
        return Subset(truth)

    def _files(self) -> tuple[Path, ...]:
        """Return the annotations and their tag list, or nothing if there is no such pair."""
        for file in sorted(self.root.glob("*_annots.txt")):
            tag_list = file.with_name(file.name.replace("_annots.txt", "_taglist.txt"))
            if tag_list.is_file():
                return file, tag_list
        return ()
