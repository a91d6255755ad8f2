"""Other people's machines, imitated: old GPUs, SLURM, containers, Windows and damaged caches."""

import json
import os
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from lightning import Callback

from lightning_app import hardware
from lightning_app.data.batches import EpochShare, RankShare
from lightning_app.data.images import Sample
from lightning_app.embedding import stage
from lightning_app.embedding.cache import EmbeddingCache
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.errors import InputError
from lightning_app.files import write_atomic


class Fail(Callback):
    def on_predict_batch_end(self, *_):
        raise InputError("It failed.")


@pytest.fixture
def tag(imagetaxa, picture, tiny_siglip):
    """Tags two photos, and returns their keys from the results."""
    for colour in ("red", "blue"):
        write_atomic(Path(f"photos/{colour}.png"), picture(colour))
    Path("tags.txt").write_text("red\nblue\n")

    def run(*args):
        model = f"--model.vision_language={tiny_siglip}"
        imagetaxa("tag", "photos", "--tree=tags.txt", "--threshold=0", model, *args)
        lines = Path("runs/tag/tags.jsonl").read_text().splitlines()
        return [json.loads(line)["key"] for line in lines]

    return run


@pytest.fixture
def old_gpu(monkeypatch):
    """The driver lists a GPU, on which this build of torch can run nothing."""
    if torch.cuda.is_available():
        pytest.skip("This machine's GPU works.")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    hardware.warn_if_cuda_is_unusable.cache_clear()
    yield
    hardware.warn_if_cuda_is_unusable.cache_clear()


def test_an_unusable_gpu_is_reported_once_and_the_cpu_is_used(old_gpu, tag, capsys):
    assert tag() == ["blue.png", "red.png"]
    assert Runtime.create().device.type == "cpu"
    assert capsys.readouterr().err.count("cannot use this GPU") == 1


def test_asking_for_an_unusable_gpu_is_an_error(old_gpu, tag):
    with pytest.raises(SystemExit, match=r"cannot use this GPU .*: update the driver"):
        tag("--trainer.accelerator=gpu")


@pytest.fixture
def slurm(monkeypatch):
    def set_variables(**variables):
        for name, value in {"JOB_NAME": "job", "JOB_ID": 7, "PROCID": 0, **variables}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


@pytest.mark.parametrize("per_node", [{}, {"NTASKS_PER_NODE": 4}])
def test_a_batch_job_with_several_tasks_runs_without_srun(slurm, tag, per_node):
    slurm(NTASKS=4, **per_node)
    assert tag("--trainer.devices=1") == ["blue.png", "red.png"]


@pytest.mark.parametrize("per_node", [{}, {"NTASKS_PER_NODE": 4}])
def test_sruns_tasks_must_match_the_devices(slurm, tag, per_node):
    slurm(NTASKS=4, STEP_ID=0, **per_node)
    with pytest.raises(SystemExit, match=r"^imagetaxa: .*--ntasks-per-node.*$"):
        tag("--trainer.devices=1")


def test_a_ranks_cores_respect_the_jobs_limit(slurm, monkeypatch):
    monkeypatch.setattr(hardware.joblib, "cpu_count", lambda: 64)
    assert hardware.cores_per_rank(8) == 8
    slurm(CPUS_PER_TASK=16)
    assert hardware.cores_per_rank(8) == 2
    slurm(STEP_ID=0, NTASKS_PER_NODE=8)
    assert hardware.cores_per_rank(8) == 16


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_cores_respect_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert hardware.usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@dataclass
class LargeFiles:
    """A source of 64 files of 1 MB: a small image, and padding."""

    image: bytes

    def read(self, part=0, parts=1, seed=None):
        for number in range(64 * part // parts, 64 * (part + 1) // parts):
            yield Sample(f"{number}.png", self.image + bytes([number]) * 2**20)

    def __len__(self):
        return 64

    def deferred(self):
        return self


@pytest.mark.parametrize("share", [RankShare, EpochShare])
def test_a_batch_holds_a_bounded_number_of_file_bytes(share, picture, tiny_dino, monkeypatch):
    encoders = {"dino": ImageEncoder(tiny_dino, Runtime.create(torch.device("cpu")))}
    batches = stage.embed(share(LargeFiles(picture("red")), 64), encoders)
    [whole] = batches
    monkeypatch.setattr(stage, "_MAX_GROUP_BYTES", 4 * 2**20)
    tracemalloc.start()
    [bounded] = batches
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * 2**20
    assert bounded.samples == whole.samples
    assert torch.equal(bounded.embeddings["dino"], whole.embeddings["dino"])


def test_an_export_copies_where_links_are_not_allowed(tag, imagetaxa, monkeypatch):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")

    tag()
    monkeypatch.setattr(Path, "symlink_to", refuse)
    imagetaxa("export", "runs/tag", "--format=fiftyone", "--out=export")
    assert Path("export/data/red.png").read_bytes() == Path("photos/red.png").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_config_in_another_encoding_gets_one_line(imagetaxa, encoding):
    Path("mine.yaml").write_text("out: café\n", encoding)
    with pytest.raises(SystemExit, match=r"^imagetaxa: mine.yaml is not UTF-8.*$"):
        imagetaxa("predict", "--config=tag.yaml", "--config=mine.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_in_utf8_keeps_its_letters(tag, imagetaxa, encoding):
    tag()
    Path("mine.yaml").write_text("out: café\r\n", encoding)
    imagetaxa("predict", "--config=runs/tag/config.yaml", "--config=mine.yaml")
    assert Path("café/tags.jsonl").read_text() == Path("runs/tag/tags.jsonl").read_text()


@pytest.mark.parametrize(
    "damage",
    [
        "NULL",
        "'text'",
        "x''",
        "randomblob(200)",
        "substr(array, 1, 131)",
        "substr(array, 1, 132)",
        "substr(array, 3)",
        "CAST(substr(array, 1, 128) || x'ffffffffffffffff' AS BLOB)",  # NaN
    ],
)
def test_a_damaged_cache_row_is_encoded_again(empty_cache, damage):
    cache, rows = EmbeddingCache("test"), torch.arange(8.0).view(2, 4).half()
    cache.put([b"a", b"b"], rows)
    with closing(sqlite3.connect(cache.path)) as db, db:
        db.execute(f"UPDATE embeddings SET array = {damage} WHERE digest = ?", [b"a"])
    damaged, intact = cache.get([b"a", b"b"])
    assert damaged is None
    assert torch.equal(intact, rows[1])
    cache.put([b"a"], rows[:1])
    assert torch.equal(torch.stack(cache.get([b"a", b"b"])), rows)


def test_an_error_starts_on_its_own_line(tag, capsys):
    with pytest.raises(SystemExit, match="It failed") as _:  # Its traceback keeps the bar alive.
        tag(f"--trainer.callbacks+={__name__}.Fail")
    progress = capsys.readouterr().err
    assert "Predicting" in progress
    assert progress.endswith("\n")
