"""Both reports in real Chromium, and saved corrections passed to `discover --labels`."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning_app.outputs.categories import write_categories
from lightning_app.outputs.tags import write_tags
from playwright.sync_api import expect
from scipy.sparse import csr_array

from lightning_app.data.images import Sample
from lightning_app.data.labels import read_labels
from lightning_app.discovery.describe import Category, Findings
from lightning_app.files import staged
from lightning_app.outputs.report import categories_page, tags_page
from lightning_app.strings import Strings
from lightning_app.taxonomy.tree import Tag, Tree

MARKUP = "</script><b>x</b><!--"
ODD_KEYS = ["=1+1.png", '\'@a, "b";c.png', " two\r\nlines.png", "caf\udce9 #1?%.png", "Ñu/😀.png"]
KEYS = [f"dogs/{number}.png" for number in range(9)] + ODD_KEYS + [f"{MARKUP}.png"]
SKIPPED = [("<i>bad</i>.jpg", "not an <b>image</b>")]


@pytest.fixture
def fetch(picture):
    return lambda keys: (Sample(key, picture("red")) for key in keys)


def findings():
    """Return two dog breeds and a category of the odd keys. The last beagle is an outlier."""
    assignments = np.repeat([0, 1, 2], [6, 3, 6])
    texts = [
        ("beagle", "n02088364", "a small short-legged hound", 0.9, ["harrier", "pug"]),
        ("pug", "n02110958", "a dog with a curled tail", 0.3, []),
        (MARKUP, "", "", 0.6, ["=1+1"]),
    ]
    categories = [
        Category(*own, np.flatnonzero(assignments == index)) for index, own in enumerate(texts)
    ]
    outliers, scores = np.arange(15) == 5, np.full(15, 0.8, np.float32)
    return Findings(
        categories, Strings(KEYS), assignments, scores, outliers, torch.eye(3)[assignments]
    )


@pytest.fixture
def report(page, tmp_path, fetch):
    write_categories(tmp_path, findings(), SKIPPED, fetch)
    visit(page, tmp_path)
    return page


def visit(page, folder):
    page.goto(Path(folder, "report.html").resolve().as_uri())


def choose(page, name):
    page.locator("#views a").first.click()
    page.locator(".card").filter(has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("h2")).to_contain_text(name)


def rename(page, old, new):
    choose(page, old)
    page.fill("#name", new)
    page.press("#name", "Enter")


def move(page, key, name):
    page.fill("#search", key)
    page.locator(".tile").click()
    page.fill("#destination", name)
    page.press("#destination", "Enter")
    page.get_by_label("Close").click()


def save(page, path, scope="Only what you reviewed"):
    page.get_by_role("button", name="Save labels").click()
    page.get_by_label(scope).check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path)
    return read_labels(Path(path))


def tiles(page, heading):
    section = page.locator("section").filter(has=page.get_by_role("heading", name=heading))
    expect(section).to_be_visible()
    return section.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.title)")


def dot(canvas, image):
    """Return the position of an image's dot on the map's canvas, allowing for the margin."""
    box = canvas.bounding_box()
    x, y = categories_page.page_content(findings())["positions"][image].tolist()
    return {"x": box["width"] * (0.07 + 0.86 * x), "y": box["height"] * (0.06 + 0.88 * y)}


def expect_cards(page, names):
    expect(page.locator(".card strong")).to_have_text(names)


def names_by_key(folder):
    return read_labels(Path(folder, "images.csv"))


def test_saved_corrections_are_reproduced_by_discover(
    page, imagetaxa, picture, tiny_siglip, tiny_dino
):
    colours = {"red": "=1+1", "green": "<b>x</b>", "blue": 'a, "b"', "yellow": "</script>/ü"}
    keys = {colour: [f"{stem} {n}.png" for n in range(6)] for colour, stem in colours.items()}
    for colour, own in keys.items():
        for seed, key in enumerate(own):
            Path("photos", key).parent.mkdir(parents=True, exist_ok=True)
            Path("photos", key).write_bytes(picture(colour, seed))
    Path("names.txt").write_text("dog\ncat\ncrane\nzebra\nquilt\nkite")
    command = ["discover", "photos", "--vocabulary", "names.txt"]
    command += [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    imagetaxa(*command, "--k", 4)
    first = names_by_key("runs/discover")
    red, green, blue, yellow = (first[own[0]] for own in keys.values())

    visit(page, "runs/discover")
    rename(page, red, "=1+1")
    rename(page, green, "<b>x</b>")
    rename(page, blue, "<B>X</B>")
    move(page, keys["red"][1], yellow)
    save(page, "labels.csv", "Every category")
    imagetaxa(*command, "--k", 3, "--labels", "labels.csv")
    wanted = {red: "=1+1", green: "<b>x</b>", blue: "<b>x</b>", yellow: yellow}
    expected = {key: wanted[name] for key, name in first.items()} | {keys["red"][1]: yellow}
    assert names_by_key("runs/discover") == expected

    # The new report has no edits, but the labels that it saves include the earlier ones.
    page.reload()
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    rename(page, yellow, "</script>")
    save(page, "labels.csv", "Every category")
    imagetaxa(*command, "--labels", "labels.csv")
    expected |= {key: "</script>" for key, name in expected.items() if name == yellow}
    assert names_by_key("runs/discover") == expected


def test_saved_labels_are_escaped_and_every_key_round_trips(report, tmp_path):
    choose(report, MARKUP)
    report.get_by_role("button", name="=1+1", exact=True).click()
    assert save(report, tmp_path / "labels.csv") == dict.fromkeys(KEYS[9:], "=1+1")
    with (tmp_path / "labels.csv").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file, strict=True))[:5] == [
            ["key", "name"],
            ["'=1+1.png", "'=1+1"],
            ["''@a, \"b\";c.png", "'=1+1"],
            [" two\r\nlines.png", "'=1+1"],
            ["caf\\udce9 #1?%.png", "'=1+1"],
        ]


def test_only_what_was_reviewed_can_be_saved_instead(report, tmp_path):
    move(report, "dogs/8", "Beagle")
    assert save(report, tmp_path / "moved.csv") == {KEYS[8]: "beagle"}
    rename(report, "beagle", "beagle")
    beagles = dict.fromkeys([*KEYS[:5], KEYS[8]], "beagle")  # without the outlier
    assert save(report, tmp_path / "named.csv") == beagles
    move(report, "dogs/5", "wolf")
    assert save(report, tmp_path / "new.csv") == beagles | {KEYS[5]: "wolf"}


def test_moving_selected_images_is_one_undoable_edit(report, tmp_path):
    report.fill("#search", "dogs/")
    report.get_by_role("button", name="Select").click()
    report.locator("#image-7").click()
    report.locator("#image-3").click(modifiers=["Shift"])
    report.locator("#image-4").press("Space")
    expect(report.locator(".selection strong")).to_have_text("4 selected")
    report.fill("#destinations", "wolf")
    report.press("#destinations", "Enter")
    expect(report.locator(".selection strong")).to_have_text("0 selected")
    assert save(report, tmp_path / "labels.csv") == {KEYS[row]: "wolf" for row in (3, 5, 6, 7)}
    report.get_by_role("button", name="Done").click()
    report.get_by_role("button", name="Undo").click()
    report.locator("#image-7").click()
    expect(report.locator("#viewer[open] .about strong")).to_have_text("pug")


def test_corrections_survive_a_reload_and_can_be_undone(report):
    choose(report, "beagle")
    report.get_by_title("Merge into pug").click()
    expect(report.locator("h2")).to_contain_text("pug 9 images")
    rename(report, "pug", "dogs")
    report.locator("#views a").first.click()
    report.reload()
    expect_cards(report, ["dogs", MARKUP])
    report.get_by_role("button", name="Undo").click()
    expect_cards(report, ["pug", MARKUP])
    report.keyboard.press("Control+z")
    expect_cards(report, ["beagle", MARKUP, "pug"])
    report.get_by_role("button", name="Redo").click()
    expect_cards(report, ["pug", MARKUP])


def test_a_blank_name_is_refused(report):
    rename(report, "pug", " _-")
    expect(report.locator("h2")).to_contain_text("pug")
    expect(report.get_by_role("button", name="Undo")).to_be_disabled()


def test_the_views_show_the_tree_and_the_typical_doubtful_and_skipped_images(report):
    rows = report.get_by_role("treeitem")
    expect(rows).to_have_text(["dog 9", "beagle 6", "pug 3", f"{MARKUP} 6"])
    report.select_option("#order", "Least sure first")
    expect_cards(report, ["pug", MARKUP, "beagle"])
    rows.first.click()
    expect_cards(report, ["pug", "beagle"])
    rows.nth(1).click()
    assert tiles(report, "Typical") == KEYS[:4]
    assert tiles(report, "Doubtful") == [KEYS[5], KEYS[4]]
    report.get_by_role("link", name="Doubtful 1").click()
    expect(report.locator(".tile")).to_have_attribute("title", KEYS[5])
    report.get_by_role("link", name="Skipped 1").click()
    expect(report.locator("main li")).to_have_text(" ".join(SKIPPED[0]))


def test_search_finds_names_definitions_and_files(report):
    for query, names in [("PUG", ["pug", "beagle"]), ("tail curled", ["pug"]), ("<b>", [MARKUP])]:
        report.fill("#search", query)
        expect_cards(report, names)
    assert tiles(report, "Images") == [KEYS[-1]]
    expect(report.locator("main li")).to_have_count(1)
    report.fill("#search", "pug png")
    assert tiles(report, "Images") == KEYS[6:9]
    report.fill("#search", "nu/")
    report.reload()
    assert tiles(report, "Images") == ["Ñu/😀.png"]


def test_the_keyboard_alone_can_correct_an_image(report):
    def press(*keys):
        for key in keys:
            report.keyboard.press(key)

    report.get_by_role("treeitem").first.focus()
    press("ArrowLeft")
    expect(report.get_by_role("treeitem")).to_have_count(2)
    press("ArrowRight", "ArrowDown", "ArrowDown", "Enter")
    expect(report.locator("h2")).to_contain_text("pug")
    press("/", *"dogs", "Enter", "ArrowRight", "Enter")
    expect(report.locator("#viewer .key")).to_have_text("dogs/1.png")
    press("ArrowRight", "m", *"wolf", "Enter", "Escape")
    expect(report.locator(".tile:focus")).to_contain_text("2.pngwolf")


def test_the_map_opens_the_image_under_the_pointer(report):
    report.get_by_role("link", name="Map").click()
    canvas = report.locator("canvas")
    canvas.click(position=dot(canvas, 7))
    expect(report.locator("#viewer[open] .key")).to_have_text(KEYS[7])
    report.keyboard.press("Escape")
    for key in ["+", "ArrowLeft", "Enter"]:
        canvas.press(key)
    expect(report.locator("#viewer[open] .about strong")).to_have_text(
        report.locator(".tip strong").text_content()
    )


def test_the_map_shows_thumbnails_when_zoomed_in(report):
    has_red = """() => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const isRed = at => data[at] > 240 && data[at + 1] + data[at + 2] < 20;
        return data.some((alpha, at) => at % 4 == 3 && alpha == 255 && isRed(at - 3));
    }"""
    report.get_by_role("link", name="Map").click()
    report.locator("canvas").press("0")
    assert not report.evaluate(has_red)
    report.locator("canvas").hover(position=dot(report.locator("canvas"), 7))
    report.mouse.wheel(0, -600)
    report.wait_for_function(has_red)


def test_no_view_is_wider_than_a_phone_or_a_tablet(report):
    rename(report, "pug", "long" * 30)
    report.get_by_role("button", name="Select").click()
    width_when_drawn = (
        "new Promise(requestAnimationFrame).then(() => document.documentElement.scrollWidth)"
    )
    views = ["#category/1", "#", "#heading/0", "#map", "#doubtful", "#skipped", "#search/g"]
    for width, view in itertools.product([320, 768], views):
        report.set_viewport_size({"width": width, "height": 640})
        report.goto(report.url.partition("#")[0] + view)
        assert report.evaluate(width_when_drawn) == width


def test_the_policy_allows_files_and_no_network(report):
    policy = report.locator("meta[http-equiv]").get_attribute("content")
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none';")
    assert {s for s in sources if not s.startswith("'sha256-")} == {"'none'", "data:", "file:"}


def test_images_with_no_thumbnail_come_from_their_files(page, tmp_path, picture, monkeypatch):
    monkeypatch.setattr(categories_page, "MAX_THUMBNAILS", 0)
    root = tmp_path / "before" / "my #1 photos"
    for key in ODD_KEYS:
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(picture("red"))
    with staged(tmp_path / "before" / "runs") as stage:
        write_categories(stage, findings(), [], lambda keys: [], root=root)
    visit(page, (tmp_path / "before").rename(tmp_path / "after") / "runs")
    page.get_by_role("button", name="Yes, show the files").click()
    choose(page, MARKUP)
    for number in range(len(ODD_KEYS)):
        expect(page.locator(f"#image-{9 + number} img")).to_have_js_property("naturalWidth", 48)
    expect(page.locator(".tile .missing")).to_have_count(1)


def test_a_large_report_renders_only_the_visible_images(page, tmp_path, fetch, monkeypatch):
    monkeypatch.setattr(tags_page, "MAX_THUMBNAILS", 5)
    monkeypatch.setattr(tags_page, "MAX_IMAGES", 4000)
    keys, scores = [f"{row}.jpg" for row in range(5000)], np.linspace(1, 0.5, 5000)[:, None]
    write_tags(tmp_path, Tree([Tag("dog")]), keys, csr_array(scores), [], fetch)
    visit(page, tmp_path)
    page.get_by_role("link", name="Images 5,000").click()
    expect(page.locator("main")).to_contain_text("lists 4,000 of these 5,000")
    made = page.locator(".tile").count()
    assert made < 200
    page.locator(".tile").first.press("End")
    expect(page.locator(".tile").nth(made)).to_be_attached()


def test_co_occurring_tags_are_listed_and_searchable(page, tmp_path, fetch):
    tree = Tree([Tag("dog"), Tag("beach"), Tag("cat"), Tag("cattle")])
    scores = np.float32([[1, 1, 0, 1], [1, 1, 1, 0], [1, 0, 0, 0], [0, 1, 1, 0]])
    write_tags(tmp_path, tree, ["1", "2", "3", "4"], csr_array(scores), [], fetch)
    visit(page, tmp_path)
    choose(page, "dog")
    expect(page.get_by_label("Often with").get_by_role("link")).to_have_text(["beach"])
    for query, keys in [("dog beach", ["1", "2"]), ("cat", ["2", "4"])]:
        page.fill("#search", query)
        assert tiles(page, "Images") == keys


def test_the_tags_report(page, tmp_path, fetch):
    tree = Tree([Tag("animal"), Tag("car"), Tag("dog", 0, "it barks"), Tag(MARKUP, 0)])
    scores = [[0.7, 0, 0.7, 0.4], [0.5, 0.05, 0.5, 0], [0.9, 0, 0.9, 0], [0, 0, 0, 0]]
    keys = [MARKUP, "b", "c", "d"]
    write_tags(tmp_path, tree, keys, csr_array(np.float32(scores)), SKIPPED, fetch, "A <b>note")
    visit(page, tmp_path)
    expect(page.locator("h1")).to_have_text("3 tags on 4 images")
    expect(page.locator(".notice")).to_have_text("A <b>note")
    expect(page.get_by_role("treeitem")).to_have_text(["animal 3", "dog 3", f"{MARKUP} 1"])
    expect_cards(page, ["dog", MARKUP])
    page.fill("#search", "barks")
    page.locator(".card").click()
    assert (tiles(page, "Surest"), tiles(page, "Doubtful")) == (["c", MARKUP], ["b"])
    page.locator(".tile").nth(1).click()
    paths = ["animaldog 0.70", f"animal 0.70{MARKUP} 0.40"]
    expect(page.locator("#viewer .crumbs")).to_have_text(paths)
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Untagged 1").click()
    expect(page.locator(".tile")).to_have_attribute("title", "d")
    page.get_by_role("link", name="Map").click()
    page.locator("canvas").press("+")
    expect(page.locator(".tip strong")).to_have_text("dog")
    page.locator("canvas").press("Enter")
    expect(page.locator("#viewer[open] .bar >> nth=0")).to_contain_text("of 3")
