"""CUB-200-2011, as unpacked from CUB_200_2011.tgz."""

from lightning_app.data.layouts.layout import Layout, Listing, Subset, Truth, parsing, read_lines
from lightning_app.taxonomy.class_names import plain_class_names

# GCD's Old classes are the known classes of the Semantic Shift Benchmark (Vaze et al. 2022). They
# are not in the download and cannot be derived. These are their numbers in classes.txt.
OLD_CLASSES = frozenset({
    1, 6, 8, 10, 12, 13, 16, 18, 19, 20, 24, 27, 28, 29, 31, 32, 35, 39, 40, 41, 43, 44, 45, 49, 51,
    52, 54, 56, 57, 62, 65, 68, 70, 71, 73, 75, 77, 78, 80, 81, 82, 83, 85, 88, 89, 90, 92, 94, 95,
    96, 98, 99, 100, 107, 112, 117, 120, 122, 124, 125, 127, 130, 132, 134, 135, 136, 137, 138, 142,
    144, 145, 147, 148, 150, 151, 155, 158, 159, 162, 163, 164, 167, 168, 169, 172, 173, 175, 177,
    178, 179, 180, 185, 187, 190, 191, 194, 197, 198, 199, 200,
})  # fmt: skip
_TABLES = ("images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt")


class Cub(Layout):
    """`images` has a folder for each species, and four tables give the classes and the subsets."""

    title = "CUB-200-2011"
    own_files = r"(attributes|parts)/.*|\w+\.txt|README"

    def subsets(self) -> dict[str, Listing]:
        has_tables = all((self.root / it).is_file() for it in _TABLES)
        return {"train": Listing(), "test": Listing()} if has_tables else {}

    def read(self, name: str) -> Subset:
        paths, folders, classes, is_training = map(self._table, _TABLES)
        names = plain_class_names(set(folders.values()))
        truth = {number: Truth(names[folder]) for number, folder in folders.items()}
        with parsing(self.root):
            wanted = [image for image in paths if (is_training[image] == "1") == (name == "train")]
            numbers = {f"images/{paths[image]}": int(classes[image]) for image in wanted}
            old = [path for path, number in numbers.items() if number in OLD_CLASSES]
            return Subset(
                {path: truth[number] for path, number in numbers.items()},
                old if name == "train" else None,
            )

    def _table(self, name: str) -> dict[int, str]:
        """Read lines of a number and a value."""
        with parsing(file := self.root / name):
            rows = (line.split(maxsplit=1) for line in read_lines(file))
            return {int(number): value for number, value in rows}
