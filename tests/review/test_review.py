"""A review of photos in four colours, which discovery put in two categories."""

import csv
from pathlib import Path

import pytest

from imagetaxa import Review
from lightning_app.files import write_atomic
from lightning_app.outputs.report.html import read_page

COLOURS = ["red", "blue", "lime", "yellow"]
RUN = "runs/discover"


@pytest.fixture
def add_photos(picture):
    def add(seeds, folder="photos", colours=COLOURS):
        for offset, colour in enumerate(colours):
            for seed in seeds:
                data = picture(colour, 100 * offset + seed)
                write_atomic(Path(folder, f"{colour}-{seed:02}.png"), data)

    return add


@pytest.fixture
def discover(imagetaxa, tiny_siglip, tiny_dino):
    Path("names.txt").write_text("oak\nviolin\nkayak\ntulip\nanvil\nzebra\nquilt\nigloo\n")
    models = f"--vision-language={tiny_siglip}", f"--self-supervised={tiny_dino}"

    def run(*args, images="photos"):
        own = [] if "--into" in args else ["--vocabulary=names.txt", "--k=2"]
        imagetaxa("discover", images, *models, *own, *args)

    return run


@pytest.fixture
def review(discover, add_photos):
    add_photos(range(12))
    discover()
    return Review(RUN)


def truth(key):
    return f"{key.split('-')[0].title()} Ding"


def answer(review, count):
    for _ in range(count):
        key = review.next()
        review.label(key, truth(key))


def names(review):
    return dict(zip(review.images.key, review.images.name, strict=True))


def table(folder=RUN):
    with Path(folder, "images.csv").open(newline="", encoding="utf-8") as file:
        return {row["key"]: row["name"] for row in csv.DictReader(file)}


def are_right(labels):
    return labels == {key: truth(key) for key in labels}


def test_answers_find_merged_classes_and_reach_the_export_unsaved(review, imagetaxa):
    assert names(review) == table()
    answer(review, 8)
    assert are_right(names(review))
    assert Review(RUN).images.equals(review.images)
    imagetaxa("export", RUN, "--format=imagefolder", "--out=set")
    assert are_right({path.name: path.parent.name for path in Path("set").rglob("*.png")})


def test_save_writes_the_tables_and_the_report(review):
    answer(review, 8)
    review.save()
    assert table() == names(review)
    page = read_page(Path(RUN))
    followed = [page["followed"]["names"][it] for it in page["followed"]["assignments"]]
    assert dict(zip(page["keys"], followed, strict=True)) == names(review)


def test_undoing_every_answer_restores_the_run(review):
    before = review.images
    answer(review, 3)
    assert [review.undo() for _ in range(4)][3] is None
    assert review.images.equals(before) and Review(RUN).images.equals(before)


def test_the_spot_check_scores_the_label_before_each_answer(review):
    answer(review, 2)
    assert review.accuracy() is None
    right = 0
    for key in review.spot_check(10):
        review = Review(RUN)
        right += names(review)[key] == truth(key)
        review.label(key, truth(key))
    assert 0 < right < 10
    answer(review, 3)
    accuracy = Review(RUN).accuracy()
    assert (accuracy.estimate, accuracy.answers) == (right / 10, 10)
