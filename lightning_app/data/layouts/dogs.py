"""Stanford Dogs, as unpacked from images.tar and lists.tar."""

from pathlib import Path

from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing, read_mat
from lightning_app.taxonomy.class_names import plain_class_name

_OLD_CLASSES = 60  # In SCD's code, the first half of the class numbers, which count from 1.


class StanfordDogs(Layout):
    """`Images` has a folder for each breed, and two MATLAB files list the subsets."""

    title = "Stanford Dogs"
    own_files = r"Annotation/.*|(lists/)?(file|train|test)_(list|data)\.mat|README\.txt"

    def subsets(self) -> dict[str, Listing]:
        names = ("train", "test") if (self.root / "Images").is_dir() else ()
        return {name: Listing([file]) for name in names if (file := self._list(name)).is_file()}

    def read(self, name: str) -> Subset:
        with parsing(file := self._list(name)):
            lists = read_mat(file.read_bytes())
            paths = [f"Images/{stem}.jpg" for stem in lists["annotation_list"]]
            numbers = dict(zip(paths, map(int, lists["labels"]), strict=True))
        breeds = {path: path.split("/")[1] for path in paths}
        truth = {breed: Truth(plain_class_name(breed)) for breed in set(breeds.values())}
        old = [path for path in paths if numbers[path] <= _OLD_CLASSES]
        return Subset({it: truth[breeds[it]] for it in paths}, old if name == "train" else None)

    def _list(self, name: str) -> Path:
        file = self.root / f"{name}_list.mat"
        return file if file.is_file() else self.root / "lists" / file.name
