"""TIFF files: their pages and tags, camera raw files, and high bit depths."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags

from lightning_app.data.images.containers import TiffEntry, TiffStructure
from lightning_app.data.images.formats import UnreadableImageError, check_pixels

_Tag = ExifTags.Base
WHITE_IS_ZERO, _RGB = 0, 2  # photometric interpretations
_SENSOR_DATA = {(32803,), (34892,)}  # CFA and LinearRaw
_PREVIEWS = {(1,), (0x10001,)}  # values of NewSubfileType
_LAYOUT_TAGS = _Tag.ImageWidth, _Tag.ImageLength, _Tag.PhotometricInterpretation, _Tag.ColorMap
_OLD_JPEG = (6,)  # a compression whose tables are outside the strips
# The tags that describe the pixels: size and layout, orientation, compression, and colour.
_DECODING_TAGS = {*range(254, 267), 273, 274, *range(277, 285), 292, 293, 296, 301}
_DECODING_TAGS |= {*range(317, 326), 330, 332, *range(338, 342), 347, *range(529, 533), 34675}


def is_camera_raw(data: bytes) -> bool:
    """Return whether a TIFF's first directory has sensor data, or only points to the main image."""
    tiff = TiffStructure(memoryview(data))
    tags, _ = tiff.directory(tiff.first)
    is_pointer = _is_preview(tiff, tags) or _Tag.ImageWidth not in tags
    is_sensor_data = tiff.numbers(tags.get(_Tag.PhotometricInterpretation)) in _SENSOR_DATA
    is_big_tiff = tiff.offset.size == 8
    return is_sensor_data or (is_pointer and _Tag.SubIFDs in tags and not is_big_tiff)


def main_page(data: bytes) -> tuple[int, bool]:
    """Return the index of the page to read, and whether it is grey or RGB of more than 8 bits.

    It is the second page if the first is marked as a thumbnail, as some scanners do.
    """
    tiff = TiffStructure(memoryview(data))
    tags, following = tiff.directory(tiff.first)
    index = 1 if following and _is_preview(tiff, tags) else 0
    if index:
        tags, _ = tiff.directory(following)
    bits = max(tiff.numbers(tags.get(_Tag.BitsPerSample)), default=1)
    return index, bits > 8 and tiff.numbers(tags.get(_Tag.PhotometricInterpretation)) <= (_RGB,)


def read_values(data: bytes) -> tuple[np.ndarray, dict[int, Any]]:
    """Return the main page's grey or RGB values [H, W, C] with any alpha, and its decoding tags."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages[main_page(data)[0]].aspage()
        check_pixels(page.imagewidth, page.imagelength)
        if page.nbytes > 2 << 30:
            raise UnreadableImageError("unpacked, it is larger than 2 GiB: save a smaller copy")
        has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in {1, 2, 3}
        if page.photometric > _RGB or page.axes not in {"YX", "YXS", "SYX"} or not has_codec:
            raise UnreadableImageError(
                "this kind of TIFF is not supported: save it in 8 or 16 bits"
            )
        values = np.atleast_3d(page.asarray(maxworkers=1))
        tags = {tag.code: tag.value for tag in page.tags if tag.code in _DECODING_TAGS}
    values = np.moveaxis(values, 0, -1) if page.axes == "SYX" else values
    colours, has_alpha = 3 if page.photometric == _RGB else 1, page.extrasamples[:1] in {(1,), (2,)}
    return values[..., : colours + has_alpha], tags


def coded_pixels(file: memoryview) -> list[memoryview]:
    """Return the size, palette and pixel data of each image that is not marked as a preview."""
    tiff, pieces = TiffStructure(file), []
    for tags in _directories(tiff).values():
        if _is_preview(tiff, tags):
            continue
        if pixels := [file[strip] for strip in _strips(tiff, tags)]:
            if not all(pixels):  # The file is truncated.
                return []
            layout = [tiff.numbers(tags.get(tag)) for tag in _LAYOUT_TAGS]
            pieces += [memoryview(repr(layout).encode()), *pixels]
    return pieces


def blank_metadata(file: memoryview) -> bytes:
    """Copy the pixels and the tags that decode them into a file of zeros, at the same offsets."""
    tiff, copy = TiffStructure(file), bytearray(len(file))
    places = [slice(2 * tiff.offset.size)]  # the header
    for start, tags in _directories(tiff).items():
        if tiff.numbers(tags.get(_Tag.Compression)) == _OLD_JPEG:
            raise ValueError("The pixels cannot be separated from the metadata.")
        kept = [entry for tag, entry in tags.items() if tag in _DECODING_TAGS]
        _, following = tiff.directory(start)
        records = b"".join(entry.whole for entry in kept)
        directory = tiff.count.pack(len(kept)) + records + tiff.offset.pack(following)
        copy[start : start + len(directory)] = directory
        places += _strips(tiff, tags)
        places += [entry.value for entry in kept if len(file[entry.value]) > tiff.offset.size]
    if sum(len(file[place]) for place in places) > 8 * len(file):
        raise ValueError("The strips overlap.")
    for place in places:
        copy[place] = file[place]
    return bytes(copy)


def _directories(tiff: TiffStructure) -> dict[int, dict[int, TiffEntry]]:
    """Return the tags of every page and sub-image, by the position of its directory."""
    found: dict[int, dict[int, TiffEntry]] = {}
    waiting, records = [tiff.first], 0
    while waiting:
        if (start := waiting.pop()) and start not in found:
            found[start], following = tiff.directory(start)
            sub_images = tiff.numbers(found[start].get(_Tag.SubIFDs))
            waiting += [following, *reversed(sub_images)]
            if (records := records + len(found[start]) + len(sub_images)) > len(tiff.data):
                raise ValueError("The directories overlap.")
    return found


def _strips(tiff: TiffStructure, tags: dict[int, TiffEntry]) -> list[slice]:
    """Return the locations of a directory's strips or tiles."""
    offsets = tiff.numbers(tags.get(_Tag.TileOffsets) or tags.get(_Tag.StripOffsets))
    sizes = tiff.numbers(tags.get(_Tag.TileByteCounts) or tags.get(_Tag.StripByteCounts))
    return [slice(start, start + size) for start, size in zip(offsets, sizes, strict=True)]


def _is_preview(tiff: TiffStructure, tags: dict[int, TiffEntry]) -> bool:
    return tiff.numbers(tags.get(_Tag.NewSubfileType)) in _PREVIEWS
