"""Browsing the reports: Back and the address, search, similar images, the map and phones."""

import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from lightning_app.data.folder import ImageFolder
from lightning_app.results.labels import Label
from lightning_app.taxonomy.tree import Tag, Tree
from tests.support.browsers import wait_for
from tests.support.reports import (
    PHONE,
    back,
    categories_run,
    choose,
    expect_cards,
    expect_open,
    tags_run,
    tiles,
    titles,
    visit,
    write_run,
)

ODD_TAG = 'say "hi", <b>you</b>'
BREEDS = [f"breed{letter}" for letter in "abcdefghijklmnopqrst"]
TREE = Tree(
    [Tag("dog", definition="it barks"), Tag("person", aliases=("human",))]
    + [Tag("child", 1, aliases=("kid",)), Tag("Cafés"), Tag(ODD_TAG)]
    + [Tag(name) for name in ["beach", "building", "building part", "dog park", "mouse", "puppy"]]
    + [Tag(name, 0) for name in BREEDS]
)
TAGGED = {
    "both.jpg": ["dog", "building"],
    "park.jpg": ["dog park", "building"],
    "part.jpg": ["dog", "building part"],
    "2023/sand.jpg": ["dog", "beach"],
    "2024/sand.jpg": ["child", "beach"],
    "hotdog.jpg": ["building", "mouse"],
    "caf\udce9 #1?image=%&.jpg": ["Cafés", ODD_TAG, "puppy"],
    "nothing.jpg": [],
    **{f"many/{number}.jpg": [BREEDS[number % 20]] for number in range(49)},
    **{f"more/{number}.jpg": ["person"] for number in range(139)},
}
KEYS = list(TAGGED)


@pytest.fixture(scope="module")
def tags_url(tmp_path_factory):
    """A report of `TAGGED`, which has 52 dogs and 140 people."""
    scores = np.zeros((len(KEYS), len(TREE)), np.float32)
    for row, names in enumerate(TAGGED.values()):
        for name in names:
            scores[row, list(map(TREE.find, TREE.path(TREE.find(name))))] = 1 - row / 400
    folder = tmp_path_factory.mktemp("tags")
    write_run(folder, tags_run(TREE, KEYS, scores))
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def categories_url(tmp_path_factory):
    """A report of 3 categories of 8 images. Image n is at an angle of 15 n degrees."""
    labels = [Label("beagle", "n02088364"), Label("child", "n09917593"), Label("hot dog")]
    angles = torch.deg2rad(15.0 * torch.arange(24))
    embeddings = torch.stack([angles.cos(), angles.sin()], 1)
    keys = [f"{number}.jpg" for number in range(24)]
    folder = tmp_path_factory.mktemp("categories")
    write_run(folder, categories_run(labels, np.arange(3).repeat(8), keys, embeddings=embeddings))
    return (folder / "report.html").as_uri()


def search(page, query):
    page.fill("#search", query)
    return found(page)


def found(page):
    return tiles(page, "Images")


def expect_closed(page, url):
    expect(page.locator("#viewer")).to_be_hidden()
    page.wait_for_function("url => location.href == url", arg=url)


def test_back_closes_an_image_and_forward_and_a_reload_reopen_it(page, tags_url):
    page.goto(f"{tags_url}#images")
    page.locator("#image-4").click()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    page.reload()
    expect(page.locator("#viewer[open] .bar >> nth=0")).to_contain_text(f"7 of {len(KEYS)}")
    back(page)
    expect_closed(page, f"{tags_url}#images")
    expect(page.locator("#image-6")).to_be_focused()
    page.evaluate("history.forward()")
    expect(page.locator("#viewer[open] .key")).to_contain_text("#1?image=%&.jpg")


def test_closing_an_image_leaves_no_step_in_the_history(page, tags_url):
    page.goto(tags_url)
    page.get_by_role("link", name="Untagged").click()
    for close in [page.get_by_label("Close").click, lambda: page.keyboard.press("Escape")]:
        page.locator(".tile").click()
        close()
        expect_closed(page, f"{tags_url}#untagged")
    # The browser has not yet gone back when this link is followed.
    page.evaluate("""() => [".tile", "[aria-label=Close]", "[href='#map']"]
        .forEach(selector => document.querySelector(selector).click())""")
    expect_closed(page, f"{tags_url}#map")
    for heading in ["Images with no tag", "Tags"]:
        back(page)
        expect(page.locator("h2")).to_have_text(heading)


def test_back_and_a_reload_return_to_the_same_place_and_focus(page, tags_url):
    page.goto(f"{tags_url}#images")
    for _ in range(3):
        page.locator(".tile").last.press("ArrowDown")
    page.locator("#image-130").click()
    top = page.evaluate("scrollY")
    assert top > 1000
    page.locator("#viewer").get_by_role("link", name="person").click()
    expect(page.locator("h2")).to_contain_text("person")
    assert page.evaluate("scrollY") == 0
    back(page)
    expect_open(page, KEYS[130])
    for leave in [lambda: back(page), page.reload]:
        leave()
        expect(page.locator("#image-130")).to_be_focused()
        assert page.evaluate("scrollY") == pytest.approx(top, abs=1)

    page.locator("#views a").first.click()
    page.locator(".card").last.click()
    back(page)
    expect(page.locator(".card").last).to_be_focused()
    expect(page.locator(".card").last).to_be_in_viewport()


def test_an_images_address_opens_it_and_back_stays_in_the_report(page, tags_url):
    page.goto(f"{tags_url}#map?image=part.jpg")
    expect_open(page, "part.jpg")
    back(page)
    expect_closed(page, f"{tags_url}#map")
    expect(page.locator("canvas")).to_be_focused()


def test_an_unknown_address_shows_the_overview(page, tags_url, categories_url):
    arguments = ["length", "map", "__proto__", "0", "%", "a/b", ""]
    views = {tags_url: ["tag"], categories_url: ["category", "heading"]}
    for url, names in views.items():
        addresses = [f"{name}/{argument}" for name in names for argument in arguments]
        for address in [*addresses, "constructor", "%", "x?image=gone.jpg"]:
            page.goto(f"{url}#{address}")
            expect(page.locator(".notice")).to_contain_text("nothing at this address")
            assert page.locator(".card").count() >= 3


def test_next_steps_through_every_section_of_a_tag(page, tags_url):
    page.goto(f"{tags_url}#tag/dog")
    shown = titles(page.locator(".tile"))
    page.locator(".tile").first.click()
    stepped = page.evaluate("""() => Array.from({ length: 52 }, () => {
        const key = document.querySelector("#viewer .key").textContent;
        document.querySelector("[aria-label='Next image']").click();
        return key;
    })""")
    assert stepped == shown and len(set(shown)) == 52
    expect(page.locator("#viewer .bar").first).to_contain_text("52 of 52")


def test_a_query_names_whole_tags_in_any_of_their_forms(page, tags_url):
    page.goto(tags_url)
    dog_on_beach = ["dog beach", "dog, beach", "Dogs and beaches", "a dog on the beach"]
    dog_on_beach += ["dog+beach", '"dog" "beach', "beach not kids", "beach -child", "beach 2023"]
    expected = {
        **{query: ["2023/sand.jpg"] for query in dog_on_beach},
        **{query: ["2024/sand.jpg"] for query in ["kids", "children", "human beach"]},
        **{query: ["park.jpg"] for query in ["dog park", "dog-parks", "DOG_PARK building"]},
        "dog building": ["both.jpg"],
        "dog building part": ["part.jpg"],
        "dog, park": [],
        "dog -park building": ["both.jpg"],
        "building, mice or dogs": ["both.jpg", "hotdog.jpg"],
        "building without dog": ["park.jpg", "hotdog.jpg"],
        "nothing.j": ["nothing.jpg"],
    }
    assert {query: search(page, query) for query in expected} == expected
    for query in ["cafe", "puppies", ODD_TAG.replace('"', '""').join('""')]:
        page.fill("#search", query)
        expect(page.locator(".tile")).to_have_id("image-6")
    assert search(page, "dog building") == ["both.jpg"]
    assert tiles(page, "By file name") == ["hotdog.jpg"]


def test_a_file_name_that_looks_like_a_negation_finds_that_file(page, tmp_path):
    keys = ["IMG_1234 - Copy.jpg", "IMG_1234.jpg", "no parking.jpg", "no dog here.jpg", "a -b.jpg"]
    tree = Tree([Tag("dog"), Tag("parking")])
    write_run(tmp_path, tags_run(tree, keys, [[0, 0], [0, 0], [0, 1], [1, 0], [0, 0]]))
    visit(page, tmp_path)
    assert [search(page, key) for key in keys] == [[key] for key in keys]
    assert search(page, "1234 - copy") == keys[:1]
    assert search(page, "1234 not copy") == keys[1:2]
    assert search(page, "no parking") == keys[:2] + keys[3:]
    assert tiles(page, "By file name") == ["no parking.jpg"]


def test_a_printed_path_finds_its_tag_or_category(page, tags_url, categories_url):
    page.goto(tags_url)
    for query in [
        "person > child",
        "person>kids",
        "person › child",
        "beach, not dog > breeda, 2024",
    ]:
        assert search(page, query) == ["2024/sand.jpg"]
    assert search(page, "beach not person > child") == ["2023/sand.jpg"]
    page.goto(categories_url)
    assert search(page, "animal > dog > beagle") == [f"{number}.jpg" for number in range(8)]


def test_a_search_that_finds_only_cards_does_not_say_that_it_found_nothing(page, tmp_path):
    labels = [Label("snow leopard"), Label("skiing", runners_up=["snow"])]
    write_run(tmp_path, categories_run(labels, np.arange(2), ["a", "b"]))
    visit(page, tmp_path, "#search/snow")
    expect_cards(page, ["snow leopard", "skiing"])
    expect(page.locator("h2")).to_have_text("Categories for snow")
    expect(page.locator("main")).not_to_contain_text("No image")


@pytest.mark.parametrize("command", ["discover", "tag"])
def test_a_bookmark_opens_the_same_name_after_another_run(page, tmp_path, command):
    def run(names):
        if command == "tag":
            return tags_run(Tree(list(map(Tag, names))), names, np.eye(len(names)))
        return categories_run(list(map(Label, names)), np.arange(len(names)), names)

    names, bookmarks = ["dog", "seagull", "a/b?image=c 50% +#", "0"], {}
    write_run(tmp_path, run(names))
    visit(page, tmp_path)
    for name in names:
        choose(page, name)
        bookmarks[name] = page.url
    write_run(tmp_path, run(names[::-1]))
    page.reload()
    for name, url in bookmarks.items():
        page.goto(url)
        expect(page.locator(".tile")).to_have_attribute("title", name)


def test_a_broader_name_or_an_alias_finds_a_category(page, categories_url):
    page.goto(categories_url)
    for query, first in {"dogs": 0, "animals": 0, "kids": 8, "people": 8, "hot dogs": 16}.items():
        assert search(page, query) == [f"{number}.jpg" for number in range(first, first + 8)]


def test_chips_add_and_remove_exact_filters(page, tags_url):
    page.goto(f"{tags_url}#tag/building")
    page.get_by_role("link", name="Add filters").click()
    assert found(page) == ["both.jpg", "park.jpg", "hotdog.jpg"]
    offers = page.get_by_label("Narrow to").get_by_role("link")
    expect(offers).to_have_text(["+ dog 1", "+ dog park 1", "+ mouse 1"])
    page.get_by_label("Add dog park").click()
    page.reload()
    assert found(page) == ["park.jpg"]
    page.get_by_label("Remove building").click()
    expect(page.locator("#search")).to_have_value('"dog park"')
    back(page)
    expect(page.locator(".filter")).to_have_text(["building ✕", "dog park ✕"])


def test_a_search_that_finds_nothing_says_what_to_try(page, tags_url):
    page.goto(tags_url)
    assert search(page, "dog baech") == []
    expect(page.locator("main")).to_contain_text("No image has the tag or file name “baech”")
    page.get_by_label("Did you mean").get_by_role("link").click()
    assert found(page) == ["2023/sand.jpg"]
    assert search(page, "mouse beach") == []
    tries = page.get_by_label("Try").get_by_role("link")
    expect(tries).to_have_text(["beach 2 images", "mouse 1 image"])


def test_the_overview_is_sorted_by_its_counts_and_every_kind_can_be_reached(page, tags_url):
    page.goto(tags_url)
    expect(page.locator(".card strong").nth(0)).to_have_text("person")
    counts = [int(text.split()[0]) for text in page.locator(".facts").all_text_contents()]
    assert counts[:2] == [140, 52] and counts == sorted(counts, reverse=True)
    page.locator(".card").nth(1).click()
    page.get_by_role("button", name="4 more").click()
    kinds = page.get_by_label("Kinds").get_by_role("link")
    expect(kinds).to_contain_text(BREEDS)
    kinds.last.click()
    back(page)
    expect(kinds.nth(19)).to_be_focused()


def test_an_open_image_shows_its_most_similar_images(page, categories_url):
    page.goto(f"{categories_url}#category/child?image=8.jpg")
    similar = page.get_by_label("Similar images").get_by_role("button")
    expect(similar).to_have_count(8)
    assert [abs(int(key[:-4]) - 8) for key in titles(similar)] == [1, 1, 2, 2, 3, 3, 4, 4]
    page.get_by_label("Similar images").get_by_title("7.jpg").click()
    page.reload()
    expect_open(page, "7.jpg")
    back(page)
    expect(page.locator("#viewer[open] .bar >> nth=0")).to_contain_text("8.jpg 1 of 8")
    page.get_by_label("Similar images").get_by_title("7.jpg").click()
    page.keyboard.press("Escape")
    expect_closed(page, f"{categories_url}#category/child")
    expect(page.locator("#image-8")).to_be_focused()


def test_similar_images_share_tags(page, tags_url):
    similar = page.get_by_label("Similar images").get_by_role("button")
    page.goto(f"{tags_url}#images?image=many/0.jpg")
    assert titles(similar)[:2] == ["many/20.jpg", "many/40.jpg"]
    page.goto(f"{tags_url}#images?image=nothing.jpg")
    expect_open(page, "nothing.jpg")
    expect(similar).to_have_count(0)


def painted(page):
    """Return how many of the map's pixels are opaque."""
    return page.evaluate("""() => canvas.getContext("2d")
        .getImageData(0, 0, canvas.width, canvas.height).data
        .filter((alpha, at) => at % 4 == 3 && alpha == 255).length""")


def test_the_map_fits_a_phone_and_has_a_legend_and_pinches(page, categories_url):
    page.set_viewport_size(PHONE)
    page.goto(f"{categories_url}#map")
    legend = page.get_by_label("Legend").get_by_role("button")
    expect(legend).to_have_text(["beagle", "child", "hot dog"])
    for part in [page.locator("canvas"), page.locator(".map .bar"), legend.last]:
        expect(part).to_be_in_viewport(ratio=0.99)
    everything = painted(page)
    legend.first.click()
    assert 0 < painted(page) < everything / 2
    legend.first.click()
    assert painted(page) == everything

    def dot_in_the_middle_and_where_it_is():
        page.locator("canvas").press("ArrowLeft")
        page.locator("canvas").press("ArrowRight")
        return page.locator(".tip").bounding_box()

    page.get_by_label("Zoom in").click(click_count=2)
    zoomed = dot_in_the_middle_and_where_it_is()
    page.get_by_role("button", name="Fit").click()
    assert dot_in_the_middle_and_where_it_is() != pytest.approx(zoomed, abs=2)
    box, session = page.locator("canvas").bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    for kind, gap in [("Start", 40), ("Move", 60), ("Move", 90), ("End", 0)]:  # 1.5 times, twice
        fingers = [{"x": x + side * gap, "y": y} for side in (-1, 1) if gap]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})
    assert dot_in_the_middle_and_where_it_is() == pytest.approx(zoomed, abs=2)
    expect(page.locator("#viewer")).to_be_hidden()


def test_no_caption_breaks_inside_a_word(page, tmp_path):
    tree = Tree([Tag("dog"), Tag("electrocardiographically"), Tag("building")])
    write_run(tmp_path, tags_run(tree, ["IMG20240101123456789.jpg"], [[1, 1, 1]]))
    broken_words = """() => [...document.querySelectorAll(".caption, .caption *")]
        .flatMap(element => [...element.childNodes].filter(node => node.data))
        .flatMap(node => [...node.data.matchAll(/\\w+/g)].filter(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
        }).map(String))"""
    page.set_viewport_size(PHONE)
    for view in ["#tag/dog", "#images", "#search/dog"]:
        page.goto((tmp_path / "report.html").as_uri() + view)
        expect(page.locator(".caption")).to_be_visible()
        assert page.evaluate(broken_words) == []


def test_a_moved_report_shows_files_only_when_told_that_they_are_the_same(page, tmp_path, picture):
    for place, colour in {"hère #1": "red", "there": "blue"}.items():
        (tmp_path / place / "photos").mkdir(parents=True)
        (tmp_path / place / "photos" / "1.png").write_bytes(picture(colour))
    source, out = ImageFolder(tmp_path / "hère #1" / "photos", ["1.png"]), tmp_path / "hère #1"
    write_run(out, tags_run(Tree([Tag("dog")]), source.keys, [[1]]), source)
    question, large = page.get_by_label("Moved report"), page.locator(".large img")

    def shown_from(folder):
        page.goto(f"{(folder / 'report.html').as_uri()}#images")
        page.locator(".tile").click()
        source = large.get_attribute("src")
        page.get_by_label("Close").click()
        expect_closed(page, f"{(folder / 'report.html').as_uri()}#images")
        return source[:5]

    assert shown_from(out) == "file:"
    expect(question).to_have_count(0)
    for folder in [tmp_path, tmp_path / "there"]:
        shutil.copy(out / "report.html", folder)
        assert shown_from(folder) == "data:"
        expect(question).to_be_visible(visible=folder != tmp_path)
    question.get_by_role("button", name="Yes").click()
    page.reload()
    assert shown_from(tmp_path / "there") == "file:"


def test_firefox_searches_and_keeps_the_image_and_the_place(firefox, tags_url):
    firefox.call("Navigate", url=tags_url)
    firefox.type("#search", "more/ and humans")
    assert firefox.expect("h2").startswith("139 images")
    firefox.click("#image-100")
    top = firefox.evaluate("scrollY")
    firefox.call("Refresh")
    assert firefox.expect("#viewer[open] .key") == KEYS[100]
    firefox.click("#viewer .about a")
    firefox.expect("#tree [aria-selected=true]")
    firefox.call("Back")
    firefox.click("#viewer[open] .similar button")
    firefox.call("Back")
    wait_for(lambda: firefox.expect("#viewer[open] .key") == KEYS[100])
    firefox.call("Back")
    firefox.expect("#image-100:focus")
    assert firefox.evaluate("scrollY") == pytest.approx(top, abs=1) and top > 0


def test_firefox_opens_an_image_from_the_map_and_closes_it(firefox, categories_url):
    firefox.call("Navigate", url=categories_url)
    firefox.click("[href='#map']")
    firefox.type("canvas", "\ue007")  # Enter
    firefox.type("#viewer[open] :focus", "\ue00c")  # Escape
    firefox.expect("canvas:focus")
    wait_for(lambda: firefox.evaluate("location.hash") == "#map")
    firefox.call("Back")
    assert firefox.expect(".card strong") == "beagle"
