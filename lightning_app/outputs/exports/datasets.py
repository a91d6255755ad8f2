"""Exporting a run as a FiftyOne data set or a torchvision ImageFolder."""

import io
import json
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.formats import SIGNATURE_BYTES, format_of
from lightning_app.errors import InputError
from lightning_app.files import EXPORT_MARKER, hidden_folder
from lightning_app.outputs.runs import Label, Run, most_specific
from lightning_app.outputs.tables import write_csv, write_skipped

FORMAT_VERSION = 1
_UNCONVERTED_FORMATS = {"jpg", "png", "webp", "bmp"}  # Any other format becomes a JPEG.
_UNSAFE_CHARACTERS = re.compile(r'[/\\:*?"<>|\0-\x1f\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.IGNORECASE)
_MAX_NAME_BYTES = 200  # File systems allow 255, which must include the number and the extension.

Skipped = list[tuple[str, str]]  # key, reason


@dataclass(frozen=True)
class Originals:
    """Access to the images that a run was made from."""

    files: Mapping[str, Path]  # by key, for the images that are files
    fetch: Callable[[Collection[str]], Iterable[Sample]]  # reads samples by key


def write_fiftyone(run: Run, originals: Originals, out: Path) -> Skipped:
    """Export a run to the new folder `out`, as a FiftyOneImageClassificationDataset.

    Each image has one Classification for `discover`, or a list of them for `tag`.

    Returns:
        The key of each image that was not exported, and the reason.
    """
    labels, names = {}, _UniqueNames()
    with _staged_export(out) as (folder, skipped):
        (folder / "data").mkdir()
        for key, suffix, content in _exported_images(run.labels, originals, skipped):
            stem = names.claim(PurePosixPath(key).stem)
            _link_or_write(content, folder / "data" / f"{stem}{suffix}")
            image_labels = [_classification(key, label) for label in run.labels[key]]
            labels[stem] = image_labels if run.command == "tag" else image_labels[0]
        classes = sorted(
            {label.name for image_labels in run.labels.values() for label in image_labels}
        )
        document = json.dumps({"classes": classes, "labels": labels})
        (folder / "labels.json").write_text(document, encoding="utf-8")
    return skipped


def write_image_folder(run: Run, originals: Originals, out: Path) -> Skipped:
    """Export a run to the new folder `out`, with a sub-folder for each class.

    An image is placed in the folder of each of its most specific labels.

    Returns:
        The key of each image that was not exported, and the reason.
    """
    specific = {key: most_specific(labels) for key, labels in run.labels.items() if labels}
    if not specific:
        raise InputError("No image has a tag, so there is no class: tag with a lower threshold.")
    classes, stems, rows = _UniqueNames(), _UniqueNames(), []
    names = sorted({label.name for labels in specific.values() for label in labels})
    folders = {name: classes.claim(name) for name in ["index.csv", "skipped.csv", *names]}
    with _staged_export(out) as (folder, skipped):
        skipped += [(key, "it has no tag") for key in run.labels if key not in specific]
        for key, suffix, content in _exported_images(specific, originals, skipped):
            stem = stems.claim(PurePosixPath(key).stem)
            for label in specific[key]:
                file = f"{folders[label.name]}/{stem}{suffix}"
                (folder / file).parent.mkdir(exist_ok=True)
                _link_or_write(content, folder / file)
                rows.append((file, key, label.name, label.score))
        write_csv(folder / "index.csv", ["file", "key", "name", "score"], sorted(rows))
    return skipped


@contextmanager
def _staged_export(out: Path) -> Iterator[tuple[Path, Skipped]]:
    """Yield a temporary folder and a list for skipped.csv, then rename the folder to `out`."""
    out = out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder: name a new one, or delete it first.")
    with hidden_folder(out.parent) as stage:
        folder, skipped = stage / "export", Skipped()
        folder.mkdir()
        (folder / EXPORT_MARKER).write_text(
            json.dumps({"version": FORMAT_VERSION}), encoding="utf-8"
        )
        yield folder, skipped
        write_skipped(folder, skipped)
        if out.exists():
            out.rmdir()
        folder.rename(out)


def _exported_images(
    keys: Collection[str], originals: Originals, skipped: Skipped
) -> Iterator[tuple[str, str, Path | bytes]]:
    """Yield each image's key, its extension, and either a file to link to or bytes to write.

    The extension is chosen from the content, since both libraries rely on it. Images that cannot be
    read are appended to `skipped`.
    """
    not_exported = dict.fromkeys(keys, "no longer among the images")
    with tqdm(desc="Exporting", total=len(keys), delay=1) as progress:
        for key in filter(originals.files.__contains__, keys):
            if (suffix := format_of(_read_signature(originals.files[key]))) in _UNCONVERTED_FORMATS:
                del not_exported[key]
                progress.update()
                yield key, f".{suffix}", originals.files[key].absolute()
        for sample in originals.fetch(list(not_exported)):
            try:
                data = (
                    sample.data
                    if format_of(sample.data) in _UNCONVERTED_FORMATS
                    else _to_jpeg(sample)
                )
            except UnreadableImageError as error:
                not_exported[sample.key] = str(error)
                continue
            del not_exported[sample.key]
            progress.update()
            yield sample.key, f".{format_of(data)}", data
    if len(not_exported) == len(keys):
        example = " ({}: {})".format(*min(not_exported.items())) if not_exported else ""
        raise InputError(f"None of the run's images can be read{example}: restore the files.")
    skipped += not_exported.items()


def _read_signature(path: Path) -> bytes:
    """Return a file's first bytes, or b"" on failure. `Originals.fetch` then gives the reason."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(SIGNATURE_BYTES)
    return b""


def _to_jpeg(sample: Sample) -> bytes:
    sample.decode().save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def _link_or_write(content: Path | bytes, path: Path) -> None:
    if isinstance(content, Path):
        try:
            path.symlink_to(content)
        except OSError:  # Windows allows links only in Developer Mode, and exFAT has none.
            shutil.copyfile(content, path)
    else:
        path.write_bytes(content)


def _classification(key: str, label: Label) -> dict[str, object]:
    # FiftyOne's database accepts only valid UTF-8, and a file name may not be.
    attributes = {"path": label.path, "key": key.encode(errors="backslashreplace").decode()}
    return {"label": label.name, "confidence": label.score, "attributes": attributes}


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
