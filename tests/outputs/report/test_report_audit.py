"""An audit's report in a browser, and the export that follows its decisions."""

import io
import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp

import pyarrow.parquet as pq
import pytest
from PIL import Image
from playwright.sync_api import expect

from lightning_app.cli import main
from lightning_app.files import write_atomic
from lightning_app.outputs.report import findings_page
from lightning_app.outputs.report.html import read_page
from tests.support.colour_photos import table
from tests.support.reports import expect_open, save, titles, visit

RUN, SEA = "runs/audit", "<b>Sea & sky"
LARGE, SMALL = "train/grass/large.png", "test/grass/small.png"
FIRST, TWIN = "test/grass/0.png", "train/grass/0.png"  # identical files
WRONG, ODD = "train/rose/wrong.png", "train/rose/odd.png"


@pytest.fixture(scope="module")
def audit(tiny_siglip, tiny_dino):
    models = [f"--vision-language={tiny_siglip}", f"--self-supervised={tiny_dino}"]
    return lambda *args: main(["audit", "photos", *models, *args])


@pytest.fixture(scope="module")
def audited(tmp_path_factory, picture, audit):
    classes = {"rose": "red", "grass": "green", SEA: "blue"}
    files = {
        f"train/{name}/{seed}.png": picture(colour, seed)
        for name, colour in classes.items()
        for seed in range(8)
    }
    files |= {FIRST: files[TWIN], SMALL: picture("green", 8)}
    files |= {WRONG: picture("blue", 9), ODD: picture("white")}
    large = Image.open(io.BytesIO(files[SMALL])).resize((96, 80), Image.Resampling.BICUBIC)
    large.save(buffer := io.BytesIO(), "TIFF", compression="tiff_deflate")
    with chdir(folder := tmp_path_factory.mktemp("audit")):
        for key, data in (files | {LARGE: buffer.getvalue()}).items():
            write_atomic(Path("photos", key), data)
        audit()
    return folder


@pytest.fixture(autouse=True)
def project(audited, imagetaxa, tmp_path):
    shutil.copytree(audited, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def exported(page, imagetaxa):
    """Applies the page's decisions, and returns the exported class of each image with a finding."""

    def export(from_page=True):
        if from_page:
            imagetaxa("correct", RUN, save(page, "audit.jsonl"))
        out = Path(mkdtemp(dir="."), "set")
        imagetaxa("export", RUN, "--format=parquet", "--out", out)
        tables = [pq.read_table(path) for path in out.rglob("*.parquet")]
        features = json.loads(tables[0].schema.metadata[b"huggingface"])["info"]["features"]
        names, rows = features["label"]["names"], [row for it in tables for row in it.to_pylist()]
        watched = {LARGE, SMALL, FIRST, TWIN, WRONG, ODD}
        return {row["key"]: names[row["label"]] for row in rows if row["key"] in watched}

    return export


def press(page, key, text):
    page.locator(f'.figure:has([title="{key}"])').get_by_role("button", name=text).click()


def kept(page):
    return set(titles(page.locator(".tile:has(.yours)")))


def test_findings_are_shown_with_their_evidence_and_enlarge(page):
    visit(page, RUN)
    assert sorted(titles(page.locator(".tile"))) == sorted([LARGE, SMALL, FIRST, TWIN])
    assert kept(page) == {LARGE, FIRST}
    expect(page.locator("article h3")).to_have_text(["2 copies in test and train"] * 2)
    page.get_by_role("link", name="Probably wrong labels").click()
    panel = page.locator("article", has=page.get_by_title(WRONG))
    expect(panel.locator("h3")).to_have_text(f"Labelled rose, but looks like {SEA}")
    shown = titles(panel.locator(".tile"))
    assert [key.split("/")[1] for key in shown] == ["rose", "rose", SEA]
    panel.locator(".tile").last.click()
    expect_open(page, shown[-1])
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Outliers").click()
    assert titles(page.locator(".tile")) == [ODD]


def test_the_export_and_later_audits_follow_the_decisions(page, exported, audit):
    visit(page, RUN, "#labels")
    page.get_by_title(WRONG).click()
    page.keyboard.press("r")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Outliers").click()
    page.get_by_title(ODD).click()
    page.fill("#destination", "Snow")
    page.press("#destination", "Enter")
    page.get_by_label("Close").click()
    page.get_by_role("link", name="Duplicates").click()
    press(page, SMALL, "Keep")
    press(page, TWIN, "Keep")
    assert kept(page) == {LARGE, SMALL, TWIN}
    labels = {WRONG: SEA, ODD: "Snow"} | dict.fromkeys([LARGE, SMALL, TWIN], "grass")
    assert exported() == labels
    assert {"key": ODD, "decision": "relabelled", "label": "Snow"} in table(f"{RUN}/decided.csv")

    audit()
    assert exported(from_page=False) == labels
    page.evaluate("localStorage.clear()")
    page.reload()
    assert kept(page) == {LARGE, SMALL, TWIN}
    audit("--fresh")
    assert exported(from_page=False).keys() == {LARGE, FIRST}


def test_the_last_copy_is_dropped_only_when_the_user_agrees(page, exported):
    visit(page, RUN)
    questions = []
    page.on("dialog", lambda it: (questions.append(it.message), it.dismiss()))
    press(page, TWIN, "Drop")  # It would take its identical file with it.
    press(page, LARGE, "Drop")
    assert not questions and kept(page) == {SMALL, FIRST}
    press(page, SMALL, "Drop")
    press(page, FIRST, "Drop")
    page.click("#select")
    page.click("#select-all")
    page.locator(".selection").get_by_role("button", name="Drop").click()
    page.click("#end-selection")
    assert len(questions) == 3 and "last copy of 2 pictures" in questions[-1]
    assert exported().keys() == kept(page) == {SMALL, FIRST}

    page.evaluate("window.confirm = () => true; 0")
    press(page, FIRST, "Drop")
    assert exported().keys() == kept(page) == {SMALL}
    page.click("#undo")
    assert exported().keys() == kept(page) == {SMALL, FIRST}


def test_a_long_report_says_what_it_leaves_out(page, audit, monkeypatch):
    monkeypatch.setattr(findings_page, "_MAX_FINDINGS", 1)
    audit()
    visit(page, RUN)
    expect(page.locator("main")).to_contain_text("lists 1 of these 2 images")


def test_an_arrow_key_moves_on_from_the_finding_whose_button_was_pressed(page):
    visit(page, RUN)
    press(page, LARGE, "Keep")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".figure:focus .tile")).to_have_attribute("title", SMALL)


def test_a_moved_report_without_findings_opens(page, audit):
    for key in (SMALL, FIRST, WRONG, ODD, LARGE):
        Path("photos", key).unlink()
    audit()
    assert not read_page(Path(RUN))["keys"]
    shutil.copy(Path(RUN, "report.html"), ".")
    visit(page, ".")
    expect(page.locator("h2")).to_have_text("Duplicates none found")
