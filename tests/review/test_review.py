"""A review of photos in four colours, which discovery put in two categories."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from imagetaxa import InputError, Review
from lightning_app.files import write_atomic
from lightning_app.outputs.report.html import read_page
from lightning_app.results.decisions import Decision, now
from lightning_app.review.served_run import ServedRun
from lightning_app.taxonomy.tree_files import read_tree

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


def pictures(review):
    return dict(zip(review.results.keys, review.results.pictures, strict=True))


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


def test_a_spot_check_reaches_the_export_and_ignores_undone_answers(review, imagetaxa):
    answer(review, 8)
    keys = review.spot_check(12)
    assert len(set(keys) - set(review.answers)) == 12
    assert review.next() not in keys
    for key in keys[:8]:
        review.label(key, "a slip")
        review.label(key, truth(key))
    review.label(keys[8], "a slip")
    review.undo()
    assert Review(RUN).unchecked == keys[8:] == review.spot_check(4)
    imagetaxa("export", RUN, "--format=parquet", "--out=set")
    saved = json.loads(Path("set/accuracy.json").read_text())
    assert saved == {"version": 1, **review.accuracy()._asdict()}
    assert str(review.accuracy()) == "100% right (68 to 100)"


def test_named_and_placed_images_stay_and_names_keep_their_spelling(review):
    ids, found = pictures(review), names(review)["red-00.png"]
    named = [key for key in ids if key.startswith("blue")]
    review.decide(Decision(now(), "named", ("Meer",), ids[key], key) for key in named)
    review.decide([Decision(now(), "placed", ("odd",), ids["lime-00.png"], "lime-00.png")])
    for colour in ("red", "lime", "yellow"):
        review.label(f"{colour}-01.png", found.upper() if colour == "red" else colour)
    labels = names(review)
    assert {labels[key] for key in named} == {"Meer"}
    assert (labels["lime-00.png"], labels["red-05.png"]) == ("odd", found.upper())
    assert review.suggestions("red-05.png", 3)[0][0] == found.upper()


def test_later_answers_split_a_renamed_category(review, discover, imagetaxa):
    ids, found = pictures(review), names(review)
    named = [key for key in ids if found[key] == found["red-00.png"]]
    [other] = {key.split("-")[0] for key in named} - {"red"}
    review.decide(Decision(now(), "named", ("Bunt",), ids[key], key) for key in named)
    imagetaxa("export", RUN, "--format=xmp")
    for number in range(2):
        review.label(f"red-0{number}.png", "Rot")
        review.label(f"{other}-0{number}.png", "Bunt")
    split = {key: "Rot" if "red" in key else "Bunt" for key in named}
    assert split.items() <= names(review).items()
    imagetaxa("export", RUN, "--format=xmp")
    assert ">Bunt<" not in Path("photos/red-05.png.xmp").read_text()
    discover()
    discover("--into", RUN, "--out=next")
    assert split.items() <= table().items() and split.items() <= table("next").items()
    review = Review(RUN)
    while review.undo():
        pass
    assert {names(review)[key] for key in named} == {"Bunt"}


@pytest.mark.parametrize("then", ["undo", "rename"])
def test_absent_photos_count_under_the_name_that_a_split_gave_them(discover, add_photos, then):
    colours = ["red", "lime", "blue"]
    add_photos(range(16), colours=colours[:2])
    add_photos(range(3), colours=colours[2:])
    discover()
    review = Review(RUN)
    named = {key: it for key, it in pictures(review).items() if "lime" not in key}
    review.decide(Decision(now(), "named", ("Bunt",), it, key) for key, it in named.items())
    review.label("red-00.png", "Rot")
    review.label("blue-00.png", "Bunt")
    split = {key: names(review)[key] for key in named}
    assert split == {key: "Rot" if "red" in key else "Bunt" for key in named}
    for start in (20, 40):
        add_photos(range(start, start + 12), f"new{start}", colours)
        discover(images=f"new{start}")
        by_colour = {(key.split("-")[0], name) for key, name in table().items()}
        assert {it for it in by_colour if it[0] != "lime"} == {("red", "Rot"), ("blue", "Bunt")}
    if then == "rename":
        blue = {key: it for key, it in pictures(Review(RUN)).items() if "blue" in key}
        time = now()
        ServedRun(Path(RUN)).decide([Decision(time, "named", ("Blau",), blue[k], k) for k in blue])
    discover()
    review = Review(RUN)
    while then == "undo" and review.undo():
        pass
    expected = {"Rot": "Rot", "Bunt": "Blau"} if then == "rename" else {"Rot": "Bunt"}
    for key, name in split.items():
        assert names(review)[key] == expected.get(name, name)


def test_later_runs_follow_the_answers(review, discover, add_photos):
    answer(review, 8)
    discover()
    assert table() == names(review)
    add_photos(range(12, 18))
    discover()
    assert len(table()) == 72 and are_right(table())
    shutil.rmtree("photos")
    add_photos(range(18, 24))
    discover()
    assert len(table()) == 24 and are_right(table())
    discover("--fresh")
    assert not any(name.endswith("Ding") for name in table().values())


def test_two_reviews_keep_each_others_answers(review):
    other = Review(RUN)
    review.label("red-00.png", "a")
    other.label("blue-00.png", "b")
    assert other.answers == Review(RUN).answers == ["red-00.png", "blue-00.png"]


def test_a_tiny_collection_ends_and_a_deleted_photo_is_not_asked(discover, add_photos):
    add_photos([0], colours=COLOURS[:3])
    discover()
    Path("photos/lime-00.png").unlink()
    answer(review := Review(RUN), 2)
    assert sorted(review.answers) == ["blue-00.png", "red-00.png"]
    assert review.next() is None and review.spot_check(5) == []


def test_bad_input_saves_nothing(review):
    for key, name in [("no.png", "a"), *(("red-00.png", it) for it in (" _", "a\nb", None, 3))]:
        with pytest.raises(InputError):
            review.label(key, name)
    with pytest.raises(InputError, match="at least 1"):
        review.spot_check(0)
    with pytest.raises(InputError, match="missing"):
        Review("photos")
    assert Review(RUN).answers == []


@pytest.mark.parametrize("seed", [-1, None])
def test_a_spot_check_refuses_a_bad_seed(review, seed):
    with pytest.raises(InputError, match="`seed` must be"):
        review.spot_check(5, seed)


def test_a_tree_and_an_annotation_use_answers_that_the_tables_lack(review, imagetaxa, tiny_siglip):
    answer(review, 8)
    imagetaxa("taxonomy", "build", RUN, "--out=tree.json")
    assert set(read_tree("tree.json").names) >= {truth(colour) for colour in COLOURS}
    review.label("red-00.png", "Kumquat")
    options = "--tree=tree.json", "--no-verify", f"--vision-language={tiny_siglip}"
    with pytest.raises(SystemExit, match="lacks 1 of the discovered names, such as 'Kumquat'"):
        imagetaxa("annotate", "photos", f"--discovered={RUN}", *options)


def test_a_tree_has_a_name_that_was_typed_in_the_table(discover, add_photos, imagetaxa):
    add_photos(range(4))
    discover()
    path = Path(RUN, "images.csv")
    path.write_text(path.read_text().replace(f",{table()['red-00.png']},", ",Kumquat,"))
    before = {file: file.read_bytes() for file in Path(RUN).iterdir()}
    imagetaxa("taxonomy", "build", RUN, "--out=tree.json")
    assert "Kumquat" in read_tree("tree.json").names
    assert {file: file.read_bytes() for file in Path(RUN).iterdir()} == before
