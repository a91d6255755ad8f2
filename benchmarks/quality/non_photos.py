"""The tags of generated charts, screenshots and documents: docs/results-tagging.md.

python -m benchmarks.quality.non_photos [--out runs/benchmarks/non-photos]

It needs `chromium`. Each image's text mentions a thing that it does not show. The tagger's
constants were chosen on images from other generators.
"""

import argparse
import random
import shutil
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
import numpy as np
from playwright.sync_api import sync_playwright

from imagetaxa import tag

THINGS = ["car", "cake", "mountain", "elephant", "wine", "boat", "rose", "sushi", "airplane"]
WORDS = "the we of and to in for with next week please about new price order plan team after"
STYLES = ["ggplot", "dark_background", "bmh", "fivethirtyeight", "classic"]
PLOTS = {
    "line": lambda axes, data: axes.plot(data.cumsum(0)),
    "bars": lambda axes, data: axes.barh(THINGS[:5], abs(data[0])),
    "pie": lambda axes, data: axes.pie(abs(data[0]), labels=THINGS[:5]),
    "scatter": lambda axes, data: axes.scatter(*data.T[:2]),
    "area": lambda axes, data: axes.stackplot(range(12), abs(data[:12].T)),
    "violin": lambda axes, data: axes.violinplot(data),
    "contour": lambda axes, data: axes.contourf(data[:6]),
    "errors": lambda axes, data: axes.errorbar(range(5), data[0], abs(data[1]), fmt="o-"),
}
# Each page's width, height, start and repeated row.
PAGES = {
    "screenshot/mail": (
        *(1366, 768),
        "<nav style='float:left;height:99%;padding:40px;background:teal'>Inbox<p>Sent<p>Trash</nav>"
        "<input placeholder='Search mail' size=90>",
        "<p>☐ ☆ <b>Your new {thing}</b> – {text}<hr>",
    ),
    "screenshot/results": (
        *(1280, 720),
        "<input value={thing} size=60 style='padding:12px;border-radius:22px'><p>All Images News",
        "<h3 style='color:blue'>Best {thing} of the year</h3>www.{thing}.example<br>{text}",
    ),
    "screenshot/posts": (
        *(420, 800),
        "<body style='background:#15202b;color:white;font-size:22px'>",
        "<p>● <b>Sam</b> @sam · 2h<p>I love my {thing}! {text}<p>↩ 12 ⟲ 40 ♡ 318<hr>",
    ),
    "screenshot/terminal": (
        *(900, 560),
        "<body style='background:#302;color:white'>● ● ● Terminal<hr><pre>",
        "me@pc:~$ ls {thing}/\n{thing}.jpg  {thing}.txt  notes.md\n",
    ),
    "screenshot/notes": (390, 844, "10:02<p>‹ Notes<h1>{thing} ideas</h1>", "<p>○ {text}"),
    "document/letter": (
        *(794, 1123),
        "<body style='font-family:serif;margin:90px'><h3>Re: your {thing}</h3>Dear Sir,",
        "<p>{text} {text} {text}",
    ),
    "document/invoice": (
        *(794, 1123),
        "<body style='margin:70px'><h1>INVOICE</h1><table border=1 width=100% cellpadding=8>",
        "<tr><td>{thing}<td>2<td>€25.00",
    ),
    "document/slide": (
        *(1280, 720),
        "<body style='font-size:34px;margin:80px'><h1>Why a {thing}?</h1>",
        "<li>{text}",
    ),
}


def draw_charts(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name, plot in PLOTS.items():
        for style in STYLES:
            with plt.style.context(style):
                figure, axes = plt.subplots()
                plot(axes, rng.normal(size=(50, 5)))
                axes.set_title(f"{rng.choice(THINGS).title()} sales")
                figure.savefig(folder / f"{name}-{style}.png")
                plt.close(figure)


def draw_pages(folder):
    rng = random.Random(0)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, (width, height, start, row) in PAGES.items():
            page.set_viewport_size({"width": width, "height": height})
            for thing in rng.sample(THINGS, 6):
                texts = (" ".join([*rng.choices(WORDS.split(), k=7), thing]) for _ in range(14))
                rows = "".join(row.format(thing=thing, text=text) for text in texts)
                page.set_content(
                    f"<html style='font-family:sans-serif'>{start.format(thing=thing)}{rows}"
                )
                page.screenshot(path=folder / f"{name}-{thing}.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/non-photos"))
    out = parser.parse_args().out
    draw_charts(out / "chart")
    draw_pages(out)
    print("| kind | images | no tag | their kind | a mentioned thing |\n|---|---|---|---|---|")
    for kind in ("chart", "screenshot", "document"):
        tags = tag(out / kind).tags
        found = [set(tags["name"][tags["key"] == path.name]) for path in (out / kind).iterdir()]
        counts = [(not names, kind in names, not names.isdisjoint(THINGS)) for names in found]
        shares = (f"{fmean(column):.0%}" for column in zip(*counts, strict=True))
        print(f"| {kind} | {len(found)} |", " | ".join(shares), "|")


if __name__ == "__main__":
    main()
