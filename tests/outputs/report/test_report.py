"""Both reports in real Chromium: their views, their controls and the labels file."""

import base64
import csv
import io
import itertools
import random
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from lightning_app.data.folder import ImageFolder
from lightning_app.data.labels import read_labels
from lightning_app.outputs.report import categories_page, tags_page
from lightning_app.outputs.report.html import read_page
from lightning_app.results.labels import Label
from lightning_app.sheets import write_csv
from lightning_app.taxonomy.tree import Tag, Tree
from tests.support.reports import (
    PHONE,
    categories_run,
    choose,
    expect_cards,
    expect_open,
    rename,
    save,
    showing,
    tags_run,
    tiles,
    visit,
    write_run,
)

MARKUP = "</script><b>x</b><!--"
ODD_KEYS = ["=1+1.png", '\'@a, "b";c.png', " two\r\nlines.png", "caf\udce9 #1?%.png", "Ñu/😀.png"]
KEYS = [f"dogs/{number}.png" for number in range(9)] + ODD_KEYS + [f"{MARKUP}.png"]
SKIPPED = [("<i>bad</i>.jpg", "not an <b>image</b>")]


def discovery():
    """Return two dog breeds and a category of the odd keys. The last beagle is an outlier."""
    labels = [
        Label("beagle", "n02088364", "a small short-legged hound", 0.9, ["harrier", "pug"]),
        Label("pug", "n02110958", "a dog with a curled tail", 0.3),
        Label(MARKUP, "", "", 0.6, ["=1+1"]),
    ]
    assignments = np.repeat([0, 1, 2], [6, 3, 6])
    return categories_run(labels, assignments, KEYS, outliers=[5], skipped=SKIPPED)


@pytest.fixture
def report(page, tmp_path, picture):
    write_run(tmp_path, discovery(), showing(lambda key: picture("red")))
    visit(page, tmp_path)
    return page


def dot(canvas, folder, image):
    """Return the position of an image's dot on the map's canvas, allowing for the margin."""
    box = canvas.bounding_box()
    x, y = read_page(folder)["positions"].reshape(-1, 2)[image].tolist()
    return {"x": box["width"] * (0.07 + 0.86 * x), "y": box["height"] * (0.06 + 0.88 * y)}


def test_saved_labels_are_escaped_and_every_key_round_trips(report, tmp_path):
    choose(report, MARKUP)
    report.get_by_role("button", name="=1+1", exact=True).click()
    path = save(report, tmp_path / "labels.csv")
    names = ["beagle"] * 6 + ["pug"] * 3 + ["=1+1"] * 6
    assert read_labels(path) == dict(zip(KEYS, names, strict=True))
    with path.open(encoding="utf-8", newline="") as file:
        assert [row[:2] for row in csv.reader(file, strict=True)][10:14] == [
            ["'=1+1.png", "'=1+1"],
            ["''@a, \"b\";c.png", "'=1+1"],
            [" two\r\nlines.png", "'=1+1"],
            ["caf\\udce9 #1?%.png", "'=1+1"],
        ]


def test_the_page_writes_the_same_cells_as_python(page, tmp_path):
    rng = random.Random(0)
    rows = [["".join(rng.choices("ab ;|\t\n'\"=+-@,", k=6)) for _ in "12"] for _ in range(2000)]
    write_csv(tmp_path / "python.csv", ["key", "name"], rows)
    page.add_script_tag(
        content=(files("lightning_app.outputs.report") / "templates/labels.js").read_text()
    )
    written = page.evaluate("rows => csv(rows)", [["key", "name"], *rows])
    assert written == (tmp_path / "python.csv").read_bytes().decode("utf-8-sig")
    assert page.evaluate("csv([['a.jpg', 'a;=1+1']])") == 'a.jpg,"a;\'=1+1"\r\n'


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
    names = read_labels(save(report, tmp_path / "labels.csv"))
    assert [KEYS.index(key) for key in names if names[key] == "wolf"] == [3, 5, 6, 7]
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
    assert tiles(report, "Most typical") == KEYS[:4]
    assert tiles(report, "Least typical") == [KEYS[5], KEYS[4]]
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
    press("ArrowRight", "m", *"wolf", "Enter", "Escape", "Escape")
    expect(report.locator(".tile:focus")).to_contain_text("2.pngwolf")


def test_the_map_opens_the_image_under_the_pointer(report, tmp_path):
    report.get_by_role("link", name="Map").click()
    canvas = report.locator("canvas")
    canvas.click(position=dot(canvas, tmp_path, 7))
    expect(report.locator("#viewer[open] .key")).to_have_text(KEYS[7])
    report.keyboard.press("Escape")
    for key in ["+", "ArrowLeft", "Enter"]:
        canvas.press(key)
    expect(report.locator("#viewer[open] .about strong")).to_have_text(
        report.locator(".tip strong").text_content()
    )


def test_the_map_shows_thumbnails_when_zoomed_in(report, tmp_path):
    has_red = """() => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const isRed = at => data[at] > 240 && data[at + 1] + data[at + 2] < 20;
        return data.some((alpha, at) => at % 4 == 3 && alpha == 255 && isRed(at - 3));
    }"""
    report.get_by_role("link", name="Map").click()
    report.locator("canvas").press("0")
    assert not report.evaluate(has_red)
    report.locator("canvas").hover(position=dot(report.locator("canvas"), tmp_path, 7))
    report.mouse.wheel(0, -600)
    report.wait_for_function(has_red)


@pytest.mark.parametrize("wheel", [520, 900])
def test_every_point_of_a_picture_on_the_map_opens_that_picture(page, tmp_path, monkeypatch, wheel):
    """The images are shades of red, so the canvas says which one is on top at a point."""

    def photo(key):
        Image.new("RGB", (8, 8), (int(key), 0, 0)).save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    keys = [str(red) for red in range(100, 256, 20)]
    diagonal = np.linspace([0.45, 0.45], [0.53, 0.53], len(keys))  # The pictures overlap.
    monkeypatch.setattr(categories_page, "layout_map", lambda *_: (diagonal, np.empty((1, 0))))
    write_run(tmp_path, categories_run([Label("x")], [0] * len(keys), keys), showing(photo))
    page.set_viewport_size(PHONE)
    visit(page, tmp_path, "#map")
    page.locator("canvas").hover(position=dot(page.locator("canvas"), tmp_path, 4))
    page.mouse.wheel(0, -wheel)
    shades_and_tips = """() => {
        const { width, height } = canvas, pairs = [];
        const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
        const shade = (x, y, at = 4 * (y * width + x)) =>
            data[at + 3] == 255 && data[at + 1] + data[at + 2] < 6 && data[at];
        const box = canvas.getBoundingClientRect(), tip = document.querySelector(".tip");
        for (let x = 2; x < width - 2; x += 3) for (let y = 2; y < height - 2; y += 3) {
            const around = [-2, 2].flatMap(dx => [-2, 2].map(dy => shade(x + dx, y + dy)));
            if (!shade(x, y) || around.some(other => other !== shade(x, y))) continue;
            const position = { clientX: box.x + 1 + x, clientY: box.y + 1 + y };
            canvas.dispatchEvent(new PointerEvent("pointermove", position));
            if (tip.hidden && canvas.style.cursor) continue; // The category's name is here.
            pairs.push([shade(x, y), tip.hidden ? null : tip.firstChild.src]);
        }
        return pairs.length > 10 && pairs;
    }"""
    pairs = {tuple(pair) for pair in page.wait_for_function(shades_and_tips).json_value()}
    assert all(source for _, source in pairs)
    for shade, source in pairs:
        thumbnail = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert thumbnail.getpixel((0, 0))[0] == pytest.approx(shade, abs=2)


def test_escape_in_a_text_field_leaves_only_the_field(report):
    choose(report, "pug")
    report.click("#image-6")
    report.keyboard.type("mwol")
    report.keyboard.press("Escape")
    expect_open(report, KEYS[6])
    expect(report.locator("#destination")).to_have_value("")
    report.keyboard.press("Escape")
    expect(report.locator("#viewer")).to_be_hidden()

    report.get_by_role("button", name="Select").click()
    report.click("#image-6")
    for field in ["#search", "#name", "#destinations"]:
        report.press(field, "Escape")
        expect(report.locator(".selection strong")).to_have_text("1 selected")
    report.keyboard.press("Escape")
    expect(report.locator(".selection")).to_be_hidden()


def test_on_a_phone_the_next_photo_opens_in_sight(report):
    report.set_viewport_size(PHONE | {"height": 500})
    choose(report, "beagle")
    report.click("#image-0")
    for control in ["[aria-label='Next image']", ".similar button >> nth=-1"]:
        report.locator(".similar button").last.scroll_into_view_if_needed()
        expect(report.locator(".large")).not_to_be_in_viewport(ratio=0.9)
        report.click(control)
        expect(report.locator(".large")).to_be_in_viewport(ratio=0.99)


def test_no_view_is_wider_than_a_phone_or_a_tablet(report):
    rename(report, "pug", "long" * 30)
    report.get_by_role("button", name="Select").click()
    width_when_drawn = (
        "new Promise(requestAnimationFrame).then(() => document.documentElement.scrollWidth)"
    )
    views = [
        f"#category/{'long' * 30}",
        "#",
        "#heading/dog",
        "#map",
        "#doubtful",
        "#skipped",
        "#search/g",
    ]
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
    write_run(tmp_path / "before" / "runs", discovery(), ImageFolder(root, ODD_KEYS))
    visit(page, (tmp_path / "before").rename(tmp_path / "after") / "runs")
    page.get_by_role("button", name="Yes, show the files").click()
    choose(page, MARKUP)
    for number in range(len(ODD_KEYS)):
        expect(page.locator(f"#image-{9 + number} img")).to_have_js_property("naturalWidth", 48)
    expect(page.locator(".tile .missing")).to_have_count(1)


def test_a_large_report_renders_only_the_visible_images(page, tmp_path, monkeypatch):
    monkeypatch.setattr(tags_page, "MAX_THUMBNAILS", 5)
    monkeypatch.setattr(tags_page, "MAX_IMAGES", 4000)
    keys, scores = [f"{row}.jpg" for row in range(5000)], np.linspace(1, 0.5, 5000)[:, None]
    write_run(tmp_path, tags_run(Tree([Tag("dog")]), keys, scores))
    visit(page, tmp_path)
    page.get_by_role("link", name="Images 5,000").click()
    expect(page.locator("main")).to_contain_text("lists 4,000 of these 5,000")
    made = page.locator(".tile").count()
    assert made < 200
    page.locator(".tile").first.press("End")
    expect(page.locator(".tile").nth(made)).to_be_attached()


def test_co_occurring_tags_are_listed_and_searchable(page, tmp_path):
    tree = Tree([Tag("dog"), Tag("beach"), Tag("cat"), Tag("cattle")])
    scores = np.float32([[1, 1, 0, 1], [1, 1, 1, 0], [1, 0, 0, 0], [0, 1, 1, 0]])
    write_run(tmp_path, tags_run(tree, ["1", "2", "3", "4"], scores))
    visit(page, tmp_path)
    choose(page, "dog")
    expect(page.get_by_label("Often with").get_by_role("link")).to_have_text(["beach"])
    for query, keys in [("dog beach", ["1", "2"]), ("cat", ["2", "4"])]:
        page.fill("#search", query)
        assert tiles(page, "Images") == keys


def test_the_tags_report(page, tmp_path):
    tree = Tree([Tag("animal"), Tag("car"), Tag("dog", 0, "it barks"), Tag(MARKUP, 0)])
    scores = [[0.7, 0, 0.7, 0.4], [0.5, 0.05, 0.5, 0], [0.9, 0, 0.9, 0], [0, 0, 0, 0]]
    keys = [MARKUP, "b", "c", "d"]
    write_run(tmp_path, tags_run(tree, keys, scores, skipped=SKIPPED), notice="A <b>note")
    visit(page, tmp_path)
    expect(page.locator("h1")).to_have_text("3 tags on 4 images")
    expect(page.locator(".notice")).to_have_text("A <b>note")
    expect(page.get_by_role("treeitem")).to_have_text(["animal 3", "dog 3", f"{MARKUP} 1"])
    expect_cards(page, ["dog", MARKUP])
    page.fill("#search", "barks")
    page.locator(".card").click()
    assert (tiles(page, "Highest scores"), tiles(page, "Lowest scores")) == (["c", MARKUP], ["b"])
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
