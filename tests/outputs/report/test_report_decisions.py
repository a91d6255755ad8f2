"""Decisions made on the reports' pages, and what `correct` and later runs make of them."""

import csv
import json
import random
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images.identity import picture_id
from lightning_app.outputs.report import categories_page
from lightning_app.results.labels import Label
from lightning_app.strings import Strings
from lightning_app.taxonomy.tree import Tag, Tree
from tests.support.reports import (
    back,
    categories_run,
    choose,
    expect_cards,
    expect_open,
    move,
    rename,
    save,
    stored_images,
    tags_run,
    tiles,
    visit,
    write_run,
)

KEYS = [f"{number:02}.png" for number in range(17)] + ['=1+1, "é".png']
COLOURS = ["red"] * 10 + ["green"] * 4 + ["blue"] * 4
ANIMALS = [Tag("animal"), Tag("dog", 0), Tag("beagle", 1), Tag("cat", 0)]
OTHERS = [Tag("bear", 0), Tag("flower"), Tag("daisy", 6), Tag("bicycle", aliases=("bike",))]
TREE = Tree([*ANIMALS, Tag("beach"), *OTHERS, Tag("Paris")])
DOG = ["animal", "dog"]


@pytest.fixture
def pictures(imagetaxa, picture):
    """Write the photos, and return their IDs."""
    Path("photos").mkdir()
    for seed, (key, colour) in enumerate(zip(KEYS, COLOURS, strict=True)):
        Path("photos", key).write_bytes(picture(colour, seed))
    return Strings(picture_id(Path("photos", key).read_bytes()) for key in KEYS)


@pytest.fixture
def discovery(pictures):
    """10 beagles, 4 pugs and 4 kites. Images 9 and 17 are outliers, and 13 scores low."""
    texts = [("beagle", "n02088364", 0.9), ("pug", "n02110958", 0.3), ("kite", "", 0.6)]
    labels = [Label(name, synset, "", confidence) for name, synset, confidence in texts]
    scores = np.where(np.arange(18) == 13, 0.4, 0.8123)
    assignments = np.repeat([0, 1, 2], [10, 4, 4])
    return categories_run(labels, assignments, KEYS, scores, [9, 17], pictures=pictures)


@pytest.fixture
def tagging(pictures):
    """Beagles 0 to 9, of which the even ones are on a beach, cats 10 to 13, and 4 without tags."""
    scores = np.zeros((18, len(TREE)))
    scores[:10, :3], scores[:10:2, 4], scores[10:14, [0, 3]] = (0.9, 0.9, 0.6), 0.7, 0.8
    return tags_run(TREE, KEYS, scores, pictures=pictures)


def finish(run):
    """Write what the models found to the run's folder, as a command does."""
    write_run("run", run, ImageFolder(Path("photos"), list(run.keys)))


@pytest.fixture
def report(page, discovery):
    finish(discovery)
    visit(page, "run")
    return page


@pytest.fixture
def tag_report(page, tagging):
    finish(tagging)
    visit(page, "run")
    return page


@pytest.fixture
def apply(page, imagetaxa):
    """Save the page's decisions and apply them, without reloading the page."""
    return lambda *args: imagetaxa("correct", "run", save(page, "saved"), *args)


def saved_rows(page):
    with save(page, "labels.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def expect_pending(page, count):
    expect(page.locator("#save .count")).to_have_text([str(count)] if count else [])


def add_tag(page, key, text):
    page.fill("#search", key)
    page.locator(".tile").click()
    page.keyboard.type(f"t{text}\n")
    page.get_by_label("Close").click()


def shown_images(page):
    """Open every row of the tree, and return the keys that its view lists, by its name."""
    return page.evaluate("""() => {
        const all = selector => [...document.querySelectorAll(selector)];
        for (let row; row = all("[aria-expanded=false] .twisty")[0]; ) row.click();
        const rows = all("#tree a:not([href^='#heading'])").map(row => row.getAttribute("href"));
        return Object.fromEntries(rows.map(href => {
            all(`#tree a[href='${href}']`)[0].click();
            const name = href.split("/").slice(1).map(decodeURIComponent).join(" > ");
            return [name, all(".tile").map(tile => tile.title).sort()];
        }));
    }""")


def random_edits(page, seed, names, kinds):
    """Make 20 edits with the page's own controls. One script is far quicker than 200 clicks."""
    rng = random.Random(seed)
    steps = [
        [rng.choice(kinds), rng.choice(names), rng.sample(range(18), rng.randint(1, 6))]
        for _ in range(20)
    ]
    script = """steps => {
        const one = selector => document.querySelector(selector);
        const submit = (field, name, button) => {
            one(field).value = name;
            one(field).dispatchEvent(new Event("input"));
            [...one(field).form.querySelectorAll("button:not([hidden])")].at(button).click();
        };
        for (const [kind, name, images] of steps) {
            if (kind === "undo" || kind === "redo") one(`#${kind}`).click();
            else if (kind === "rename" || kind === "swap") {
                one("#views a").click();
                const cards = document.querySelectorAll(".card");
                cards[images[0] % cards.length].click();
                submit("#name", name, kind === "swap" ? -1 : 0);
            } else {
                one("#search").value = ".png";
                one("#search").dispatchEvent(new Event("input"));
                one("#tools button").click();
                for (const image of images) document.querySelectorAll(".tile")[image].click();
                submit(`#${one(".selection input").id}`, name, kind === "remove" ? -1 : 0);
                one("#tools button").click();
            }
        }
    }"""
    page.evaluate(script, steps)


# Keeping decisions


def test_an_older_file_does_not_revert_newer_corrections(report, imagetaxa, apply):
    move(report, "00.png", "Rex")
    rename(report, "pug", "Mops")
    save(report, "older.csv")
    move(report, "00.png", "kite")
    move(report, "01.png", "Max")
    rename(report, "Mops", "Hunde")
    apply()
    imagetaxa("correct", "run", "older.csv")
    assert stored_images("run") == {
        "beagle": KEYS[2:10],
        "Max": KEYS[1:2],
        "Hunde": KEYS[10:14],
        "kite": KEYS[:1] + KEYS[14:],
    }


def test_an_undo_after_applying_is_applied(report, apply):
    found = stored_images("run")
    move(report, "00.png", "Rex")
    rename(report, "pug", "Mops")
    apply()
    assert stored_images("run").keys() == {"beagle", "Rex", "Mops", "kite"}
    report.click("#undo")
    report.click("#undo")
    apply()
    assert stored_images("run") == found


def test_an_undo_of_tags_after_applying_is_applied(tag_report, apply):
    found = stored_images("run")
    add_tag(tag_report, "10.png", "dog > Rex")
    choose(tag_report, "cat")
    tag_report.click("#image-11")
    tag_report.keyboard.press("n")
    tag_report.keyboard.press("Escape")
    apply()
    assert stored_images("run")["animal > dog > Rex"] == ["10.png"]
    tag_report.click("#undo")
    tag_report.click("#undo")
    apply()
    assert stored_images("run") == found


def test_edits_made_after_save_survive_correct_and_a_reload(report, imagetaxa):
    rename(report, "pug", "Mops")
    save(report, "labels.csv")
    move(report, "00.png", "Rex")
    move(report, "10.png", "Rex")
    expect_pending(report, 5)
    imagetaxa("correct", "run", "labels.csv")
    report.reload()
    expect_pending(report, 2)
    assert shown_images(report)["Rex"] == ["00.png", "10.png"]
    report.click("#undo")
    report.click("#undo")
    expect(report.locator("#undo")).to_be_disabled()  # The rename has left the history.
    assert shown_images(report)["Mops"] == KEYS[10:14]


def test_a_second_rounds_file_after_a_rerun_keeps_the_first_rounds(tag_report, tagging, apply):
    add_tag(tag_report, "00.png", "dog > Rex")
    apply()
    finish(tagging.subset(np.arange(16)))
    tag_report.reload()
    expect_pending(tag_report, 0)
    add_tag(tag_report, "01.png", "dog > Max")
    apply()
    stored = stored_images("run")
    assert (stored["animal > dog > Rex"], stored["animal > dog > Max"]) == (KEYS[:1], KEYS[1:2])


@pytest.mark.parametrize(
    ("command", "decide"), [("discovery", move), ("tagging", add_tag)], ids=["discover", "tag"]
)
def test_pending_decisions_follow_their_pictures_through_reruns(
    page, apply, request, command, decide
):
    finish(found := request.getfixturevalue(command))
    visit(page, "run")
    decide(page, "00.png", "Rex")
    decide(page, "01.png", "Rex")
    # Picture 0 is gone, and picture 1 has swapped its key with picture 2.
    keys = Strings([KEYS[2], KEYS[1], *KEYS[3:]])
    finish(replace(found.subset(np.arange(1, 18)), keys=keys))
    page.reload()
    expect_pending(page, 2)
    assert shown_images(page)["Rex"] == ["02.png"]
    apply()
    finish(found)
    assert stored_images("run")["Rex"] == KEYS[:2]


def test_exact_copies_share_a_decision(page, discovery, pictures, apply):
    finish(replace(discovery, pictures=pictures[np.r_[0, 0, 2:18]]))
    visit(page, "run")
    move(page, "01.png", "Rex")
    assert shown_images(page)["Rex"] == KEYS[:2]
    apply()
    assert stored_images("run")["Rex"] == KEYS[:2]


def test_a_decision_replaces_one_from_a_clock_that_was_ahead(report, apply):
    report.clock.set_fixed_time(datetime(2100, 1, 1, tzinfo=UTC))
    move(report, "00.png", "Rex")
    apply()
    report.clock.set_fixed_time(datetime(2030, 1, 1, tzinfo=UTC))
    report.reload()
    move(report, "00.png", "Max")
    assert saved_rows(report)[0]["time"] == "2100-01-01T00:00:00.001Z"
    apply()
    assert stored_images("run")["Max"] == KEYS[:1]


def test_a_tab_from_before_correct_keeps_what_was_applied(report, apply):
    rename(report, "pug", "Mops")
    apply()
    visit(other := report.context.new_page(), "run")
    rename(other, "kite", "Drachen")
    report.locator("#views a").first.click()
    expect_cards(report, ["beagle", "Mops", "Drachen"])


def test_full_storage_gives_up_the_history_first_and_then_says_so(report):
    fill_storage = """spare => {
        let size = 0;
        for (let step = 2 ** 23; step >= 1; step /= 2) {
            try { localStorage.setItem("filler", "x".repeat(size + step)); size += step; } catch {}
        }
        localStorage.setItem("filler", "x".repeat(size - spare));
    }"""
    report.evaluate(fill_storage, 300)  # A decision on a picture takes 35 characters.
    rename(report, "pug", "Mops")
    expect(report.locator("#status")).to_have_text("Renamed “pug” to “Mops”.")
    rename(report, "beagle", "Hunde")
    expect(report.locator("#status")).to_contain_text("cannot store changes")
    visit(report, "run")
    expect_cards(report, ["beagle", "Mops", "kite"])


def test_leaving_asks_first_if_decisions_are_neither_stored_nor_downloaded(report):
    asks = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    rename(report, "pug", "Mops")
    assert not report.evaluate(asks)
    report.evaluate("Storage.prototype.setItem = () => { throw new Error('full'); }; 0")
    rename(report, "kite", "Drachen")
    assert report.evaluate(asks)
    save(report, "labels.csv")
    assert not report.evaluate(asks)


def test_another_tabs_decision_keeps_the_name_that_is_being_typed(report):
    visit(other := report.context.new_page(), "run")
    choose(report, "pug")
    report.fill("#name", "Mo")
    rename(other, "kite", "Drachen")
    expect(report.get_by_role("treeitem", name="Drachen")).to_be_visible()
    report.keyboard.type("ps\n")
    expect(report.locator("h2")).to_contain_text("Mops 4 images")


# Categories


def test_the_labels_file_has_each_images_latest_decision(report, pictures):
    report.clock.set_fixed_time(datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC))
    move(report, "00.png", "PUG")
    move(report, "01.png", "beagle")
    move(report, "02.png", "Rex")
    report.click("#undo")
    rename(report, "pug", "Mops")
    rows = saved_rows(report)
    assert [row.pop("picture") for row in rows] == list(pictures)
    time = "2030-01-02T03:04:05.00"
    assert [",".join(rows[row].values()) for row in (0, 1, 2, 9, 13)] == [
        f"00.png,Mops,moved,1,beagle,,confirmed,2,placed,{time}1Z,Mops",
        f"01.png,beagle,confirmed,1,beagle,n02088364,0.9,2,placed,{time}0Z,beagle",
        f"02.png,beagle,,0.81,beagle,n02088364,0.9,2,shown,{time}1Z,beagle",
        "09.png,beagle,outlier,0.81,beagle,n02088364,0.9,2,,,beagle",
        f"13.png,Mops,,0.4,pug,,confirmed,2,named,{time}0Z,Mops",
    ]


def test_a_split_confirms_nothing_else(report, apply):
    for key, name in [("00.png", "Rex"), ("01.png", "Rex"), ("02.png", "pug")]:
        move(report, key, name)
    for _ in range(2):
        visit(report, "run")
        pills = report.locator(".card .pill")
        expect(pills).to_have_text(["90% sure", "30% sure", "60% sure", "✓ yours"])
        apply()


def test_discover_keeps_the_pages_categories(report, apply, imagetaxa, tiny_siglip, tiny_dino):
    Path("names.txt").write_text("dog\ncat\ncrane\nzebra\nquilt\nkite")
    command = ["discover", "photos", "--vocabulary=names.txt"]
    command += [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    move(report, "00.png", "=Rex")
    rename(report, "pug", "Mops")
    shown = shown_images(report)
    imagetaxa(*command, "--labels", save(report, "labels.csv"), "--out=next")
    assert stored_images("next") == shown

    apply()
    rename(report, "kite", "Drachen")  # This is still pending during the next run.
    imagetaxa(*command, "--out=run")
    report.reload()
    apply()
    stored = stored_images("run")
    assert [stored[name] for name in ("=Rex", "Mops", "Drachen")] == [
        KEYS[:1],
        KEYS[10:14],
        KEYS[14:],
    ]


def test_correct_reaches_sidecars_and_exports(report, imagetaxa, apply):
    rename(report, "kite", "poodle")
    move(report, "09.png", "Rex")
    apply("--xmp")
    assert "dog|poodle" in Path("photos/14.png.xmp").read_text()
    assert ">Rex<" in Path("photos/09.png.xmp").read_text()
    imagetaxa("export", "run", "--format=imagefolder", "--out=set")
    assert [path.parent.name for path in Path("set").rglob("09.png")] == ["Rex"]


def test_images_that_the_page_does_not_hold_follow_their_category(
    page, discovery, apply, monkeypatch
):
    for limit in ("MAX_IMAGES", "MAX_THUMBNAILS"):
        monkeypatch.setattr(categories_page, limit, 6)
    finish(discovery)
    visit(page, "run")
    move(page, "00.png", "Rex")
    rename(page, "beagle", "pug")
    expect(page.locator("h2")).to_contain_text("pug 13 images")
    apply()
    assert stored_images("run") == {"Rex": KEYS[:1], "pug": KEYS[1:14], "kite": KEYS[14:]}
    page.reload()
    expect(page.locator("h2")).to_contain_text("pug 13 images")


def test_two_names_can_be_swapped(report, apply):
    choose(report, "pug")
    report.fill("#name", "Beagle")
    report.get_by_role("button", name="Swap names").click()
    expect(report.locator("h2")).to_contain_text("beagle 4 images")
    apply()
    assert stored_images("run") == {"pug": KEYS[:10], "beagle": KEYS[10:14], "kite": KEYS[14:]}


def test_the_old_address_of_a_renamed_category_leads_to_it(report, apply):
    rename(report, "pug", "Mops")
    apply()
    visit(other := report.context.new_page(), "run", "#category/pug")
    expect(other.locator("h2")).to_contain_text("Mops 4 images")


def test_images_that_the_user_placed_are_never_among_the_least_typical(report, apply):
    move(report, "09.png", "pug")
    move(report, "13.png", "pug")
    apply()
    report.reload()
    choose(report, "pug")
    assert sorted(tiles(report, "Placed by you")) == ["09.png", "13.png"]
    assert tiles(report, "Least typical") == ["12.png"]
    expect(report.get_by_text("Doubtful")).to_have_text("Doubtful 1")


def test_a_double_click_moves_once(report):
    choose(report, "pug")
    report.click("#image-10")
    chip = report.get_by_label("Move to").get_by_role("button").first
    name = chip.evaluate("chip => chip.lastChild.data")
    chip.dblclick()
    expect(report.locator("#viewer .about strong")).to_have_text(name)


def double_click(page, first, second):
    """Double-click `first`, and let the second click land on `second`, which the first showed."""
    first.click()
    second.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def test_a_double_click_on_a_card_or_an_image_only_opens_it(report):
    confirm = report.get_by_role("button", name="Confirm")
    double_click(report, report.locator(".card", has_text="pug"), confirm)
    expect_pending(report, 0)
    double_click(report, report.locator("#image-10"), report.locator("#decision-1"))
    expect_pending(report, 0)
    expect_open(report, KEYS[10])
    report.get_by_label("Next image").dblclick()
    expect_open(report, KEYS[12])


def test_selecting_text_with_the_mouse_does_not_close_the_viewer(report):
    visit(report, "run", "#category/pug?image=10.png")
    report.fill("#destination", "Rex")
    report.hover("#destination")
    report.mouse.down()
    report.hover(".large")
    report.mouse.up()
    expect_open(report, KEYS[10])
    report.mouse.click(1, 1)
    expect(report.locator("#viewer")).to_be_hidden()


@pytest.mark.parametrize(
    ("found", "typed", "is_same"),
    [("cafe\u0301", "café", True), ("sinir", "s\u0131n\u0131r", False), ("Maße", "MAẞE", True)],
    ids=["decomposed", "dotless i", "capital sharp s"],
)
def test_the_page_compares_names_as_python_does(page, discovery, apply, found, typed, is_same):
    finish(replace(discovery, labels=[Label(found), *discovery.labels[1:]]))
    visit(page, "run")
    move(page, "10.png", typed)
    shown = shown_images(page)
    assert shown[found] == KEYS[: 11 if is_same else 10]
    apply()
    assert sorted(stored_images("run").values()) == sorted(shown.values())


def test_another_spelling_of_its_own_name_is_not_offered_as_a_merge(report):
    rename(report, "pug", "Pug")
    expect(report.get_by_label("Or call it").get_by_role("button")).to_have_text(["pug"])


def test_a_rename_to_a_former_name_in_another_case_stays_on_the_category(report):
    rename(report, "pug", "beagle")
    move(report, "00.png", "Rex")
    rename(report, "Rex", "Pug")
    expect(report.locator("h2")).to_contain_text("pug 1 image", ignore_case=True)


def test_undo_works_straight_after_typing_and_redo_after_a_reload(report):
    rename(report, "pug", "Rex")
    expect(report.locator("#name")).to_be_focused()
    report.keyboard.press("Control+z")
    expect(report.locator("h2")).to_contain_text("pug")
    report.reload()
    report.click("#redo")
    report.locator("#name").press_sequentially("abc")
    report.keyboard.press("Control+z")  # This undoes the typing.
    expect(report.locator("h2")).to_contain_text("Rex")


def test_a_renamed_category_goes_under_the_headings_of_its_name(report):
    rename(report, "kite", "poodle")
    expect(report.locator("nav.crumbs")).to_have_text("dog")
    rename(report, "beagle", "teapot")
    expect(report.locator("nav.crumbs")).to_have_count(0)
    expect(report.get_by_role("treeitem", name="dog 8")).to_be_visible()


def test_a_selection_lasts_across_views_and_reruns(report, discovery):
    report.get_by_role("button", name="Select").click()
    for name, image in [("beagle", 1), ("pug", 10)]:
        choose(report, name)
        report.click(f"#image-{image}")
    finish(discovery.subset(np.arange(1, 18)))
    report.reload()
    expect(report.locator(".tile[aria-pressed=true]")).to_have_attribute("title", KEYS[10])
    report.fill("#destinations", "Rex")
    report.press("#destinations", "Enter")
    assert shown_images(report)["Rex"] == [KEYS[1], KEYS[10]]


def test_doubtful_images_take_one_key_each(report):
    report.get_by_role("link", name="Doubtful 3").click()
    report.click("#image-9")
    report.keyboard.press("y")
    expect_open(report, KEYS[17])
    expect(report.locator("#outcome")).to_have_text("Confirmed 09.png as “beagle”.")
    report.keyboard.press("1")
    expect_open(report, KEYS[13])
    report.click("#viewer-undo")
    expect_open(report, KEYS[17])
    report.keyboard.type("mRex\ny")
    expect(report.locator(".progress")).to_have_text("You have reviewed them all.")
    report.keyboard.press("Escape")
    expect(report.locator("main")).to_be_focused()
    assert [(row["name"], row["status"]) for row in saved_rows(report) if row["status"]] == [
        ("beagle", "confirmed"),
        ("pug", "confirmed"),
        ("Rex", "moved"),
    ]


def test_a_look_at_a_similar_image_does_not_end_the_review(report):
    report.get_by_role("link", name="Doubtful 3").click()
    report.click("#image-9")
    ways_back = [lambda: back(report), lambda: report.keyboard.press("ArrowLeft")]
    for go_back in [*ways_back, lambda: report.keyboard.press("y")]:
        report.locator(".similar button").first.click()
        expect_open(report, KEYS[0])
        expect(report.locator(".progress")).to_have_text("3 left to review")
        go_back()
        expect(report.locator("#viewer[open] > .bar")).to_contain_text("09.png 1 of 3")
    report.keyboard.press("y")
    expect_open(report, KEYS[17])
    back(report)
    expect(report.locator("#viewer")).to_be_hidden()
    expect(report.locator("h2")).to_have_text("Doubtful images")


def test_corrections_in_firefox(firefox, discovery):
    finish(discovery)
    firefox.call("Navigate", url=Path("run/report.html").resolve().as_uri() + "#doubtful")
    firefox.click("#image-9")
    firefox.type("[aria-label='Next image']", "y")
    assert firefox.expect("#outcome:not(:empty)") == "Confirmed 09.png as “beagle”."
    firefox.type("#destination", "Max\ue00c")  # Escape
    firefox.type("#viewer[open] #destination", "Rex\ue007")  # Enter
    firefox.call("Refresh")
    assert firefox.expect("h1") == "4 categories in 18 images"


# Tags


def test_tags_are_added_and_removed_and_reach_the_sidecars(tag_report, pictures, apply):
    tag_report.clock.set_fixed_time(datetime(2030, 1, 2, tzinfo=UTC))
    choose(tag_report, "cat")
    tag_report.click("#image-10")
    tag_report.keyboard.type("ny")  # Image 10 is no cat, and 11 is one.
    tag_report.keyboard.press("Escape")
    choose(tag_report, "beagle")
    tag_report.click("#image-0")
    tag_report.get_by_label("Remove beagle").click()
    tag_report.keyboard.type("tdog > Rex\nbear\n")
    tag_report.click("#viewer-undo")
    tag_report.keyboard.press("Escape")
    apply("--xmp")

    def entry(row, millisecond, **paths):
        time = f"2030-01-02T00:00:00.00{millisecond}Z"
        lists = {"present": [], "absent": [], "withdrawn": [], "cleared": []}
        return {"key": KEYS[row], "picture": pictures[row], "time": time} | lists | paths

    assert json.loads(Path("saved").read_text())["images"] == [
        entry(10, 0, absent=[["animal", "cat"]], withdrawn=[["animal"]]),
        entry(11, 0, present=[["animal", "cat"]]),
        entry(0, 0, absent=[[*DOG, "beagle"]]),
        entry(0, 1, present=[[*DOG, "Rex"]]),
        entry(0, 3, cleared=[["animal", "bear"]]),
    ]
    sidecar = Path("photos/00.png.xmp").read_text()
    assert "animal|dog|Rex" in sidecar and ">beach<" in sidecar
    assert ">beagle<" not in sidecar and ">bear<" not in sidecar
    tag_report.reload()
    tag_report.get_by_role("link", name="Map").click()
    expect(tag_report.get_by_label("Legend")).to_contain_text("no tag")
    expect(tag_report.get_by_role("link", name="Untagged 5")).to_be_visible()


def test_a_typed_name_is_a_known_tag_unless_it_is_somebodys(tag_report, apply):
    paths = {
        "dogs": "animal > dog",
        "DOG": "animal > dog",
        "bike": "bicycle",
        "Paris": "Paris",
        "daisies": "flower > daisy",
        "animal > beagles": "animal > dog > beagle",
        "dog > Beagle": "animal > dog > beagle",
        "Daisy": "Daisy",
        "dog > Bear": "animal > dog > Bear",
        "Dogs > daisy": "animal > dog > daisy",
        "trips > Rome": "trips > Rome",
    }
    visit(tag_report, "run", "#untagged?image=14.png")
    for text, path in paths.items():
        tag_report.fill("#tag", text)
        tag_report.press("#tag", "Enter")
        steps = tag_report.locator("#viewer .crumbs a")
        expect(steps).to_contain_text(path.split(" > "))
        expect(steps).to_have_count(len(path.split(" > ")))
        tag_report.click("#viewer-undo")
    tag_report.fill("#tag", "dog > Daisy")
    tag_report.press("#tag", "Enter")
    tag_report.fill("#tag", "Bear")
    expect(tag_report.locator("#viewer .naming button")).to_have_text(["Add new", "Add “bear”"])
    tag_report.get_by_role("button", name="Add “bear”").click()
    tag_report.get_by_label("Close").click()
    apply()
    own = {name for name, keys in stored_images("run").items() if "14.png" in keys}
    assert own == {"animal", "animal > dog", "animal > dog > Daisy", "animal > bear"}


def test_somebodys_name_is_no_plural(tag_report, apply):
    visit(tag_report, "run", "#untagged?image=14.png")
    for name in ("Andrea", "Andreas"):
        tag_report.fill("#tag", name)
        tag_report.press("#tag", "Enter")
    tag_report.get_by_label("Close").click()
    apply()
    own = {name for name, keys in stored_images("run").items() if "14.png" in keys}
    assert own == {"Andrea", "Andreas"}


@pytest.mark.parametrize("control", ["#viewer-undo", "[aria-label='Remove daisy'] >> nth=1"])
def test_taking_back_a_new_tag_leaves_its_namesake_alone(tag_report, apply, control):
    visit(tag_report, "run", "#untagged?image=14.png")
    tag_report.keyboard.type("tdaisy\ndog > daisy\n")
    tag_report.click(control)
    tag_report.get_by_label("Close").click()
    apply()
    own = {name for name, keys in stored_images("run").items() if "14.png" in keys}
    assert own == {"flower", "flower > daisy"}
    tag_report.reload()
    expect_pending(tag_report, 0)


def test_the_review_of_a_tag_ends_and_leaves_no_lowest_scores(tag_report):
    choose(tag_report, "cat")
    tag_report.click("#image-10")
    tag_report.keyboard.type("nyy")
    expect(tag_report.locator(".progress")).to_have_text("1 left to review")
    tag_report.keyboard.press("y")
    expect(tag_report.locator(".progress")).to_have_text("You have reviewed them all.")
    expect(tag_report.locator("main h3")).to_have_text(["Tagged by you 3"])


# Any sequence of edits

EDITS = {
    "discovery": (
        ["beagle", "PUG", "kite", "Rex", "rex", "=a, b", "e\u0301  x", "poodle"],
        ["move", "move", "move", "rename", "swap"],
    ),
    "tagging": (
        [*TREE.names[:5], "DOGS", "dog > Rex", "rex", "daisy", "Daisy", "dog > daisy", '"=<b>'],
        ["add", "remove"],
    ),
}


@pytest.mark.parametrize("command", EDITS)
def test_random_edits_give_exactly_the_page(page, apply, request, command):
    finish(request.getfixturevalue(command))
    visit(page, "run")
    names, kinds = EDITS[command]
    for seed in range(3):  # Each round starts from the report that the last one left.
        random_edits(page, seed, names, [*kinds, *kinds, "undo", "redo"])
        shown = shown_images(page)
        assert shown != stored_images("run")
        for _ in range(2):
            apply()
            assert stored_images("run") == shown
        page.reload()
        expect_pending(page, 0)
        expect(page.locator("#undo")).to_be_disabled()
        assert shown_images(page) == shown


@pytest.mark.parametrize("command", EDITS)
def test_undoing_random_edits_restores_what_was_shown(page, request, command):
    finish(request.getfixturevalue(command))
    visit(page, "run")
    press = "([id, times]) => { while (times--) document.getElementById(id).click(); }"
    count_edits = "JSON.parse(Object.values(localStorage)[0])[1].length"
    for seed in range(3):
        before, count = shown_images(page), page.evaluate(count_edits)
        random_edits(page, seed, *EDITS[command])
        after, count = shown_images(page), page.evaluate(count_edits) - count
        assert after != before
        for button, expected in [("undo", before), ("redo", after)]:
            page.evaluate(press, [button, count])
            assert shown_images(page) == expected
