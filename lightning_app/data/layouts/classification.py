"""Data sets that have a class for each image, and a published GCD split."""

import csv
import io
import os
import tarfile
from pathlib import Path

import numpy as np

from lightning_app.data.folder import Truth
from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.layout import Layout, Listing, parsing, read_lines
from lightning_app.errors import InputError
from lightning_app.taxonomy.class_names import SYNSET_NAME, plain_class_name, plain_class_names

# GCD's Old classes of CUB are the known classes of the Semantic Shift Benchmark (Vaze et al.
# 2022). They are not in the download and cannot be derived. These are their class numbers.
CUB_OLD_CLASSES = frozenset({
    1, 6, 8, 10, 12, 13, 16, 18, 19, 20, 24, 27, 28, 29, 31, 32, 35, 39, 40, 41, 43, 44, 45, 49, 51,
    52, 54, 56, 57, 62, 65, 68, 70, 71, 73, 75, 77, 78, 80, 81, 82, 83, 85, 88, 89, 90, 92, 94, 95,
    96, 98, 99, 100, 107, 112, 117, 120, 122, 124, 125, 127, 130, 132, 134, 135, 136, 137, 138, 142,
    144, 145, 147, 148, 150, 151, 155, 158, 159, 162, 163, 164, 167, 168, 169, 172, 173, 175, 177,
    178, 179, 180, 185, 187, 190, 191, 194, 197, 198, 199, 200,
})  # fmt: skip
_CUB_TABLES = ("images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt")
_DOGS_OLD_CLASSES = 60  # In SCD's code, the first half of the class numbers, which count from 1.
_KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC/"
_DEVKIT = "ILSVRC2012_devkit_t12"
_VAL_IMAGE = "ILSVRC2012_val_{:08d}.JPEG"
_CLASSES = 1000


class Cub(Layout):
    """CUB_200_2011.tgz unpacked: `images` has a folder for each species, beside four tables."""

    title = "CUB-200-2011"
    own_files = r"(attributes|parts)/.*|\w+\.txt|README"

    def subsets(self) -> dict[str, Listing]:
        has_tables = all((self.root / it).is_file() for it in _CUB_TABLES)
        return {"train": Listing(), "test": Listing()} if has_tables else {}

    def read(self, name: str) -> dict[str, Truth]:
        paths, folders, classes, is_training = map(self._table, _CUB_TABLES)
        names = plain_class_names(set(folders.values()))
        truth = {
            number: Truth(names[folder], is_old=name == "train" and number in CUB_OLD_CLASSES)
            for number, folder in folders.items()
        }
        with parsing(self.root):
            wanted = [image for image in paths if (is_training[image] == "1") == (name == "train")]
            return {f"images/{paths[image]}": truth[int(classes[image])] for image in wanted}

    def _table(self, name: str) -> dict[int, str]:
        """Read lines of a number and a value."""
        with parsing(file := self.root / name):
            rows = (line.split(maxsplit=1) for line in read_lines(file))
            return {int(number): value for number, value in rows}


class StanfordDogs(Layout):
    """images.tar and lists.tar unpacked: a folder for each breed, and a list for each subset."""

    title = "Stanford Dogs"
    own_files = r"Annotation/.*|(lists/)?(file|train|test)_(list|data)\.mat|README\.txt"

    def subsets(self) -> dict[str, Listing]:
        names = ("train", "test") if (self.root / "Images").is_dir() else ()
        return {name: Listing([file]) for name in names if (file := self._list(name)).is_file()}

    def read(self, name: str) -> dict[str, Truth]:
        truth = {}
        with parsing(file := self._list(name)):
            lists = _read_mat(file.read_bytes())
            for stem, number in zip(lists["annotation_list"], lists["labels"], strict=True):
                is_old = name == "train" and int(number) <= _DOGS_OLD_CLASSES
                breed = plain_class_name(str(stem).partition("/")[0])
                truth[f"Images/{stem}.jpg"] = Truth(breed, is_old=is_old)
        return truth

    def _list(self, name: str) -> Path:
        file = self.root / f"{name}_list.mat"
        return file if file.is_file() else self.root / "lists" / file.name


class ImageNet(Layout):
    """`train` has a folder for each synset. `val` has them too, or is flat as it is downloaded.

    The archives may be ILSVRC 2012's own, or Kaggle's. `train100` and `val100` have only the
    classes of GCD's ImageNet-100.
    """

    title = "ImageNet"
    own_files = (
        rf"{_DEVKIT}(/.*|\.tar\.gz)|meta\.bin|LOC_\w+\.\w+|ILSVRC/(Annotations|ImageSets)/.*"
    )

    def subsets(self) -> dict[str, Listing]:
        found = {split: Listing() for split in ("train", "val") if self._synsets(split)}
        if self._is_flat("val"):
            found["val"] = Listing(folder=self._folder("val"))
        return found | {f"{split}100": Listing() for split in found}

    def read(self, name: str) -> dict[str, Truth]:
        split = name.removesuffix("100")
        files = self._flat_files() if self._is_flat(split) else None
        synsets = sorted(files or self._synsets(split))
        if name != split:
            wanted = _imagenet_100()
            if missing := set(wanted).difference(synsets):
                raise InputError(
                    f"{self.root / self._folder(split)} lacks {len(missing)} of ImageNet-100's "
                    f"classes, such as {min(missing)}: unpack them there."
                )
            synsets = wanted
        # GCD splits ImageNet-100's training images, and SCD also the whole validation set.
        has_split = name == "train100" or (name == "val" and len(synsets) == _CLASSES)
        truth: dict[str, Truth] = {}
        for index, synset in enumerate(synsets):
            paths = files[synset] if files else self._class_files(split, synset)
            is_old = has_split and index < len(synsets) // 2
            truth |= dict.fromkeys(paths, Truth(plain_class_name(synset), is_old=is_old))
        return truth

    def _folder(self, split: str) -> str:
        return f"{_KAGGLE_IMAGES if (self.root / _KAGGLE_IMAGES).is_dir() else ''}{split}/"

    def _is_flat(self, split: str) -> bool:
        return (self.root / self._folder(split) / _VAL_IMAGE.format(1)).is_file()

    def _synsets(self, split: str) -> list[str]:
        folders = (self.root / self._folder(split)).glob("n[0-9]*")
        return [it.name for it in folders if SYNSET_NAME.fullmatch(it.name) and it.is_dir()]

    def _class_files(self, split: str, synset: str) -> list[str]:
        folder = f"{self._folder(split)}{synset}/"
        names = sorted(os.listdir(self.root / folder))  # noqa: PTH208
        return [folder + it for it in names if suffix_of(it) in SUFFIXES and not it.startswith(".")]

    def _flat_files(self) -> dict[str, list[str]]:
        """Return the sorted paths of the validation images, by synset."""
        folder = self._folder("val")
        files: dict[str, list[str]] = {}
        for name, synset in sorted(self._val_synsets().items()):
            files.setdefault(synset, []).append(folder + name)
        return files

    def _val_synsets(self) -> dict[str, str]:
        """Return each validation image's synset, by file name."""
        top = Path(f"{self.root.absolute().as_posix()}/".removesuffix(_KAGGLE_IMAGES))
        if (table := top / "LOC_val_solution.csv").is_file():
            with parsing(table):
                rows = csv.DictReader(read_lines(table))
                return {f"{it['ImageId']}.JPEG": it["PredictionString"].split()[0] for it in rows}
        for devkit in (top / _DEVKIT, top / f"{_DEVKIT}.tar.gz"):
            if devkit.exists():
                with parsing(devkit):
                    return _read_devkit(devkit)
        raise InputError(
            f"ImageNet's validation images have no labels in {top}: put {_DEVKIT}.tar.gz or "
            "LOC_val_solution.csv there."
        )


def _imagenet_100() -> list[str]:
    """Return the sorted synsets of GCD's ImageNet-100, which NumPy draws with the seed 0."""
    from timm.data import ImageNetInfo  # Imported late, because it imports torch.

    synsets = sorted(ImageNetInfo("imagenet-1k").label_names())
    return sorted(synsets[index] for index in np.random.RandomState(0).permutation(_CLASSES)[:100])


def _read_devkit(devkit: Path) -> dict[str, str]:
    """Return each validation image's synset. The devkit's class numbers are not in sorted order."""
    rows = _read_mat(_devkit_file(devkit, "meta.mat"))["synsets"].ravel()
    synsets = {int(row[0]): str(row[1]) for row in rows}
    classes = _devkit_file(devkit, "ILSVRC2012_validation_ground_truth.txt").split()
    return {_VAL_IMAGE.format(number): synsets[int(it)] for number, it in enumerate(classes, 1)}


def _devkit_file(devkit: Path, name: str) -> bytes:
    if devkit.is_dir():
        return (devkit / "data" / name).read_bytes()
    with tarfile.open(devkit) as archive:
        file = archive.extractfile(f"{_DEVKIT}/data/{name}")
        return file.read() if file else b""


def _read_mat(data: bytes) -> dict[str, np.ndarray]:
    """Return a MATLAB file's arrays by name, without their axes of length 1."""
    from scipy.io import loadmat  # Imported late, so that other folders open quickly.

    variables = loadmat(io.BytesIO(data), squeeze_me=True)
    return {name: np.atleast_1d(value) for name, value in variables.items()}
