"""Discovery in a collection that is larger than its sample, on one rank and on several."""

import json
import multiprocessing
import random
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

import imagetaxa as api
from lightning_app import collectives
from lightning_app.data.images import Sample
from lightning_app.data.labels import match_keys
from lightning_app.discovery import assigning
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.sampling import Reservoir
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.outputs.report.html import read_page
from lightning_app.results.labels import Label
from lightning_app.strings import Strings
from tests.support.colour_photos import results, table

SAMPLED = ["--k=4", "--model.sample_size=16"]


def batch(keys):
    numbers = torch.tensor([[int(key)] for key in keys])
    return EmbeddedImages(Strings(keys), Strings(keys), numbers, -numbers, Strings(keys))


def names(folder):
    return {row["key"]: row["name"] for row in table(Path(folder, "images.csv"))}


def sizes(folder):
    return {row["name"]: int(row["size"]) for row in table(Path(folder, "categories.csv"))}


@pytest.mark.parametrize("seed", range(5))
def test_a_reservoir_keeps_the_lowest_hashes_and_the_labelled_images(seed):
    rng, keys = random.Random(seed), list(map(str, range(300)))
    size, labelled = rng.randint(1, 60), rng.sample(keys, 7)
    priority = dict(zip(keys, Reservoir(None, seed).priorities(batch(keys)), strict=True))
    expected = sorted([*labelled, *sorted(set(keys) - set(labelled), key=priority.get)[:size]])

    rng.shuffle(keys)
    reservoir, step = Reservoir(size, seed, labelled), rng.randint(1, 40)
    for start in range(0, 300, step):
        reservoir.add(batch(keys[start : start + step])._replace(skipped=[(f"bad{start}", "")]))
        assert sum(len(part.keys) for part, _ in reservoir._parts) <= 1.2 * size + 7
    sample = EmbeddedImages.concatenate(reservoir.gather())
    assert (reservoir.seen, list(sample.keys)) == (300, expected)
    assert sample.embeddings[:, 0].tolist() == list(map(int, expected))
    assert len(sample.skipped) == len(range(0, 300, step))


def test_the_sample_includes_images_whose_labels_spell_their_keys_otherwise():
    keys = ["a/Cafe\u0301 1.jpg", "b/x\udce9.png", *map(str, range(200))]
    given = [".\\A\\CAFÉ  1.JPG ", "b/x\ufffd.png"]
    assert list(match_keys(given, keys).values()) in (keys[:2], keys[1::-1])
    images = SimpleNamespace(keys=keys)
    assert np.flatnonzero(Reservoir(1, 0, given).priorities(images) < 0).tolist() == [0, 1]


def test_a_sample_that_holds_every_readable_image_changes_nothing(imagetaxa, photos, tiny):
    imagetaxa("discover", photos, "--out=all", *tiny)
    imagetaxa("discover", photos, "--out=same", "--model.sample_size=27", *tiny)
    assert results("same") == results("all")


def test_every_image_is_assigned_and_counted(imagetaxa, photos, tiny, monkeypatch, capsys):
    monkeypatch.setattr(assigning, "_BLOCK_ROWS", 8)
    imagetaxa("discover", photos, *SAMPLED, "--data.batch_size=5", "--xmp", "--out=run", *tiny)
    found = names("run")
    assert list(found) == sorted(found)
    assert len({(key.split("/")[0], name) for key, name in found.items()}) == 4
    assert sizes("run") == Counter(found.values())
    assert list(sizes("run").values()) == [9, 7, 6, 5]
    assert [row["key"] for row in table("run/skipped.csv")] == ["red/bad.jpg"]
    page = read_page(Path("run"))
    assert (len(page["keys"]), page["total"], page["skippedCount"]) == (16, 27, 1)
    assert {it["name"]: it["size"] for it in page["categories"]} == sizes("run")
    shown = [page["categories"][index]["name"] for index in page["assignments"]]
    assert shown == [found[key] for key in page["keys"]]
    assert len(list(photos.glob("*/*.xmp"))) == 27
    out = capsys.readouterr().out
    assert "4 categories in 27 images (1 skipped)" in out
    assert "27 created" in out
    assert not list(Path("run").glob(".partial*"))

    models = {name.removeprefix("--model."): path for name, path in (s.split("=") for s in tiny)}
    in_python = api.discover(photos, k=4, sample_size=16, **models)
    assert dict(zip(in_python.images.key, in_python.images.name, strict=True)) == found
    scores = [float(row["score"]) for row in table("run/images.csv")]
    np.testing.assert_allclose(in_python.images.score, scores, atol=1e-4)


@pytest.mark.parametrize("damaged", ["*/1.png", "*/*.png"])
def test_files_that_are_damaged_between_the_passes_change_no_other_result(
    imagetaxa, photos, tiny, monkeypatch, damaged
):
    imagetaxa("discover", photos, *SAMPLED, "--out=before", *tiny)
    paths, fit = list(photos.glob(damaged)), DiscoveryJob._fit

    def fit_and_damage(job, images):
        fit(job, images)
        for path in paths:
            path.write_bytes(b"")

    monkeypatch.setattr(DiscoveryJob, "_fit", fit_and_damage)
    imagetaxa("discover", photos, *SAMPLED, "--out=after", *tiny)
    sampled = set(read_page(Path("before"))["keys"])
    lost = {path.relative_to(photos).as_posix() for path in paths} - sampled
    assert names("after") == {key: it for key, it in names("before").items() if key not in lost}
    assert {row["key"] for row in table("after/skipped.csv")} == {"red/bad.jpg", *lost}


def test_labels_hold_even_on_identical_images_and_are_not_scored(imagetaxa, photos, tiny):
    (photos / "red" / "copy.png").write_bytes((photos / "red" / "0.png").read_bytes())
    labels = {"red/0.png": "red", "red/copy.png": "twin", "blue/1.png": "blue"}
    Path("labels.csv").write_text("".join(f"{k.upper()},{name}\n" for k, name in labels.items()))
    settings = ["--model.labels=labels.csv", "--model.sample_size=9", "--model.k=5", *tiny]
    imagetaxa("test", "--config=discover.yaml", f"--data.images={photos}", "--out=run", *settings)
    found = names("run")
    assert {key: found.pop(key) for key in labels} == labels
    right = [key.split("/")[0] == name for key, name in found.items()]
    assert len(right) == 25
    assert json.loads(Path("run/metrics.json").read_text())["sACC"] == pytest.approx(np.mean(right))


def test_into_keeps_every_result_and_lists_categories_that_the_sample_lacks(
    imagetaxa, photos, tiny
):
    imagetaxa("discover", photos, *SAMPLED, "--out=old", *tiny)
    imagetaxa("discover", photos, "--into=old", "--model.sample_size=2", "--out=new", *tiny[:2])
    assert table("new/images.csv") == table("old/images.csv")
    assert table("new/categories.csv") == table("old/categories.csv")
    page = read_page(Path("new"))
    assert len(page["keys"]) == 2
    assert {it["name"]: it["size"] for it in page["categories"]} == sizes("old")


def test_assigned_blocks_stay_in_order_and_in_few_parts(monkeypatch):
    def assign(images):
        zeros = torch.zeros(len(images.keys))
        return images.as_run([Label("one")], zeros.long(), zeros + 1, zeros.bool(), zeros)

    monkeypatch.setattr(assigning, "_BLOCK_ROWS", 2)
    keys = [f"{number:03}" for number in range(70)]
    batches = [Batch([Sample(key)], {"": torch.ones(1, 3)}, []) for key in keys]
    for blocks in range(1, 35):
        parts = assigning.assign_all(SimpleNamespace(assign=assign), batches[: 2 * blocks])
        assert [key for part in parts for key in part.keys] == keys[: 2 * blocks]
        assert len(parts) == blocks.bit_count()


def test_a_sample_size_must_be_positive():
    with pytest.raises(InputError, match="at least 1"):
        api.discover(np.eye(3), sample_size=0)


def slow_rank_zero(rank, folder):
    """Outwait DDP's time-out, and fail on one rank."""
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    collectives.connect()
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.1))
    assert collectives.broadcast_from_rank_zero(lambda: time.sleep(1) or "fitted") == "fitted"
    with pytest.raises(ZeroDivisionError):
        collectives.run_on_every_rank(lambda: 1 / (1 - rank))
    dist.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_ranks_wait_past_the_time_out_and_share_errors(tmp_path):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=slow_rank_zero, args=(r, tmp_path), daemon=True) for r in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0, 0]
