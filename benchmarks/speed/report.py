"""Times the writing, opening and searching of reports of synthetic collections, in Chromium.

python -m benchmarks.speed.report [IMAGES …]

Times are CPU seconds, of Python or of the page's process, so other work barely changes them.
"""

import io
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.sparse import csr_array
from skimage import data

from lightning_app.data.folder import ImageFolder
from lightning_app.data.images import Sample
from lightning_app.data.thumbnails import thumbnails
from lightning_app.outputs.report import categories_page, tags_page
from lightning_app.outputs.report.html import write_report
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.results.labels import Label, labels_of
from lightning_app.results.run import Run, one_hot
from lightning_app.strings import Strings
from lightning_app.taxonomy.default_tree import default_tree

CATEGORIES, DIMENSIONS, TAGS_PER_IMAGE = 1000, 768, 2
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
SEARCH = "search.value = '%s', search.dispatchEvent(new Event('input'))"
VISIT = "history.pushState(null, '', '%s'), dispatchEvent(new Event('popstate'))"
STEPS = {
    "first search": SEARCH % "img",
    "later search": SEARCH % "person img_0004",
    "overview": VISIT % "#",
    "open one": "document.querySelector('.card').click()",
    "open an image": "document.querySelector('.tile').click()",
    "rename": {"discover": "document.querySelector('main button.chip').click()"},
    "map": VISIT % "#map",
}


def discovery(keys, pictures, leaves, random):
    """Return random discovery results."""
    tags = [default_tree().tags[leaf] for leaf in leaves[: len(keys) // 100]]
    labels = [Label(it.name, it.synset, it.definition, 0.8, ["one", "two"]) for it in tags]
    weights = np.logspace(0, -1, len(tags))
    assignments = random.choice(len(tags), len(keys), p=weights / weights.sum())
    embeddings = torch.randn(len(tags), DIMENSIONS).half()[assignments]
    for part in embeddings.split(4096):
        part += torch.randn(part.shape)
    values = random.random(len(keys), np.float32)
    scores = one_hot(assignments, values, len(tags))
    return Run("discover", keys, pictures, labels, scores, values < 0.02, embeddings=embeddings)


def tagging(keys, pictures, leaves, random):
    """Return random tagging results."""
    tree = default_tree()
    with_ancestors = np.zeros((len(leaves), len(tree)), np.float32)
    for row, leaf in enumerate(leaves):
        with_ancestors[row, list(map(tree.find, tree.path(leaf)))] = 1
    scores = csr_array((len(keys), len(tree)), dtype=np.float32)
    for _ in range(TAGS_PER_IMAGE):
        chosen = csr_array(with_ancestors)[random.integers(len(leaves), size=len(keys))]
        scores = scores.maximum(chosen * (1 - random.random((len(keys), 1), np.float32) / 2))
    return Run("tag", keys, pictures, labels_of(tree), csr_array(scores))


def write(found, folder):
    """Write a run's tables and report, with the same photo for every key."""
    Image.fromarray(data.chelsea()).save(buffer := io.BytesIO(), "JPEG")
    photo = buffer.getvalue()
    source = SimpleNamespace(root=None, fetch=lambda keys: (Sample(key, photo) for key in keys))
    if found.command == "tag":
        content = tags_page.page_content(found)
    else:
        content = categories_page.page_content(found, found)
    config = {"data": {"init_args": {"images": "photos"}}, "model": {}}
    with RunFolder(folder).updating(found, config=config) as (stage, results):
        write_report(stage, folder, results, content, source)


def seconds(work, *args, clock=time.process_time):
    start = clock()
    work(*args)
    return clock() - start


def measure(browser, found, folder):
    """Write a report and time each of `STEPS` in it. Return the cells of a table row."""
    os.environ["IMAGETAXA_CACHE"] = str(folder / "cache")
    write(found, folder)  # Warm the caches.
    figures = [f"{seconds(write, found, folder):.1f} s"]
    figures.append(f"{(folder / 'report.html').stat().st_size / 1e6:.0f} MB")
    with browser.new_page() as page:
        page.set_default_timeout(0)
        page.goto((folder / "report.html").as_uri())
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def clock():
            page.evaluate(NEXT_FRAME)
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

        figures.append(f"{seconds(page.reload, clock=clock):.2f} s")
        for step in STEPS.values():
            action = step if isinstance(step, str) else step.get(found.command)
            figures.append(f"{seconds(page.evaluate, action, clock=clock):.2f} s" if action else "")
    return figures


def rerun_on_photos(folder, count=50):
    """Time the thumbnails of 12-megapixel JPEGs, with an empty cache and then a full one."""
    os.environ["IMAGETAXA_CACHE"] = str(folder / "cache")
    noise = np.random.default_rng(0).integers(16, size=(3000, 4000, 3), dtype=np.uint8)
    photo = np.asarray(Image.fromarray(data.chelsea()).resize((4000, 3000))).clip(max=239) + noise
    Image.fromarray(photo).save(buffer := io.BytesIO(), "JPEG", quality=92)
    source = ImageFolder(folder, [f"{number}.jpg" for number in range(count)])
    for key in source.keys:
        (folder / key).write_bytes(buffer.getvalue() + key.encode())
    first, second = (seconds(thumbnails, source.fetch, source.keys, folder) for _ in range(2))
    print(
        f"\nThumbnails of {count} photos of {buffer.tell() / 1e6:.1f} MB: {first:.2f} s, and then "
        f"{second:.3f} s, {first / second:.0f} times as fast."
    )


def main(sizes):
    random = np.random.default_rng(0)
    senses = [index for index, tag in enumerate(default_tree().tags) if tag.synset]
    leaves = random.choice(senses, CATEGORIES, replace=False).tolist()
    columns = ["report", "images", "write all files", "page", "open", *STEPS]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for size in sizes:
            keys = Strings(f"album {row // 500:04}/IMG_{row:07}.jpg" for row in range(size))
            pictures = Strings(random.bytes(16).hex() for _ in range(size))
            for make in (discovery, tagging):
                found = make(keys, pictures, leaves, random)
                with tempfile.TemporaryDirectory() as folder:
                    figures = measure(browser, found, Path(folder))
                print(f"| `{found.command}` | {size:,} | {' | '.join(figures)} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        rerun_on_photos(Path(folder))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1000, 100_000])
