"""The time of whole commands on the CPU, beside a release's.

python -m benchmarks.speed.against_release DATA RELEASE WORK [PART ...]

RELEASE is a checkout of the release. WORK keeps the generated photos and the caches, 4 GB in all,
so a second run is quicker. The photos are random crops of DATA's `everyday`.

first-run     `discover` and then `tag`, from an empty cache, on 1,300 labelled photos of DATA.
added         `tag` after ten photos are added. The earlier photos' embeddings are noisy copies of
              a few real ones. The ten go through the model.
heic          `discover` with no image cached, on 12-megapixel files in an iPhone's layout.
first-report  When the partial report appears. The run is stopped soon after, and its whole length
              is estimated from its rate of embedding, which makes the share an upper bound.
"""

import argparse
import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

from benchmarks.common import add_data
from lightning_app.data.sources import open_source
from lightning_app.files import write_atomic
from lightning_app.metrics.discovery import score_discovery

ORIGINALS = 400
PHONE_SIZE, PHONE_TILE, PHONE_THUMBNAIL = (4032, 3024), 512, 320
GRAIN = 4  # grey levels, which make a file as large as a phone's
PROGRESS = re.compile(r"Embedding.*?(\d+)/\d+")
MEASURED_SECONDS = 10  # of embedding, after the first report


@dataclass
class Version:
    """A checkout, and the cache folder that it uses."""

    code: Path
    cache: Path

    def start(self, *args, script=None, **options):
        variables = {"PYTHONPATH": self.code, "IMAGETAXA_CACHE": self.cache}
        environment = os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, script or self.code / "cli.py", *map(str, args)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, **options)

    def run(self, *args, script=None):
        """Return a command's wall and CPU time, and set `peak` to its memory in GB."""
        start = time.perf_counter()
        _, status, used = os.wait4((process := self.start(*args, script=script)).pid, 0)
        process.returncode, self.peak = status, used.ru_maxrss * 1024 / 1e9
        if status:
            sys.exit(f"{args[0]} failed in {self.code}.")
        return time.perf_counter() - start, used.ru_utime + used.ru_stime

    def out(self, photos):
        return self.cache / "runs" / photos.name


@cache
def originals(data):
    samples = islice(open_source(str(data / "everyday")).read(), ORIGINALS)
    return [sample.decode() for sample in samples]


def crop(data, number):
    """Return a photo that differs for each number."""
    image, rng = originals(data)[number % ORIGINALS], random.Random(number)
    left, top, right, bottom = (rng.uniform(0, 12) for _ in range(4))
    return image.resize(image.size, box=(left, top, image.width - right, image.height - bottom))


def save_jpeg(image, path):
    image.save(path.with_suffix(".jpg"), quality=85)


@cache
def grain():
    return np.random.default_rng(0).normal(0, GRAIN, (*PHONE_SIZE[::-1], 1)).astype(np.int16)


def save_heic(image, path):
    pixels = (np.asarray(image.resize(PHONE_SIZE)) + grain()).clip(0, 255).astype(np.uint8)
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(
        path.with_suffix(".heic"),
        quality=50,
        tile_size=PHONE_TILE,
        thumbnails=[PHONE_THUMBNAIL],
        enc_params={"preset": "ultrafast", "tu-intra-depth": "1", "x265:pools": "none"},
    )


def photos_in(folder, data, numbers, save=save_jpeg):
    """Write those of the numbered photos that a folder lacks, and return the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    present = {path.stem for path in folder.iterdir()}
    for number in numbers:
        if f"{number:06}" not in present:
            save(crop(data, number), folder / f"{number:06}")
    return folder


def unseen(count):
    """Return the numbers of photos that no cache has."""
    return random.sample(range(10**6, 10**12), count)


def warm_up(version, command, options):
    """Time a command on a few new photos, which does the work that follows an installation."""
    shutil.rmtree(photos := options.work / "warm-up", ignore_errors=True)
    photos_in(photos, options.data, unseen(8))
    return version.run(command, photos, "--out", version.cache / "runs" / f"warm-up-{command}")


def print_ratio(title, release, ours):
    cells = (f"{wall:.1f} s ({cpu:.1f} of CPU)" for wall, cpu in (release, ours))
    print(f"| {title} | {' | '.join(cells)} | {release[0] / ours[0]:.1f}× |", flush=True)


def tags_in(run):
    images = map(json.loads, (run / "tags.jsonl").read_text().splitlines())
    return {image["key"]: {tag["name"] for tag in image["tags"]} for image in images}


def first_run(release, ours, options):
    sets = (open_source(str(options.data / name)).read() for name in ("dogs", "imagenette"))
    photos, labels, times = options.work / "labelled", {}, []
    for number, sample in enumerate(islice(chain(*sets), 1300)):
        write_atomic(photos / f"{number}.jpg", sample.data)
        labels[f"{number}.jpg"] = sample.label
    peaks, scores = [], []
    for version in (release, ours):
        own = Version(version.code, options.work / "cache-first-run")
        shutil.rmtree(own.cache, ignore_errors=True)
        k = len(set(labels.values()))
        discovery = own.run("discover", photos, "--k", k, "--out", own.out(photos))
        peaks.append(f"{own.peak:.2f} GB")
        times.append(np.add(discovery, own.run("tag", photos, "--out", own.cache / "tags")))
        with (own.out(photos) / "images.csv").open(encoding="utf-8-sig") as file:
            names = {row["key"]: row["name"] for row in csv.DictReader(file)}
        found = [names[key] for key in labels]
        scores.append("{sACC:.1%} / {ACC:.1%}".format(**score_discovery(found, [*labels.values()])))
    print_ratio(f"`discover`, then `tag`, on {len(labels):,} photos", *times)
    print(f"| its sACC / ACC | {' | '.join(scores)} | |")
    print(f"| the peak memory of `discover` | {' | '.join(peaks)} | |", flush=True)


def added(release, ours, options):
    for count in options.sizes:
        photos = photos_in(options.work / f"photos-{count}", options.data, range(count))
        shutil.rmtree(photos / "added", ignore_errors=True)
        for version in (release, ours):
            version.run(photos, ORIGINALS, script=Path(__file__).with_name("fill_cache.py"))
            if count == options.sizes[0]:
                warm_up(version, "tag", options)
            # The release's code is fixed, so what its first run cached still holds.
            if version is ours or not (release.out(photos) / "tags.jsonl").exists():
                version.run("tag", photos, "--out", version.out(photos))
        photos_in(photos / "added", options.data, unseen(10))
        times = [it.run("tag", photos, "--out", it.out(photos)) for it in (release, ours)]
        print_ratio(f"`tag` after ten photos are added to {count:,}", *times)
        if count == min(options.sizes):
            check_against_fresh_run(ours, photos)
        shutil.rmtree(photos / "added")


def check_against_fresh_run(ours, photos):
    """Tag with the stored scores set aside, and exit if any photo's tags differ."""
    (stored,) = ours.cache.glob("scores-v*.sqlite")
    aside, fresh = stored.rename(stored.with_name("aside")), ours.cache / "runs" / "fresh"
    ours.run("tag", photos, "--out", fresh)
    aside.replace(stored)
    if tags_in(fresh) != tags_in(ours.out(photos)):
        sys.exit("The tags differ from those of a fresh run.")


def heic(release, ours, options):
    photos = photos_in(options.work / "heic", options.data, range(options.heic), save_heic)
    first, times = [], []
    for version in (release, ours):
        own = Version(version.code, options.work / "cache-heic")
        shutil.rmtree(own.cache, ignore_errors=True)
        first.append(warm_up(own, "discover", options))
        times.append(own.run("discover", photos, "--out", own.out(photos)))
    print_ratio("`discover` on 8 small photos, with an empty cache", *first)
    print_ratio(f"`discover` on {options.heic} HEIC files after that", *times)


def first_report(_, ours, options):
    count = max(options.sizes)
    photos = photos_in(options.work / f"photos-{count}", options.data, range(count))
    for command in ("discover", "tag"):
        own = Version(ours.code, options.work / "cache-first-report")
        shutil.rmtree(own.cache, ignore_errors=True)
        shown, whole = watch(own, command, photos, count)
        cell = f"at {shown:.0f} s of at least {whole:.0f} s"
        title = f"first report of `{command}` on {count:,} new photos"
        print(f"| {title} | at the end | {cell} | {shown / whole:.1%} of the run |", flush=True)


def watch(version, command, photos, count):
    """Return when a run announced its first report, and when it would have embedded everything."""
    start, shown, progress = time.perf_counter(), None, []
    arguments = command, photos, "--out", version.out(photos)
    with version.start(*arguments, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            now = time.perf_counter() - start
            if "report.partial.html" in line:
                shown = now
            elif shown and (match := PROGRESS.search(line)):
                progress.append((now, int(match[1])))
                if len(progress) > 3 and now > shown + MEASURED_SECONDS:
                    process.terminate()
                    process.communicate()
                    break
        else:
            sys.exit(f"`{command}` ended too soon after its first report, or made none.")
    (first_time, first_done), (last_time, last_done) = progress[1], progress[-1]
    rate = (last_done - first_done) / (last_time - first_time)
    return shown, last_time + (count - last_done) / rate


def main():
    parts = {it.__name__.replace("_", "-"): it for it in (first_run, added, heic, first_report)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("release", type=Path, metavar="RELEASE", help="a checkout of the release")
    parser.add_argument("work", type=Path, metavar="WORK", help="a folder for the inputs")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--sizes", type=int, nargs="+", default=[1300, 20_000], metavar="N")
    parser.add_argument("--heic", type=int, default=100, metavar="N", help="the number of files")
    options = parser.parse_args()
    release = Version(options.release.resolve(), options.work / "cache-release")
    ours = Version(Path(__file__).resolve().parents[2], options.work / "cache-ours")
    print("| work | the release | this version | ratio |\n|---|---|---|---|")
    for name in options.parts:
        parts[name](release, ours, options)


if __name__ == "__main__":
    main()
