"""Corrections made in the reports, and what `correct`, `discover` and `fit` then make of them."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from scipy.sparse import csr_array
from test_report import choose, move, rename, visit

from lightning_app.data.folder import ImageFolder
from lightning_app.data.labels import read_labels
from lightning_app.data.saved_labels import SavedLabel, read_saved_labels
from lightning_app.data.tag_corrections import TagCorrection
from lightning_app.discovery.corrections import correct
from lightning_app.discovery.describe import Category, Findings
from lightning_app.outputs.categories import write_categories
from lightning_app.outputs.report import categories_page
from lightning_app.outputs.results_folder import staged_results
from lightning_app.outputs.runs import read_rows, read_run
from lightning_app.outputs.tags import write_tags
from lightning_app.tagging.corrections import Examples, ExampleScorer
from lightning_app.taxonomy.tree import Tag, Tree

KEYS = [f"{number:02}.png" for number in range(17)] + ['=1+1, "é".png']
COLOURS = ["red"] * 10 + ["green"] * 4 + ["blue"] * 4
HEADER = "key,name,status,score,was,synset,confidence,imagetaxa_format\n"
TREE = Tree(
    [Tag("animal"), Tag("dog", 0), Tag("beagle", 1), Tag("cat", 0), Tag("beach"), Tag("horse", 0)]
)


def findings():
    """10 beagles, 4 pugs and 4 kites. Images 9 and 17 are outliers, and 13 scores low."""
    assignments = np.repeat([0, 1, 2], [10, 4, 4])
    texts = [("beagle", "n02088364", 0.9), ("pug", "n02110958", 0.3), ("kite", "", 0.6)]
    categories = [
        Category(name, synset, "", confidence, [], np.flatnonzero(assignments == index))
        for index, (name, synset, confidence) in enumerate(texts)
    ]
    scores, outliers = np.where(np.arange(18) == 13, 0.4, 0.8123), np.isin(range(18), [9, 17])
    return Findings(categories, KEYS, assignments, scores, outliers, torch.eye(3)[assignments])


@pytest.fixture
def photos(imagetaxa, picture):
    Path("photos").mkdir()
    for seed, (key, colour) in enumerate(zip(KEYS, COLOURS, strict=True)):
        Path("photos", key).write_bytes(picture(colour, seed))
    Path("run").mkdir()
    config = {"data": {"init_args": {"images": "photos"}}, "model": {}}
    Path("run/config.yaml").write_text(json.dumps(config))
    return ImageFolder(Path("photos"), KEYS)


@pytest.fixture
def discovered(photos):
    with staged_results(Path("run")) as stage:
        write_categories(stage, findings(), [], photos.fetch)


@pytest.fixture
def tagged(photos):
    """Beagles 0 to 9, of which the even ones are on a beach, cats 10 to 13, and 4 without tags."""
    scores = np.zeros((18, len(TREE)), np.float32)
    scores[:10, :3], scores[:10:2, 4], scores[10:14, [0, 3]] = (0.9, 0.9, 0.6), 0.7, 0.8
    with staged_results(Path("run")) as stage:
        write_tags(stage, TREE, KEYS, csr_array(scores), [], photos.fetch)


@pytest.fixture
def report(page, discovered):
    visit(page, "run")
    return page


@pytest.fixture
def tag_report(page, tagged):
    visit(page, "run")
    return page


@pytest.fixture
def discover(imagetaxa, tiny_siglip, tiny_dino):
    Path("names.txt").write_text("dog\ncat\ncrane\nzebra\nquilt\nkite")
    models = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    return lambda *args: imagetaxa("discover", "photos", *models, *args)


def save(page, path):
    """Download the file with the dialog's default choice."""
    page.click("#save")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path)


def table(path, *columns):
    """Return a CSV's other columns by its first one."""
    return {row[columns[0]]: [row[it] for it in columns[1:]] for row in read_rows(Path(path))}


def shown_images(page):
    """Open every row of the tree, and return the keys that its view lists, by its name."""
    return page.evaluate("""() => {
        const all = selector => [...document.querySelectorAll(selector)];
        for (let row; row = all("[aria-expanded=false] .twisty")[0]; ) row.click();
        const rows = all("#tree a:not([href^='#heading'])").map(row => row.getAttribute("href"));
        return Object.fromEntries(rows.map(href => {
            all(`#tree a[href='${href}']`)[0].click();
            return [all("h2")[0].firstChild.data, all(".tile").map(tile => tile.title).sort()];
        }));
    }""")


def stored_images(folder):
    """Return the keys of each name, as the exports and the sidecars read them."""
    keys = {}
    for key, labels in sorted(read_run(Path(folder))[0].labels.items()):
        for label in labels:
            keys.setdefault(label.name, []).append(key)
    return keys


def random_edits(page, seed, names, kinds):
    """Make 20 edits with the page's own controls. One script is far quicker than 200 clicks."""
    rng = random.Random(seed)
    steps = [
        [rng.choice(kinds), rng.choice(names), rng.sample(range(18), rng.randint(1, 4))]
        for _ in range(20)
    ]
    script = """steps => {
        const one = selector => document.querySelector(selector);
        const submit = (field, name, button = 0) => {
            one(field).value = name;
            one(field).dispatchEvent(new Event("input"));
            one(`${field}-submit-${button}`).click();
        };
        for (const [kind, name, images] of steps) {
            if (kind === "undo" || kind === "redo") one(`#${kind}`).click();
            else if (kind === "rename") {
                one("#views a").click();
                const cards = document.querySelectorAll(".card");
                cards[images[0] % cards.length].click();
                submit("#name", name);
            } else {
                one("#search").value = ".png";
                one("#search").dispatchEvent(new Event("input"));
                one("#tools button").click();
                for (const image of images) one(`#image-${image}`).click();
                submit(`#${one(".selection input").id}`, name, Number(kind === "remove"));
                one("#tools button").click();
            }
        }
    }"""
    page.evaluate(script, steps)


# Categories


def test_a_split_holds_in_the_next_run_and_confirms_nothing_else(report, discover):
    move(report, "00.png", "Rex")
    move(report, "01.png", "Rex")
    move(report, "02.png", "pug")
    report.locator("#views a").first.click()
    expect(report.locator(".card .pill")).to_have_text(
        ["90% sure", "30% sure", "60% sure", "✓ yours"]
    )
    save(report, "labels.csv")
    discover("--labels=labels.csv", "--vocabulary=names.txt", "--out=next")
    assert table("next/categories.csv", "name", "size", "confidence", "synset") == {
        "beagle": ["7", "0.9", "n02088364"],
        "pug": ["5", "0.3", "n02110958"],
        "kite": ["4", "0.6", ""],
        "Rex": ["2", "1.0", ""],
    }
    images = table("next/images.csv", "key", "outlier", "score")
    assert [key for key in KEYS if images[key][0] == "1"] == [KEYS[9], KEYS[17]]
    assert [images[KEYS[row]][1] for row in (2, 3, 13)] == ["1.0", "0.81", "0.4"]
    visit(report, "next")
    expect(report.get_by_role("link", name="Doubtful 3")).to_be_visible()


def test_correct_reaches_sidecars_and_exports_and_retires_the_catalogue(
    report, imagetaxa, discover
):
    rename(report, "kite", "poodle")
    move(report, "09.png", "Rex")
    save(report, "labels.csv")
    Path("run/catalogue.npz").write_bytes(b"old")
    imagetaxa("correct", "run", "labels.csv", "--xmp")
    assert "dog|poodle" in Path("photos/14.png.xmp").read_text()
    assert ">Rex<" in Path("photos/09.png.xmp").read_text()
    imagetaxa("export", "run", "--format=imagefolder", "--out=set")
    assert [path.parent.name for path in Path("set").rglob("09.png")] == ["Rex"]
    images = table("run/images.csv", "key", "score", "outlier")
    assert [images[KEYS[row]] for row in (0, 9, 17)] == [
        ["0.8123", "0"],
        ["1.0", "0"],
        ["0.8123", "1"],
    ]
    assert not list(Path("run").glob("*.bak"))
    with pytest.raises(SystemExit, match=r"was corrected.*--labels"):
        discover("--into=run")


def test_random_category_corrections_give_exactly_the_page(report, imagetaxa, discover):
    names = ["beagle", "PUG", "kite", "Rex", "rex", "=a, b", "e\u0301  x", "poodle"]
    for seed in range(2):  # Each round starts from the report that the last one left.
        random_edits(report, seed, names, ["move"] * 4 + ["rename", "undo", "redo"])
        shown = shown_images(report)
        assert shown != stored_images("run")
        save(report, "labels.csv")
        for _ in range(2):
            imagetaxa("correct", "run", "labels.csv")
            assert stored_images("run") == shown
        report.reload()
        expect(report.locator("#undo")).to_be_disabled()
        assert shown_images(report) == shown
    discover("--labels=labels.csv", "--vocabulary=names.txt", "--out=next")
    for file, *columns in [
        ("images.csv", "key", "name", "outlier"),
        ("categories.csv", "name", "synset", "size", "confidence"),
    ]:
        assert table(f"next/{file}", *columns) == table(f"run/{file}", *columns)


def test_images_that_the_page_does_not_hold_follow_their_category(
    page, photos, imagetaxa, monkeypatch
):
    for limit in ("MAX_IMAGES", "MAX_THUMBNAILS"):
        monkeypatch.setattr(categories_page, limit, 6)
    write_categories(Path("run"), findings(), [], photos.fetch)
    visit(page, "run")
    move(page, "00.png", "Rex")
    rename(page, "beagle", "pug")
    save(page, "labels.csv")
    imagetaxa("correct", "run", "labels.csv")
    assert stored_images("run") == {"Rex": KEYS[:1], "pug": KEYS[1:14], "kite": KEYS[14:]}


def test_a_double_click_moves_once(report):
    choose(report, "pug")
    report.click("#image-10")
    chip = report.get_by_label("Move to").get_by_role("button").first
    name = chip.evaluate("chip => chip.lastChild.data")
    chip.dblclick()
    expect(report.locator("#viewer .about strong")).to_have_text(name)
    expect(report.locator("#save .count")).to_have_text("1")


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


def test_a_selection_lasts_across_views_and_reloads(report):
    report.get_by_role("button", name="Select").click()
    for name, image in [("beagle", 0), ("pug", 10)]:
        choose(report, name)
        report.click(f"#image-{image}")
    report.reload()
    expect(report.locator(".tile[aria-pressed=true]")).to_have_id("image-10")
    report.fill("#destinations", "Rex")
    report.press("#destinations", "Enter")
    assert shown_images(report)["Rex"] == [KEYS[0], KEYS[10]]


def test_doubtful_images_take_one_key_each(report):
    key, outcome = report.locator("#viewer .key"), report.locator("#outcome")
    report.get_by_role("link", name="Doubtful 3").click()
    report.click("#image-9")
    report.keyboard.press("y")
    expect(key).to_have_text(KEYS[17])
    expect(outcome).to_have_text("Confirmed 09.png as “beagle”.")
    report.keyboard.press("1")
    expect(key).to_have_text(KEYS[13])
    report.click("#viewer-undo")
    expect(key).to_have_text(KEYS[17])
    report.keyboard.type("mRex\ny")
    expect(report.locator("#viewer .notice")).to_have_text("You have reviewed them all.")
    report.keyboard.press("Escape")
    expect(report.locator("main")).to_be_focused()
    save(report, "labels.csv")
    saved = read_saved_labels(Path("labels.csv"))
    assert {key: (it.name, it.status) for key, it in saved.items() if it.status} == {
        KEYS[9]: ("beagle", "confirmed"),
        KEYS[13]: ("pug", "confirmed"),
        KEYS[17]: ("Rex", "moved"),
    }


def test_corrections_in_firefox(firefox, discovered):
    firefox.call("Navigate", url=Path("run/report.html").resolve().as_uri() + "#doubtful")
    firefox.click("#image-9")
    firefox.type("[aria-label='Next image']", "y")
    assert firefox.expect("#outcome:not(:empty)") == "Confirmed 09.png as “beagle”."
    firefox.type("#destination", "Rex\ue007")  # Enter
    firefox.call("Refresh")
    assert firefox.expect("h1") == "4 categories in 18 images"


def test_a_saved_file_can_be_edited_in_a_spreadsheet(tmp_path):
    rows = ["a;dog;outlier;0,5;dog;n02084071;0,7;1", "b;cat;;0,5;dog;n02084071;0,7;1", "c;Rex"]
    (path := tmp_path / "labels.csv").write_text(HEADER.replace(",", ";") + "\n".join(rows))
    assert read_saved_labels(path) == {
        "a": SavedLabel("dog", "outlier", 0.5, "dog", "n02084071", 0.7),
        "b": SavedLabel("cat"),
        "c": SavedLabel("Rex"),
    }
    assert read_labels(path) == {"a": "dog", "b": "cat", "c": "Rex"}


def test_other_labels_files_are_not_read_as_saved_ones(discovered):
    assert read_saved_labels(Path("run/images.csv")) is None
    corrected, confirmed = correct(findings(), {KEYS[9]: SavedLabel("Pug")})
    assert [(it.name, len(it.rows), it.confidence) for it in corrected.categories] == [
        ("beagle", 9, 0.9),
        ("pug", 5, 0.3),
        ("kite", 4, 0.6),
    ]
    assert (confirmed.keys, confirmed.names) == ({KEYS[9]}, set())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "00.png,dog,,0.5,dog,,0.5,2", "newer imagetaxa"),
        (HEADER + "00.png,dog,,nan,dog,,0.5,1", "line 2: 'nan' is no valid score"),
        (HEADER + "00.png,dog,yes,1,dog,,0.5,1", "status must be"),
        ("other.png,dog", "No label's key matches"),
        ('{"format": "imagetaxa tag corrections"}', "corrects tags"),
    ],
)
def test_a_bad_labels_file_changes_nothing(discovered, imagetaxa, text, message):
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    Path("saved").write_text(text)
    with pytest.raises(SystemExit, match=message):
        imagetaxa("correct", "run", "saved")
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_the_tables_are_corrected_without_a_readable_report(discovered, imagetaxa, capsys):
    Path("run/report.html").write_text("from an older version")
    with Path("labels.csv").open("w", newline="") as file:
        csv.writer(file).writerow([KEYS[17], "Rex"])
    imagetaxa("correct", "run", "labels.csv")
    assert stored_images("run")["Rex"] == KEYS[17:]
    assert "is not corrected" in capsys.readouterr().err


# Tags


def corrections_file(*images, version=1):
    document = {"format": "imagetaxa tag corrections", "version": version, "images": images}
    Path("saved.json").write_text(json.dumps(document))
    return "saved.json"


def test_tags_are_added_and_removed_and_reach_the_sidecars(tag_report, imagetaxa):
    choose(tag_report, "cat")
    tag_report.click("#image-10")
    tag_report.keyboard.type("ny")  # Image 10 is no cat, and 11 is one.
    tag_report.keyboard.press("Escape")
    choose(tag_report, "beagle")
    tag_report.click("#image-0")
    tag_report.get_by_label("Remove beagle").click()
    tag_report.keyboard.type("tdog > Rex\nhorse\n")
    tag_report.keyboard.press("Escape")
    save(tag_report, "saved.json")
    cat, dog = ["animal", "cat"], ["animal", "dog"]
    assert json.loads(Path("saved.json").read_text())["images"] == [
        {"key": "10.png", "present": [], "absent": [cat], "withdrawn": [["animal"]]},
        {"key": "11.png", "present": [cat], "absent": [], "withdrawn": []},
        {
            "key": "00.png",
            "present": [[*dog, "Rex"], ["animal", "horse"]],
            "absent": [[*dog, "beagle"]],
            "withdrawn": [],
        },
    ]
    imagetaxa("correct", "run", "saved.json", "--xmp")
    sidecar = Path("photos/00.png.xmp").read_text()
    assert "animal|dog|Rex" in sidecar and "beach" in sidecar and "beagle" not in sidecar
    tag_report.reload()
    tag_report.get_by_role("link", name="Map").click()
    expect(tag_report.get_by_label("Legend")).to_contain_text("no tag")
    expect(tag_report.get_by_role("link", name="Untagged 5")).to_be_visible()


def test_random_tag_corrections_give_exactly_the_page(tag_report, imagetaxa):
    names = [*TREE.names, "DOG", "dog > Rex", "rex", "trips > Rome", "trips", '"=<b>']
    for seed in range(2):  # Each round starts from the report that the last one left.
        random_edits(tag_report, seed, names, ["add", "remove"] * 3 + ["undo", "redo"])
        shown = shown_images(tag_report)
        assert shown != stored_images("run")
        save(tag_report, "saved.json")
        imagetaxa("correct", "run", "saved.json")
        assert stored_images("run") == shown
        tag_report.reload()
        assert shown_images(tag_report) == shown
        expect(tag_report.get_by_role("treeitem", name="animal")).to_have_text(
            f"animal {len(shown['animal'])}"
        )


def test_bad_tag_corrections_are_refused(tagged, imagetaxa):
    for images, version, message in [
        ([{"key": "00.png", "present": [["Rex"]]}], 2, "newer imagetaxa"),
        ([{"key": "00.png", "present": ["Rex"]}], 1, "not a file of tag corrections"),
        ([{"key": "00.png", "absent": [[3]]}], 1, "not a file of tag corrections"),
        ([{"key": "other.png", "present": [["Rex"]]}], 1, "No correction's key matches"),
        ([], 1, "holds no corrections"),
    ]:
        with pytest.raises(SystemExit, match=message):
            imagetaxa("correct", "run", corrections_file(*images, version=version))


def test_fit_teaches_new_tags_in_rounds_and_leaves_the_others_alone(photos, imagetaxa, tiny_siglip):
    def teach(name, keys, *args):
        file = corrections_file(*({"key": key, "present": [[name]]} for key in keys))
        settings = ["--data.images=photos", f"--model.corrections={file}", "--trainer.devices=1"]
        imagetaxa("fit", "--config=corrections.yaml", *settings, *args)

    def scores():
        labels = read_run(Path("runs/tag"))[0].labels
        return {name: [dict(labels[key]).get((name,), 0) for key in KEYS] for name in names}

    names = ["dog", "beach", "Qx", "Zy"]
    Path("tree.txt").write_text("dog\nbeach\n")
    untrained = [f"--model.vision_language={tiny_siglip}", "--model.tree=tree.txt"]
    imagetaxa("tag", "photos", "--threshold=0", *untrained)
    before = scores()
    teach("Qx", KEYS[10:12], *untrained)
    teach("Zy", KEYS[:3], "--model.checkpoint=runs/corrections/last.ckpt")
    imagetaxa("tag", "photos", "--threshold=0", "--checkpoint=last")
    after = scores()
    assert [score > 0.5 for score in after["Qx"]] == [it == "green" for it in COLOURS]
    assert sum(score > 0.5 for score in after["Zy"][3:10]) > 4 and max(after["Zy"][10:]) < 0.5
    assert (after["dog"], after["beach"]) == (before["dog"], before["beach"])


def test_a_correction_of_a_known_tag_reaches_only_look_alikes():
    torch.manual_seed(0)
    images = torch.randn(200, 128)
    images[1], images[3] = images[0] + 0.1 * images[1], images[2] + 0.1 * images[3]
    corrections = [
        TagCorrection([("beach",)], [], []),
        TagCorrection([], [("dog",)], [("animal",)]),
    ]
    scorer = ExampleScorer(Examples(images[[0, 2]], corrections, images), TREE, TREE, images.device)
    before = torch.tensor([0.9, 0.8, 0.7, 0.1, 0.2, 0.1]).repeat(200, 1)
    after = scorer(images, before)
    assert (after[:2, 4] > 0.9).all() and (after[2:4, 1:3] < 0.1).all()
    assert torch.equal(after[:, 0], before[:, 0])  # A withdrawn tag is unknown.
    assert torch.allclose(after[4:], before[4:], atol=0.05)


def test_fit_needs_the_file(imagetaxa):
    with pytest.raises(SystemExit, match=r"--model\.corrections"):
        imagetaxa("fit", "--config=corrections.yaml")
