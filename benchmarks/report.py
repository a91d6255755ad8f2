"""Writing, opening and searching the reports of synthetic collections, in Chromium.

python benchmarks/report.py [IMAGES …]
"""

import io
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy.sparse import csr_array
from skimage import data

from lightning_app.discovery.describe import Category, Findings
from lightning_app.images import Sample
from lightning_app.outputs.categories import write_categories
from lightning_app.outputs.tags import write_tags
from lightning_app.strings import Strings
from lightning_app.taxonomy.default_tree import default_tree

CATEGORIES, DIMENSIONS, LEAVES = 1000, 768, 2  # The last is for each image.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

# Each is timed up to the next frame that is painted.
TIMED = """async () => {
    const start = performance.now();
    await new Promise(done => { (%s); requestAnimationFrame(() => setTimeout(done)); });
    return (performance.now() - start) / 1000;
}"""
SEARCH = "search.value = '%s', search.dispatchEvent(new Event('input'))"
VISIT = "history.pushState(null, '', '%s'), dispatchEvent(new Event('hashchange'))"
STEPS = {
    "first search": SEARCH % "img",
    "later search": SEARCH % "img_0004",
    "open one": {"discover": VISIT % "#category/0", "tag": VISIT % "#tag/0"},
    "rename": {"discover": "document.querySelector('button.chip').click()"},
    "map": {"discover": VISIT % "#map"},
}


def fetcher():
    """Every key is a different file, with the same photo in it."""
    Image.fromarray(data.chelsea()).save(buffer := io.BytesIO(), "JPEG")
    return lambda keys: (Sample(key, buffer.getvalue() + key.encode()) for key in keys)


def discovery(keys, leaves, random):
    tags = [default_tree().tags[leaf] for leaf in leaves]
    weights = np.logspace(0, -1, len(tags))
    homes = random.choice(len(tags), len(keys), p=weights / weights.sum())
    rows = np.split(homes.argsort(), np.bincount(homes).cumsum()[:-1])
    categories = [
        Category(tag.name, tag.synset, tag.definition, 0.8, ["one", "two", "three", "four"], own)
        for tag, own in zip(tags, rows, strict=True)
    ]
    embeddings = torch.randn(len(tags), DIMENSIONS).half()[homes]
    for part in embeddings.split(4096):
        part += torch.randn(part.shape)
    scores = random.random(len(keys), np.float32)
    findings = Findings(categories, keys, homes, scores, scores < 0.02, embeddings)
    return lambda folder: write_categories(folder, findings, [], fetcher())


def tagging(keys, leaves, random):
    tree = default_tree()
    lineages = np.zeros((len(leaves), len(tree)), np.float32)
    for row, leaf in enumerate(leaves):
        lineages[row, list(map(tree.find, tree.path(leaf)))] = 1
    scores = csr_array((len(keys), len(tree)), dtype=np.float32)
    for _ in range(LEAVES):
        chosen = csr_array(lineages)[random.integers(len(leaves), size=len(keys))]
        scores = scores.maximum(chosen * (1 - random.random((len(keys), 1), np.float32) / 2))
    return lambda folder: write_tags(folder, tree, keys, csr_array(scores), [], fetcher())


def seconds(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def measure(browser, command, write, folder):
    os.environ["IMAGETAXA_CACHE"] = str(folder / "cache")
    write(folder)  # It fills the cache of thumbnails.
    figures = [f"{seconds(write, folder):.1f} s"]
    figures.append(f"{(folder / 'report.html').stat().st_size / 1e6:.0f} MB")
    with browser.new_page() as page:
        opening = seconds(page.goto, (folder / "report.html").as_uri())
        figures.append(f"{opening + page.evaluate(TIMED % 0):.2f} s")
        for step in STEPS.values():
            action = step if isinstance(step, str) else step.get(command)
            figures.append(f"{page.evaluate(TIMED % action):.2f} s" if action else "")
    return figures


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
            for command, make in {"discover": discovery, "tag": tagging}.items():
                with tempfile.TemporaryDirectory() as folder:
                    figures = measure(browser, command, make(keys, leaves, random), Path(folder))
                print(f"| `{command}` | {size:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [100_000, 1_000_000])
