"""Large photos are read, and oversized files are rejected, within a memory limit."""

import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from tests.support.photo_forms import dng, saved, tiff

# The memory limit is in addition to the process's size after its imports.
CAPPED = """
import json, resource, sys
import rawpy, tifffile
from lightning_app.data.sources import open_source
from lightning_app.data.images import UnreadableImageError

with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (int(sys.argv[2]) << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
outcomes = {}
for sample in open_source(sys.argv[1]).read():
    try:
        outcomes[sample.key] = sample.decode(at_least=256).size
    except UnreadableImageError as error:
        outcomes[sample.key] = str(error)
print(json.dumps(outcomes))
"""


def read_capped(images, megabytes):
    """Decode images in a memory-limited process. Return each one's size or error, by key."""
    command = [sys.executable, "-c", CAPPED, str(images), str(megabytes)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    return json.loads(done.stdout)


def black_png(width, height, rows):
    """Return an 8-bit grey PNG with transparency, which has pixel data for only `rows` rows."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    packer = zlib.compressobj(1)
    data = b"".join(packer.compress(bytes(width + 1)) for _ in range(rows)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    ending = chunk(b"tRNS", b"\0\0") + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + header + ending


def with_declared_size(data, side):
    """Overwrite the declared width and height of a 64 × 64 TIFF with `side`."""
    for tag in (256, 257):
        data = data.replace(
            struct.pack("<HHII", tag, 4, 1, 64), struct.pack("<HHII", tag, 4, 1, side)
        )
    return data


def sparse_tar(path, sizes, kind=tarfile.REGTYPE):
    with path.open("wb") as file:
        for name, size in sizes.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = size, kind
            file.write(info.tobuf())
            file.seek(size + -size % 512, io.SEEK_CUR)
        file.write(bytes(1024))
    return path


def test_large_photos_are_reduced_early(tmp_path):
    Image.new("L", (16320, 12240)).save(tmp_path / "200.jpg")
    (tmp_path / "100.png").write_bytes(black_png(10000, 10000, 10000))
    # At full size in RGB they would take 800 and 400 MB.
    assert read_capped(tmp_path, 200) == {"100.png": [257, 257], "200.jpg": [408, 306]}


def test_oversized_files_are_rejected_without_being_read(tmp_path):
    jpeg = saved(Image.new("RGB", (64, 64)), "JPEG")
    files = {
        "a.png": black_png(17400, 17400, 1),
        "b.jpg": jpeg.replace(struct.pack(">BHH", 8, 64, 64), struct.pack(">BHH", 8, 65000, 65000)),
        "c.gif": saved(Image.new("P", (64, 64)), "GIF").replace(b"\x40\0\x40\0", b"\xff" * 4),
        "d.tif": with_declared_size(tiff(np.zeros((64, 64, 3), np.float32)), 20000),
        "e.dng": with_declared_size(dng(np.zeros((64, 64, 3))), 20000),
    }
    for name, data in (files | {"huge.jpg": jpeg, "film.mp4": b""}).items():
        (tmp_path / name).write_bytes(data)
    os.truncate(tmp_path / "huge.jpg", 2**30 + 1)
    os.truncate(tmp_path / "film.mp4", 2**29)
    (tmp_path / "within.png").write_bytes(black_png(17300, 17300, 1))
    assert read_capped(tmp_path, 50) == {
        **dict.fromkeys(files, "it has more than 300 megapixels: save a smaller copy"),
        "huge.jpg": "it is larger than 1 GiB: save a smaller copy",
        "film.mp4": "not an image",
        "within.png": "there is not enough memory to decode it",
    }


def test_oversized_tar_members_are_rejected_without_being_read(tmp_path):
    sizes = {"a.jpg": 2**30 + 1, "b.jpg": 1, "b.json": 2**29, "c.jpg": 1, "c.npy": 2**29}
    assert read_capped(sparse_tar(tmp_path / "s.tar", sizes), 50) == {
        "s.tar/a": "it is larger than 1 GiB: save a smaller copy",
        "s.tar/b": "its .json is larger than 16 MiB",
        "s.tar/c": "not an image",
    }


def test_an_oversized_tar_header_is_rejected_without_being_read(tmp_path):
    path = sparse_tar(tmp_path / "s.tar", {"long name": 2**30}, tarfile.GNUTYPE_LONGNAME)
    with pytest.raises(InputError, match="a header is too large"):
        len(open_source(str(path)))
