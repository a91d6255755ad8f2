"""Small runs for the reports' tests, and what a user does on their pages."""

import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from playwright.sync_api import expect
from scipy.sparse import csr_array

from lightning_app.data.images import Sample
from lightning_app.outputs.report import categories_page, tags_page
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.labels import labels_of
from lightning_app.results.run import Run, one_hot
from lightning_app.strings import Strings
from tests.support.mock_ups import jpeg

PHONE = {"width": 390, "height": 720}


def categories_run(labels, assignments, keys, scores=0.8, outliers=(), **fields):
    """Return a discovery, in which a category's images are the more typical the earlier."""
    count = len(keys)
    defaults = {
        "pictures": made_up_pictures(keys),
        "outliers": np.isin(range(count), outliers),
        "typicality": np.linspace(1, 0, count),
        "embeddings": torch.eye(len(labels))[assignments].half(),
    }
    scores = one_hot(assignments, np.full(count, scores), len(labels))
    return Run("discover", Strings(keys), labels=labels, scores=scores, **defaults | fields)


def tags_run(tree, keys, scores, **fields):
    fields = {"pictures": made_up_pictures(keys), "scores": csr_array(np.float32(scores))} | fields
    return Run("tag", Strings(keys), labels=labels_of(tree), **fields)


def made_up_pictures(keys):
    return Strings(hashlib.md5(ascii(key).encode()).hexdigest() for key in keys)


def showing(photo):
    """Return a source in which `photo(key)` is the content of any key."""
    return SimpleNamespace(root=None, fetch=lambda keys: (Sample(it, photo(it)) for it in keys))


def write_run(folder, found, source=None, notice=""):
    """Write what the models found to a run's folder, as `discover` or `tag` does."""
    folder, source = Path(folder), source or showing(lambda key: jpeg(0))
    config = {"data": {"init_args": {"images": str(source.root)}}, "model": {}}
    is_tagging = found.command == "tag"
    content = (
        tags_page.page_content(found) if is_tagging else categories_page.page_content(found, found)
    )
    folder.mkdir(exist_ok=True)
    with RunFolder(folder).updating(found, config=config) as (stage, results):
        (stage / "config.yaml").write_text(json.dumps(config))
        write_report(stage, folder, results, content, source, notice)


def stored_images(folder):
    """Return the keys that a run's tables give each category's name, or each tag's path."""
    run, keys = RunFolder(Path(folder)).tables(), {}
    for key, labels in sorted(run.by_key().items()):
        for path, _ in labels:
            keys.setdefault(" > ".join(path) if run.command == "tag" else path[-1], []).append(key)
    return keys


def visit(page, folder, address=""):
    page.goto(Path(folder, "report.html").resolve().as_uri() + address)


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


def save(page, path):
    page.click("#save")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path)
    return Path(path)


def titles(elements):
    return elements.evaluate_all("elements => elements.map(element => element.title)")


def tiles(page, heading):
    """Return the keys of the images in a section of the view."""
    return titles(page.locator(f'section:has(> h3:text-is("{heading}")) .tile'))


def expect_cards(page, names):
    expect(page.locator(".card strong")).to_have_text(names)


def expect_open(page, key):
    expect(page.locator("#viewer[open] .key")).to_have_text(key)


def back(page):
    page.evaluate("history.back()")
