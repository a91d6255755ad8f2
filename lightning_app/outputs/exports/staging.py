"""What the export formats share: the atomic output folder, and reading the images to write."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tqdm import tqdm

from lightning_app.data.images import UnreadableImageError
from lightning_app.data.images.decoding import is_stretched
from lightning_app.data.images.formats import MAX_BYTES, SIGNATURE_BYTES, format_of, is_16_bit_png
from lightning_app.data.images.stripping import to_jpeg, without_metadata
from lightning_app.errors import InputError
from lightning_app.files import EXPORT_MARKER, hidden_folder
from lightning_app.outputs.exports.originals import Originals
from lightning_app.outputs.locating import GONE
from lightning_app.outputs.tables import write_skipped
from lightning_app.results.run import Skipped

FORMAT_VERSION = 1


def check_new_folder(out: Path) -> None:
    """Raise `InputError` unless `out` does not exist, or is an empty folder."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder: name a new one, or delete it first.")


@contextmanager
def staged_export(out: Path, left_out: Iterable[tuple[str, str]]) -> Iterator[tuple[Path, Skipped]]:
    """Yield a temporary folder and a list for skipped.csv, then rename the folder to `out`."""
    check_new_folder(out := out.resolve())
    with hidden_folder(out.parent) as stage:
        folder, skipped = stage / "export", list(left_out)
        folder.mkdir()
        (folder / EXPORT_MARKER).write_text(
            json.dumps({"version": FORMAT_VERSION}), encoding="utf-8"
        )
        yield folder, skipped
        write_skipped(folder, skipped)
        if out.exists():
            out.rmdir()
        folder.rename(out)


def exported_images(
    keys: Collection[str], originals: Originals, skipped: Skipped, link: bool, keep_metadata: bool
) -> Iterator[tuple[str, str, Path | bytes]]:
    """Yield each image's key, its extension, and either a file to link to or bytes to write.

    The extension is chosen from the content, since the libraries rely on it.

    Args:
        keys: The images to export.
        originals: Where they are.
        skipped: The images that cannot be read are appended to it.
        link: Whether to yield the files that need no conversion, instead of their bytes.
        keep_metadata: Whether the bytes keep their private metadata.
    """
    not_exported = dict.fromkeys(keys, GONE)
    with tqdm(desc="Exporting", total=len(keys), delay=1) as progress:
        for key in filter(originals.files.__contains__, keys if link else ()):
            if not _needs_conversion(head := _read_head(originals.files[key])):
                del not_exported[key]
                progress.update()
                yield key, f".{format_of(head)}", originals.files[key].absolute()
        for sample in originals.fetch(list(not_exported)):
            try:
                if _needs_conversion(sample.data):
                    data = to_jpeg(sample)
                else:
                    data = sample.data if keep_metadata else without_metadata(sample)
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


def _needs_conversion(data: bytes) -> bool:
    """Return whether other libraries would fail to read an image, or read it as a flat colour."""
    return format_of(data) not in {"jpg", "png", "webp", "bmp"} or is_stretched(data)


def _read_head(path: Path) -> bytes:
    """Read what `_needs_conversion` needs, or b"". `Originals.fetch` then gives the reason."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(SIGNATURE_BYTES)
                return head + file.read(MAX_BYTES) if is_16_bit_png(head) else head
    return b""


def as_utf8(text: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which Arrow and FiftyOne reject."""
    return text.encode(errors="backslashreplace").decode()
