"""Makes d0ae5f7.tar.xz: a user's folder, with the formats that are new in that commit's release.

    git worktree add ../release d0ae5f7
    PYTHONPATH=../release python tests/release/make_d0ae5f7.py tests/release/d0ae5f7.tar.xz

`library/` has 18 photos, red-0.png to lime-5.png, and their sidecars. Both of its runs were
corrected in Chromium, and `correct --xmp` then applied the files in `saved/`:

    runs/discover-corrected   the red photos' category was renamed Hunde, and blue-0.png was
                              moved to the lime photos' category
    runs/tag-corrected        red-0.png and red-1.png got `dog > Rex`, and blue-1.png lost `tabby`.
                              runs/class-means had tagged red `beagle`, blue `tabby`, lime `beach`
    runs/*-uncorrected        copies of those two from before `correct`

`new/` has other photos, and `scans/` one whose sidecar copied the XMP's date and orientation,
which contradict its EXIF. `originals/` has the sidecars that the user had before any run.
"""

import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from make import BOTH, NAMES, SIGLIP, USERS_SIDECAR, Models, tiny_models, write_archive
from make import write_interface as write_flags_and_settings
from PIL import ExifTags, Image
from playwright.sync_api import sync_playwright

import lightning_app
from lightning_app.cli import main

from tests.support.browsers import CHROMIUM_FLAGS  # isort: skip (`make` puts its folder on the path)

FIT = f"fit --config hitag.yaml --data.images examples --model.tree tree.txt {SIGLIP}"
FIT += " --data.batch_size 6 --model.warmup_steps 1 --trainer.max_epochs 1 --trainer.logger false"
TAG = f"--threshold 0 {SIGLIP}"
MEANS = f"--checkpoint runs/class-means/last.ckpt {SIGLIP}"
BEFORE_CORRECTING = f"""
discover library --k 3 {NAMES} --xmp --out runs/discover-corrected
{FIT} --out runs/class-means
tag library {MEANS} --xmp --out runs/tag-corrected
"""
AFTER_CORRECTING = f"""
correct runs/discover-corrected saved/labels.csv --xmp
correct runs/tag-corrected saved/corrections.json --xmp
discover library new --into runs/discover-uncorrected {BOTH} --out runs/into
discover library --k 3 --method paper {NAMES} --out runs/paper
tag scans {MEANS} --threshold 0 --xmp --out runs/scans
audit examples {BOTH} --out runs/audit
export runs/discover-uncorrected --format embeddings --validation 0.34 --out exports/embeddings
export runs/discover-corrected --format parquet --out exports/parquet
pack examples --out shards
{FIT} --model.keep_best false --model.head cone --model.dimensions 8 --out runs/cone
fit --config corrections.yaml --data.images library --model.corrections saved/corrections.json \
    --model.checkpoint runs/class-means/last.ckpt {SIGLIP} --trainer.logger false \
    --out runs/examples
tag shards {TAG} --checkpoint runs/class-means/last.ckpt --out runs/tag-class-means
tag shards {TAG} --checkpoint runs/cone/last.ckpt --out runs/tag-cone
tag shards {TAG} --checkpoint runs/examples/last.ckpt --out runs/tag-examples
"""
SCANS_XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
 xmlns:tiff="http://ns.adobe.com/tiff/1.0/"
 xmp:CreateDate="2021-03-04T05:06:07" xmp:Rating="4" tiff:Orientation="6"/>
</rdf:RDF></x:xmpmeta>"""


def run(script):
    for line in script.strip().splitlines():
        main(shlex.split(line))


def write_inputs():
    for name in ("siglip", "dino"):
        getattr(tiny_models, f"tiny_{name}").__wrapped__(Models())
    classes = {"red": "beagle", "blue": "tabby", "lime": "beach"}
    pictures = {f"library/{colour}-{n}.png": colour for colour in classes for n in range(6)}
    pictures |= {f"examples/{classes[c]}/{n}.png": c for c in classes for n in range(5)}
    pictures |= {f"new/{colour}.png": colour for colour in ("red", "blue", "lime", "grey")}
    files = {
        path: tiny_models.picture.__wrapped__()(colour, seed)
        for seed, (path, colour) in enumerate(pictures.items())
    }
    files["examples/beagle/copy.png"] = files["examples/beagle/0.png"]
    files["library/red-0.png.xmp"] = files["originals/red-0.png.xmp"] = USERS_SIDECAR.encode()
    files["names.txt"] = b"oak\nviolin\nkayak\ntulip\nanvil\nzebra\nquilt\nigloo\nfjord\n"
    files["tree.txt"] = b"animal\n  dog\n    beagle\n  tabby\nbeach\n"
    for path, data in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(data)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "1985:06:07 08:09:10"
    Path("scans").mkdir()
    Image.open("new/grey.png").save("scans/1985.jpg", exif=exif, xmp=SCANS_XMP)


def correct_in_the_reports(page):
    def open_image(key):
        page.fill("#search", key)
        page.locator(f".tile[title='{key}']").click()

    def submit(field, text):
        page.fill(field, text)
        page.press(field, "Enter")

    def save(path):
        page.click("#save")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        download.value.save_as(path)

    table = Path("runs/discover-corrected/images.csv").read_text()
    names = dict(line.split(",")[:2] for line in table.splitlines())
    page.goto(Path("runs/discover-corrected/report.html").resolve().as_uri())
    page.locator(".card").filter(has=page.get_by_text(names["red-0.png"], exact=True)).click()
    submit("#name", "Hunde")
    open_image("blue-0.png")
    submit("#destination", names["lime-0.png"])
    page.get_by_label("Close").click()
    save("saved/labels.csv")

    page.goto(Path("runs/tag-corrected/report.html").resolve().as_uri())
    for key in ("red-0.png", "red-1.png"):
        open_image(key)
        page.keyboard.type("tdog > Rex\n")
        page.get_by_label("Close").click()
    open_image("blue-1.png")
    page.get_by_label("Remove tabby").click()
    page.get_by_label("Close").click()
    save("saved/corrections.json")


def write_manuals_commands():
    """Keep the commands that the manual shows, one a line."""
    root = Path(lightning_app.__file__).parent.parent
    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    text = "".join(page.read_text() for page in pages).replace("\\\n", " ")
    blocks = "".join(re.findall(r"^```bash\n(.*?)^```$", text, re.M | re.S))
    found = re.findall(r"^(?:imagetaxa|python cli\.py) (.*)", blocks, re.M)
    lines = dict.fromkeys(shlex.join(shlex.split(line, comments=True)) for line in found)
    Path("manual.txt").write_text("\n".join(lines))


def keep_only_the_shards_index():
    """The cache's other formats are those of 0.1.0.tar.xz, or go by this folder's path."""
    shard = os.fsencode(Path("shards/000000.tar").resolve())
    Path(f"cache/shards-v2/{hashlib.sha256(shard).hexdigest()[:32]}.txt").rename("shard-index.txt")
    shutil.rmtree("cache")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    print(f"Running {Path(lightning_app.__file__).parent}")
    os.environ["IMAGETAXA_CACHE"] = "cache"
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch("torch.cpu.get_capabilities", dict),  # `auto` is then float32.
        patch("torch.accelerator.current_accelerator", return_value=None),
    ):
        write_inputs()
        run(BEFORE_CORRECTING)
        for command in ("discover", "tag"):
            shutil.copytree(f"runs/{command}-corrected", f"runs/{command}-uncorrected")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
            )
            correct_in_the_reports(browser.new_page())
        run(AFTER_CORRECTING)
        write_flags_and_settings()
        write_manuals_commands()
        keep_only_the_shards_index()
        write_archive(out)
