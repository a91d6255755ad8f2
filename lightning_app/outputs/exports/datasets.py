"""A run as a folder that another library loads: FiftyOne, or torchvision's ImageFolder."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.images.formats import HEAD, format_of
from lightning_app.errors import InputError
from lightning_app.files import EXPORT_MARKER, hidden_folder
from lightning_app.outputs.runs import Label, Run, most_specific
from lightning_app.outputs.tables import write_csv, write_skipped

FORMAT_VERSION = 1
_AS_THEY_ARE = {"jpg", "png", "webp", "bmp"}  # Any other format becomes a JPEG.
_UNSAFE = re.compile(r'[/\\:*?"<>|\0-\x1f\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.IGNORECASE)
_MOST_BYTES = 200  # A name may have 255, with its number and its extension.

Skipped = list[tuple[str, str]]  # key, reason


@dataclass(frozen=True)
class Originals:
    files: Mapping[str, Path]  # by key, for the images that are files
    fetch: Callable[[Collection[str]], Iterable[Sample]]


def write_fiftyone(run: Run, originals: Originals, out: Path) -> Skipped:
    """As FiftyOneImageClassificationDataset: one Classification an image, or a list for tags."""
    labels, names = {}, _Names()
    with _export(out) as (folder, skipped):
        (folder / "data").mkdir()
        for key, suffix, content in _images(run.labels, originals, skipped):
            stem = names.claim(PurePosixPath(key).stem)
            _place(content, folder / "data" / f"{stem}{suffix}")
            own = [_classification(key, label) for label in run.labels[key]]
            labels[stem] = own if run.command == "tag" else own[0]
        classes = sorted({label.name for own in run.labels.values() for label in own})
        document = json.dumps({"classes": classes, "labels": labels})
        (folder / "labels.json").write_text(document, encoding="utf-8")
    return skipped


def write_image_folder(run: Run, originals: Originals, out: Path) -> Skipped:
    """A folder for each name. An image lies under each of its most specific tags."""
    specific = {key: most_specific(labels) for key, labels in run.labels.items() if labels}
    if not specific:
        raise InputError("No image has a tag, so there is no class: tag with a lower threshold.")
    classes, stems, rows = _Names(), _Names(), []
    names = sorted({label.name for labels in specific.values() for label in labels})
    folders = {name: classes.claim(name) for name in ["index.csv", "skipped.csv", *names]}
    with _export(out) as (folder, skipped):
        skipped += [(key, "it has no tag") for key in run.labels if key not in specific]
        for key, suffix, content in _images(specific, originals, skipped):
            stem = stems.claim(PurePosixPath(key).stem)
            for label in specific[key]:
                file = f"{folders[label.name]}/{stem}{suffix}"
                (folder / file).parent.mkdir(exist_ok=True)
                _place(content, folder / file)
                rows.append((file, key, label.name, label.score))
        write_csv(folder / "index.csv", ["file", "key", "name", "score"], sorted(rows))
    return skipped


@contextmanager
def _export(out: Path) -> Iterator[tuple[Path, Skipped]]:
    """Yield a hidden folder that becomes `out` in one step, and the list for its skipped.csv."""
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


def _images(
    keys: Collection[str], originals: Originals, skipped: Skipped
) -> Iterator[tuple[str, str, Path | bytes]]:
    """Each image's key, its extension, and the file to link to or else the bytes to write.

    The extension follows the content, since both libraries go by it.
    """
    left = dict.fromkeys(keys, "no longer among the images")
    with tqdm(desc="Exporting", total=len(keys), delay=1) as progress:
        for key in filter(originals.files.__contains__, keys):
            if (suffix := format_of(_head(originals.files[key]))) in _AS_THEY_ARE:
                del left[key]
                progress.update()
                yield key, f".{suffix}", originals.files[key].absolute()
        for sample in originals.fetch(list(left)):
            try:
                data = sample.data if format_of(sample.data) in _AS_THEY_ARE else _jpeg(sample)
            except UnreadableImageError as error:
                left[sample.key] = str(error)
                continue
            del left[sample.key]
            progress.update()
            yield sample.key, f".{format_of(data)}", data
    if len(left) == len(keys):
        example = " ({}: {})".format(*min(left.items())) if left else ""
        raise InputError(f"None of the run's images can be read{example}: put them back.")
    skipped += left.items()


def _head(path: Path) -> bytes:
    """Empty if it cannot be read. Fetching it will then say why."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(HEAD)
    return b""


def _jpeg(sample: Sample) -> bytes:
    sample.decode().save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def _place(content: Path | bytes, path: Path) -> None:
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_bytes(content)


def _classification(key: str, label: Label) -> dict[str, object]:
    # FiftyOne's database takes only valid UTF-8, which a file's name need not be.
    attributes = {"path": label.path, "key": key.encode(errors="backslashreplace").decode()}
    return {"label": label.name, "confidence": label.score, "attributes": attributes}


class _Names:
    """File names that are never paths, and that differ even where letter case does not count."""

    def __init__(self) -> None:
        self._claims: Counter[str] = Counter()

    def claim(self, text: str) -> str:
        short = _UNSAFE.sub("_", text).encode()[:_MOST_BYTES].decode(errors="ignore")
        base = name = _WINDOWS_DEVICE.sub("_", short.rstrip(". ")) or "_"
        while self._claims[_folded(name)]:
            self._claims[_folded(base)] += 1
            name = f"{base}-{self._claims[_folded(base)]}"
        self._claims[_folded(name)] = 1
        return name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
