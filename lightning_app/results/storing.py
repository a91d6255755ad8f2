"""Storing what the models found, so that decisions can be applied and undone without them.

The file is a NumPy archive of a `Run`'s arrays, and a JSON `header` with its other fields.
"""

import json
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from scipy.sparse import csr_array

from lightning_app.errors import InputError
from lightning_app.results.labels import Label
from lightning_app.results.run import Run
from lightning_app.strings import Strings

FORMAT_VERSION = 1
_LABEL_FIELDS = ("name", "synset", "definition", "confidence", "runners_up", "aliases", "ancestors")
_SPARSE_ARRAYS = ("data", "indices", "indptr")
_OPTIONAL_ARRAYS = ("outliers", "points")


def save_run(path: Path, run: Run) -> None:
    """Write a run, without its embeddings."""
    labels = [[getattr(label, name) for name in _LABEL_FIELDS] for label in run.labels]
    header = {
        "version": FORMAT_VERSION,
        "command": run.command,
        "labels": labels,
        "skipped": run.skipped,
    }
    arrays = {name: getattr(run.scores, name) for name in _SPARSE_ARRAYS}
    arrays |= {"keys": run.keys, "pictures": run.pictures, "header": json.dumps(header).encode()}
    arrays |= {name: it for name in _OPTIONAL_ARRAYS if (it := getattr(run, name)) is not None}
    np.savez(path, **arrays)


def load_run(path: Path) -> Run:
    """Read the file of `save_run`."""
    try:
        with np.load(path) as file:
            header = json.loads(file["header"].item())
            if header["version"] > FORMAT_VERSION:
                raise InputError(f"{path.parent} is from a newer imagetaxa: upgrade to read it.")
            keys, pictures = (Strings.from_bytes(file[name]) for name in ("keys", "pictures"))
            labels = [Label(*fields) for fields in header["labels"]]
            scores = csr_array(tuple(file[it] for it in _SPARSE_ARRAYS), (len(keys), len(labels)))
            optional = {name: file.get(name) for name in _OPTIONAL_ARRAYS}
            skipped = list(map(tuple, header["skipped"]))
    except (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        raise InputError(f"{path} is missing or damaged: run the command again.") from None
    return Run(header["command"], keys, pictures, labels, scores, skipped=skipped, **optional)
