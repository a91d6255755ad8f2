"""The exports load in the real FiftyOne, which is too large to be a dependency.

Set FIFTYONE_PYTHON to an interpreter that has it, with `mongod` in its package's db/bin.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from lightning_app.data.folder import ImageFolder
from lightning_app.outputs.exports.datasets import write_fiftyone
from lightning_app.outputs.exports.staging import DataSet
from lightning_app.results.run import Scored

pytestmark = pytest.mark.skipif("FIFTYONE_PYTHON" not in os.environ, reason="needs FiftyOne")

LOAD = """
import json, pathlib, sys
import fiftyone as fo

for folder in sys.argv[1:]:
    data = fo.Dataset.from_dir(
        folder, fo.types.FiftyOneImageClassificationDataset, label_field="found", progress=False
    )
    data.compute_metadata(progress=False, skip_failures=False, num_workers=1)
    pathlib.Path(folder + ".json").write_text(json.dumps([sample.to_dict() for sample in data]))
"""


def test_fiftyone_loads_categories_and_tags(tmp_path, picture):
    keys = ["a/IMG.v1.png", "b/IMG.v1.png", "b/IMG.v1.tif"]
    files = {key: tmp_path / key for key in keys}
    for key, file in files.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(picture("red", format="TIFF" if "tif" in key else "PNG"))
    animal, dog = Scored(("animal",), 0.75), Scored(("animal", "<b>犬/1</b>"), 0.5)
    originals = ImageFolder(tmp_path, keys)
    runs = {
        "discover": [[dog], [animal], [Scored(("1",), 1)]],
        "tag": [[], [animal, dog], [animal]],
    }
    for command, labels in runs.items():
        data = DataSet(dict(zip(keys, labels, strict=True)), multi_label=command == "tag")
        write_fiftyone(data, originals, tmp_path / command)

    settings = {"FIFTYONE_DO_NOT_TRACK": "true", "FIFTYONE_DATABASE_DIR": str(tmp_path / "db")}
    command = [os.environ["FIFTYONE_PYTHON"], "-c", LOAD, *(tmp_path / name for name in runs)]
    subprocess.run(command, env=os.environ | settings, check=True)
    discovered, tagged = (json.loads((tmp_path / f"{name}.json").read_text()) for name in runs)

    def as_tuple(label):
        return label["key"], Scored(tuple(label["path"]), label["confidence"]), label["label"]

    assert [as_tuple(sample["found"]) for sample in discovered] == [
        (key, label, label.name) for key, [label] in zip(keys, runs["discover"], strict=True)
    ]
    assert [list(map(as_tuple, sample["found"]["classifications"])) for sample in tagged] == [
        [(key, label, label.name) for label in labels]
        for key, labels in zip(keys, runs["tag"], strict=True)
    ]
    assert [Path(sample["filepath"]).resolve() for sample in tagged[:2]] == [*files.values()][:2]
    assert [sample["metadata"]["width"] for sample in tagged] == [48] * 3
