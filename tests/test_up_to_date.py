"""A command whose results are up to date does not run again."""

import os
from pathlib import Path

import pytest

from lightning_app.commands import engine, one_device
from lightning_app.data.images import stamp
from lightning_app.files import write_atomic


@pytest.fixture
def runs(imagetaxa, monkeypatch):
    """Runs `tag` with a stand-in for its work, and returns whether that ran."""
    calls = []

    def run(*args):
        calls.append(args)
        write_atomic(Path("runs/tag/tags.jsonl"), "{}")
        is_skipped = Path("photos/broken.jpg").exists()
        write_atomic(Path("runs/tag/skipped.csv"), "key,reason\n" + "broken.jpg,why\n" * is_skipped)
        print("the summary")

    def tag(*args):
        before = len(calls)
        imagetaxa("tag", *(args or ["photos", "--tree=tags.txt"]))
        return len(calls) > before

    monkeypatch.setattr(engine, "run", run)
    monkeypatch.setattr(one_device, "run", run)
    monkeypatch.setattr(stamp, "_SETTLING_NS", 0)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    for name in ("photos/a.jpg", "photos/b/c.jpg", "tags.txt", "set.json", "set/0.parquet"):
        write_atomic(Path(name), "content")
    return tag


def test_an_unchanged_run_only_prints_its_summary(runs, capsys):
    assert [runs(), runs(), runs()] == [True, False, False]
    out, err = capsys.readouterr()
    assert out == "the summary\n" * 3
    assert err.count("Nothing has changed") == 2


def edit_in_secret(name):
    before = Path(name).stat()
    write_atomic(Path(name), "x" * before.st_size)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        lambda: edit_in_secret("photos/b/c.jpg"),
        lambda: edit_in_secret("tags.txt"),
        lambda: Path("photos/b/new.png").touch(),
        lambda: Path("photos/a.jpg").unlink(),
        lambda: Path("photos/a.jpg").rename("photos/z.jpg"),
        lambda: Path("runs/tag/tags.jsonl").write_text("edited"),
        lambda: Path("runs/tag/tags.jsonl").unlink(),
    ],
)
def test_any_change_runs_the_command_again(runs, change):
    runs()
    change()
    assert [runs(), runs()] == [True, False]


def test_a_run_that_skipped_a_file_tries_again(runs):
    Path("photos/broken.jpg").touch()
    assert [runs(), runs()] == [True, True]


def test_other_options_run_the_command_again(runs):
    assert [runs("photos"), runs("photos", "--threshold=0.2"), runs("photos")] == [True] * 3


@pytest.mark.parametrize(
    "args",
    [
        ["photos", "--xmp"],
        ["photos", "--model.vision_language=folder"],
        ["https://localhost/0.tar"],
        ["set.json"],
        ["set"],
    ],
)
def test_inputs_that_cannot_be_watched_always_run(runs, args):
    assert [runs(*args), runs(*args)] == [True, True]
