"""`tag` scores only new photos, and a long run shows its first images early."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from lightning_app.data.images import Sample
from lightning_app.files import cache_folder
from lightning_app.jobs import first_report
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.tag import TagJob
from lightning_app.outputs.report.html import read_page
from lightning_app.tagging.pipeline import ImageTagger
from tests.support.colour_photos import COLOURS

COUNT = sum(COLOURS.values())  # and one file that is no photo
PARTIAL = Path("out/report.partial.html")


@pytest.fixture
def run(imagetaxa, photos, tiny, monkeypatch):
    """Runs a command on the photos, and returns how many of them the tagger scored."""
    monkeypatch.setattr("lightning_app.data.images.sample._SETTLING_NS", 0)
    options = {"discover": tiny, "tag": [tiny[0], "--tree=names.txt", "--threshold=0"]}
    score, scored = ImageTagger.score_views, []

    def counting(tagger, views):
        scored.extend(views)
        return score(tagger, views)

    def run(command, *settings):
        scored.clear()
        imagetaxa(command, photos, *options[command], "--out=out", *settings)
        return len(scored)

    monkeypatch.setattr(ImageTagger, "score_views", counting)
    return run


def forget_scores():
    (cache_folder() / "scores-v1.sqlite").unlink()


def tags():
    images = map(json.loads, Path("out/tags.jsonl").read_text().splitlines())
    return {(it["key"], tag["name"]): tag["score"] for it in images for tag in it["tags"]}


@pytest.mark.parametrize("damage", ["tags = zeroblob(3)", "embedding = substr(embedding, 3)"])
def test_a_damaged_entry_is_scored_again(run, empty_cache, damage):
    run("tag")
    before = tags()
    with closing(sqlite3.connect(empty_cache / "scores-v1.sqlite")) as db, db:
        db.execute(f"UPDATE scores SET {damage} WHERE rowid = 1")
    assert run("tag") == 1
    assert tags() == pytest.approx(before, abs=1e-3)


def test_only_new_and_changed_photos_are_scored(run, photos, picture):
    assert [run("tag"), run("tag")] == [COUNT, 0]
    changed = photos / "red" / "0.png"
    before = changed.stat()
    changed.write_bytes(picture("blue", 50))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    (photos / "new.png").write_bytes(picture("green", 51))
    (photos / "blue" / "0.png").unlink()
    assert run("tag") == 2
    rerun, skipped = tags(), Path("out/skipped.csv").read_text()
    forget_scores()
    assert run("tag") == COUNT
    assert rerun == pytest.approx(tags(), abs=1e-4)
    assert list(rerun) == list(tags())
    assert "bad.jpg" in skipped


def test_scores_are_not_reused_for_other_settings(run, tiny_clip, monkeypatch):
    run("tag")
    Path("names.txt").write_text("red: a colour\ngreen")
    assert run("tag") == COUNT
    for setting in (
        "--threshold=0.1",
        "--precision=bfloat16",
        f"--model.vision_language={tiny_clip}",
    ):
        assert [run("tag", setting), run("tag")] == [COUNT, COUNT]
    monkeypatch.setattr("lightning_app.tagging.score_cache.installation_fingerprint", lambda: "new")
    assert run("tag") == COUNT


def test_a_tag_that_the_user_added_is_kept_and_proposed_as_in_a_fresh_run(run):
    run("tag")
    images = list(map(json.loads, Path("out/tags.jsonl").read_text().splitlines()))
    for image in images[:3]:
        image["tags"].append({"path": ["Mine"], "score": 1})
    Path("out/tags.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in images))
    assert run("tag") == 0
    rerun = tags()
    assert rerun["blue/0.png", "Mine"] == 1 > rerun["blue/4.png", "Mine"]
    forget_scores()
    assert run("tag") == COUNT
    assert rerun == pytest.approx(tags(), abs=1e-4)


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_a_heic_file_is_decoded_once_for_the_models_and_the_report(
    run, photos, command, monkeypatch
):
    shade = len(command)  # No other test has cached this picture.
    for name in ("5.bmp", "5.heic"):  # A batch's first new file is also tried for damage.
        Image.new("RGB", (64, 48), (200, shade, 0)).save(photos / "red" / name)
    decode, decoded = Sample.decode, []

    def counting(sample, *sides, **named):
        decoded.append(sample.key)
        return decode(sample, *sides, **named)

    monkeypatch.setattr(Sample, "decode", counting)
    run(command)
    assert decoded.count("red/5.heic") == 1
    assert all(read_page(Path("out"))["thumbnails"])


@pytest.fixture
def meanwhile(empty_cache, monkeypatch):
    """Makes the runs long, and holds the output folder's files as they were after each pass."""
    monkeypatch.setattr(first_report, "_IMAGES_FOR_EACH_SHOWN", 3)
    monkeypatch.setattr(first_report, "_MIN_SHOWN", 9)
    seen = []
    for job in (DiscoveryJob, TagJob):

        def looking(job, again, finish=job.finish):
            seen.append({path.name: path.read_bytes() for path in Path("out").iterdir()})
            finish(job, again)

        monkeypatch.setattr(job, "finish", looking)
    return seen


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_a_long_run_shows_its_first_images(
    run, command, meanwhile, empty_cache, capsys, monkeypatch
):
    with monkeypatch.context() as short:
        short.setattr(first_report, "_MIN_SHOWN", 10)
        run(command, "--data.batch_size=5")
    finished = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert "partial" not in capsys.readouterr().err
    shutil.rmtree(empty_cache) if command == "discover" else forget_scores()
    run(command, "--data.batch_size=5")
    page = meanwhile[1].pop(PARTIAL.name)
    assert meanwhile == [{}, finished]
    assert (
        f"partial report of 9 of 28 images, to look at meanwhile: {PARTIAL}"
        in capsys.readouterr().err
    )
    assert not PARTIAL.exists()
    table = {"discover": "images.csv", "tag": "tags.jsonl"}[command]
    assert Path("out", table).read_text().count("\n") == finished[table].count(b"\n")
    Path("report.html").write_bytes(page)
    shown = read_page(Path())
    assert {key.partition("/")[0] for key in shown["keys"]} == set(COLOURS)
    assert "partial report, of 9 of 28 images" in shown["notice"]
    PARTIAL.write_text("left by a killed run")
    run(command, "--data.batch_size=5")  # All is cached now, so the run is short.
    assert PARTIAL.name not in meanwhile[2]


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_lightning_with_mixed_precision_writes_a_partial_report(run, command, meanwhile):
    run(command, "--data.batch_size=5", "--trainer.precision=bf16-mixed")
    assert PARTIAL.name in meanwhile[0]
    assert Path("out/report.html").exists() and not PARTIAL.exists()


def test_a_dry_run_writes_no_partial_report(run, monkeypatch):
    monkeypatch.setattr(first_report, "_MIN_SHOWN", 1)
    monkeypatch.setattr(first_report, "_IMAGES_FOR_EACH_SHOWN", 3)
    run("tag", "--xmp", "--dry-run")
    assert not Path("out").exists()


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_the_partial_page_says_so_and_takes_no_decision(run, command, meanwhile, page):
    run(command, "--data.batch_size=5")
    Path("page.html").write_bytes(meanwhile[0][PARTIAL.name])
    page.goto(Path("page.html").resolve().as_uri())
    page.locator("a.card" if command == "discover" else "a[href='#untagged']").first.click()
    page.locator(".tile").first.click()
    page.locator("#viewer[open]").wait_for()
    assert page.title().startswith("Partial: ")
    assert "9 of 28 images" in page.locator("p.notice").inner_text()
    assert (
        page.locator(":is(form.naming, #save, [id^=decision-], [id^=remove-]):visible").count() == 0
    )
