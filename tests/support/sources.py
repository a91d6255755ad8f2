"""Folders of files, and what a source reads from them."""

from lightning_app.data.sources import open_source


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def keys(images):
    return [sample.key for sample in open_source(images).read()]


def reasons(images):
    return {sample.key: sample.error for sample in open_source(str(images)).read()}
