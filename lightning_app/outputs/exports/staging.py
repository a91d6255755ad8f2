"""What the export formats share: the data set, the atomic output folder, and the images."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import UnreadableImageError
from lightning_app.data.images.decoding import is_stretched
from lightning_app.data.images.formats import MAX_BYTES, SIGNATURE_BYTES, format_of, is_16_bit_png
from lightning_app.data.images.stripping import to_jpeg, without_metadata
from lightning_app.data.sources import Source, image_files
from lightning_app.errors import InputError
from lightning_app.files import EXPORT_MARKER, hidden_folder
from lightning_app.outputs.locating import GONE
from lightning_app.outputs.tables import write_skipped
from lightning_app.results.decisions import TagPath
from lightning_app.results.run import Scored, Skipped

FORMAT_VERSION = 1


@dataclass(frozen=True)
class DataSet:
    """Labelled images to export."""

    labels: Mapping[str, Sequence[Scored]]  # by key, the highest score first
    multi_label: bool  # If not, each image has exactly one label.
    splits: Mapping[str, str] = field(default_factory=dict)  # by key, or empty if it is not split
    left_out: Sequence[tuple[str, str]] = ()  # the key of each other image, and the reason
    keep_metadata: bool = False  # whether copies of the images keep their private metadata

    @cached_property
    def class_names(self) -> dict[TagPath, str]:
        """Each label's name by its path. Tags that share a name get their paths: `dog > Max`."""
        paths = {label.path for labels in self.labels.values() for label in labels}
        counts = Counter(path[-1] for path in paths)
        return {path: path[-1] if counts[path[-1]] == 1 else " > ".join(path) for path in paths}

    def classes(self) -> list[str]:
        return sorted(set(self.class_names.values()))


def check_new_folder(out: Path) -> None:
    """Raise `InputError` unless `out` is new, or holds at most a killed export's leftovers."""
    if out.exists() and (not out.is_dir() or set(out.iterdir()) - set(out.glob(".partial-*"))):
        raise InputError(f"{out} is not an empty folder: name a new one, or delete it first.")


@contextmanager
def staged_export(out: Path, left_out: Iterable[tuple[str, str]]) -> Iterator[tuple[Path, Skipped]]:
    """Yield a temporary folder and a list for skipped.csv, then move the files to `out`.

    Every format returns that list: the key of each image that was not exported, and the reason.
    """
    check_new_folder(out := out.resolve())
    with hidden_folder(out if out.exists() else out.parent) as stage:
        folder, skipped = stage / "export", list(left_out)
        folder.mkdir()
        (folder / EXPORT_MARKER).write_text(json.dumps({"version": FORMAT_VERSION}))
        yield folder, skipped
        write_skipped(folder, skipped)
        if out.exists():  # Keep it: it may be private, a mount point or the working folder.
            check_new_folder(out)  # Another export may have filled it.
            for path in sorted(folder.iterdir()):
                path.rename(out / path.name)
        else:
            folder.rename(out)


def exported_images(
    data: DataSet, source: Source, skipped: Skipped, link_in: Path | None = None
) -> Iterator[tuple[str, str, Path | bytes]]:
    """Yield each image's key, its extension, and either a file to link to or bytes to write.

    The extension is chosen from the content, since the libraries rely on it.

    Images that cannot be read are appended to `skipped`. If the folder `link_in` allows links,
    files that need no conversion are yielded as paths.
    """
    keys, can_link = data.labels, link_in and _can_link(link_in)
    not_exported, files = dict.fromkeys(keys, GONE), image_files(source)
    with tqdm(desc="Exporting", total=len(keys), delay=1) as progress:
        for key in filter(files.__contains__, keys if can_link else ()):
            if not _needs_conversion(head := _read_head(files[key])):
                del not_exported[key]
                progress.update()
                yield key, f".{format_of(head)}", files[key].absolute()
        # A folder would read any key, and one from an edited table could point outside it.
        known = files if isinstance(source, ImageFolder) else not_exported
        for sample in source.fetch([key for key in not_exported if key in known]):
            try:
                if _needs_conversion(sample.data):
                    content = to_jpeg(sample)
                else:
                    content = sample.data if data.keep_metadata else without_metadata(sample)
            except UnreadableImageError as error:
                not_exported[sample.key] = str(error)
                continue
            del not_exported[sample.key]
            progress.update()
            yield sample.key, f".{format_of(content)}", content
    if len(not_exported) == len(keys):
        example = " ({}: {})".format(*min(not_exported.items())) if not_exported else ""
        raise InputError(f"None of the run's images can be read{example}: restore the files.")
    skipped += not_exported.items()


def _can_link(folder: Path) -> bool:
    try:
        (folder / "link").symlink_to("target")
    except OSError:  # Windows allows links only in Developer Mode, and exFAT has none.
        return False
    (folder / "link").unlink()
    return True


def _needs_conversion(data: bytes) -> bool:
    """Return whether other libraries would fail to read an image, or read it as a flat colour."""
    return format_of(data) not in {"jpg", "png", "webp", "bmp"} or is_stretched(data)


def _read_head(path: Path) -> bytes:
    """Read what `_needs_conversion` needs, or b"". `Source.fetch` then gives the reason."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(SIGNATURE_BYTES)
                return head + file.read(MAX_BYTES) if is_16_bit_png(head) else head
    return b""
