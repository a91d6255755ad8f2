"""ImageNet (ILSVRC 2012), as unpacked from its own archives or from Kaggle's."""

import csv
import os
import tarfile
from pathlib import Path

import numpy as np

from lightning_app.data.images.formats import SUFFIXES, suffix_of
from lightning_app.data.layouts.layout import (
    Layout,
    Listing,
    Subset,
    Truth,
    parsing,
    read_lines,
    read_mat,
)
from lightning_app.errors import InputError
from lightning_app.taxonomy.class_names import SYNSET_NAME, plain_class_name

_KAGGLE_IMAGES = "ILSVRC/Data/CLS-LOC/"
_DEVKIT = "ILSVRC2012_devkit_t12"
_VAL_IMAGE = "ILSVRC2012_val_{:08d}.JPEG"
_CLASSES = 1000


class ImageNet(Layout):
    """`train` has a folder for each synset. `val` has them too, or is flat as it is downloaded.

    `train100` and `val100` have only the classes of GCD's ImageNet-100.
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

    def read(self, name: str) -> Subset:
        split = name.removesuffix("100")
        files = self._flat_files() if self._is_flat(split) else None
        synsets = sorted(files or self._synsets(split))
        if name != split:
            wanted = imagenet_100()
            if missing := set(wanted).difference(synsets):
                raise InputError(
                    f"{self.root / self._folder(split)} lacks {len(missing)} of ImageNet-100's "
                    f"classes, such as {min(missing)}: unpack them there."
                )
            synsets = wanted
        truth: dict[str, Truth] = {}
        old: list[str] = []  # the images of GCD's "old" classes, which are the first half
        for index, synset in enumerate(synsets):
            paths = files[synset] if files else self._class_files(split, synset)
            truth |= dict.fromkeys(paths, Truth(plain_class_name(synset)))
            old += paths if index < len(synsets) // 2 else []
        # GCD splits ImageNet-100's training images, and SCD also the whole validation set.
        has_split = name == "train100" or (name == "val" and len(synsets) == _CLASSES)
        return Subset(truth, old if has_split else None)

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


def imagenet_100() -> list[str]:
    """Return the sorted synsets of GCD's ImageNet-100, which NumPy draws with the seed 0."""
    from timm.data import ImageNetInfo  # Imported late, because it imports torch.

    synsets = sorted(ImageNetInfo("imagenet-1k").label_names())
    return sorted(synsets[index] for index in np.random.RandomState(0).permutation(_CLASSES)[:100])


def _read_devkit(devkit: Path) -> dict[str, str]:
    """Return each validation image's synset. The devkit's class numbers are not in sorted order."""
    rows = read_mat(_devkit_file(devkit, "meta.mat"))["synsets"].ravel()
    synsets = {int(row[0]): str(row[1]) for row in rows}
    classes = _devkit_file(devkit, "ILSVRC2012_validation_ground_truth.txt").split()
    return {_VAL_IMAGE.format(number): synsets[int(it)] for number, it in enumerate(classes, 1)}


def _devkit_file(devkit: Path, name: str) -> bytes:
    if devkit.is_dir():
        return (devkit / "data" / name).read_bytes()
    with tarfile.open(devkit) as archive:
        file = archive.extractfile(f"{_DEVKIT}/data/{name}")
        return file.read() if file else b""
