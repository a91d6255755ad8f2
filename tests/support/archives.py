"""Tar archives made from each member's name and bytes."""

import io
import tarfile


def tar_bytes(members, mode="w"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write_tar(path, members):
    path.write_bytes(tar_bytes(members, "w" if path.suffix == ".tar" else "w:gz"))
    return path
