"""The served page while its server is slow. The test plays the server, so there is no socket."""

from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from lightning_app.outputs.report.html import read_page, render_page, to_json
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.labels import Label
from tests.support.reports import categories_run, expect_cards, move, rename, write_run

ADDRESS = "http://report.test/"
ASSIGNMENTS = np.array([0, 0, 1], np.uint32)
NAMES = ["beagle", "pug"]
# What a server replies once a review has answers. The page then draws itself again.
FOLLOWED = {"names": NAMES, "assignments": ASSIGNMENTS, "scores": np.uint8([90] * 3), "time": 1}


@pytest.fixture
def server(page, tmp_path):
    """Open a served page. Its decisions get no reply until the test calls `reply`."""
    keys = ["0.png", "1.png", "2.png"]
    write_run(tmp_path, categories_run(list(map(Label, NAMES)), ASSIGNMENTS, keys))
    html, _ = render_page(RunFolder(tmp_path).decided(), read_page(tmp_path), is_served=True)
    waiting = []
    page.context.route("**/*", lambda route: route.fulfill(status=404))
    page.context.route(ADDRESS, lambda route: route.fulfill(body=html, content_type="text/html"))
    page.route(f"{ADDRESS}decisions", lambda route: waiting.append(route))
    page.goto(ADDRESS)

    def reply(followed=None):
        while not waiting:
            page.wait_for_timeout(10)
        waiting.pop().fulfill(body=to_json({"followed": followed}))
        expect(page.locator("#save")).to_have_text("✓ Saved")

    return SimpleNamespace(reply=reply)


def test_a_reply_keeps_the_name_that_is_being_typed(page, server):
    page.goto(f"{ADDRESS}#category/beagle?image=0.png")
    page.keyboard.type("ymRx")
    page.keyboard.press("ArrowLeft")
    server.reply(FOLLOWED)
    expect(page.locator("#outcome")).to_have_text("Confirmed 0.png as “beagle”.")
    page.keyboard.type("e\n")
    expect(page.locator("#viewer .about strong")).to_have_text("Rex")


def test_a_reply_keeps_the_names_that_a_field_offers(page, server):
    rename(page, "pug", "Mops")
    server.reply()
    expect(page.locator("#name")).to_be_focused()
    offered = page.locator("#names option").evaluate_all("all => all.map(it => it.value)")
    assert offered == ["beagle", "Mops"]


def test_leaving_asks_first_until_the_server_has_every_decision(page, server):
    asks = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    move(page, "0.png", "Rex")
    assert page.evaluate(asks)
    server.reply()
    assert not page.evaluate(asks)


def test_a_tab_that_was_asleep_learns_of_a_decision_that_is_already_saved(page, server):
    other = page.context.new_page()
    other.add_init_script("""window.held = [];
        addEventListener("storage", event => {
            if (!event.isTrusted) return;
            held.push(event);
            event.stopImmediatePropagation();
        });""")
    other.goto(ADDRESS)
    rename(page, "pug", "Mops")
    server.reply()
    while other.evaluate("held.length") < 2:  # The decision was pending, and then it was not.
        other.wait_for_timeout(10)
    other.evaluate("held.forEach(event => dispatchEvent(new StorageEvent('storage', event)))")
    expect_cards(other, ["beagle", "Mops"])
