"""The time of each feature on cached photos, through its command and through Python.

python -m benchmarks.speed.features DATA WORK [--only WORD ...] [--sizes small large]

WORK gets the photos, in class folders, and the outputs. The photos are embedded first, untimed, in
the usual cache. Each figure is a whole process's, imports included.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.common import add_data
from lightning_app.data.sources import open_source
from lightning_app.files import write_atomic

ROOT = Path(__file__).resolve().parents[2]
SIZES = {"small": ["food"], "large": ["mini-imagenet", "dogs", "birds", "coco-val", "everyday"]}
COMMANDS = [
    "discover photos",
    "discover photos --into runs/discover --out runs/into",
    "discover photos --by place --out runs/places",
    "tag photos",
    "search photos 'a dog on a beach'",
    "audit photos",
    "export runs/discover --format parquet --out runs/parquet",
    "export runs/discover --format imagefolder --drop-duplicates --out runs/folders",
    "export runs/discover --format embeddings --out runs/embeddings",
    "export runs/tag --format fiftyone --out runs/fiftyone",
    "export runs/tag --format xmp",
    "xmp undo photos",
    "score runs/discover/images.csv photos",
    "pack photos --out runs/shards",
    "taxonomy add runs/discover --out runs/tree.json",
    "annotate photos --no-verify",
]
CALLS = [
    "discover('photos')",
    "tag('photos')",
    "search('photos', 'a dog on a beach')",
    "audit('photos')",
    "load('runs/discover').to_parquet('runs/to_parquet')",
    "load('runs/discover').plot_map()",
    "review = Review('runs/places'); [review.label(review.next(), it) for it in 'ab' * 10]",
]


def measure(*args):
    """Return a process's seconds, CPU seconds and peak memory, as a table's cell."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.Popen([sys.executable, *args], stdout=sys.stderr, env=environment)
    _, status, used = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, used.ru_utime + used.ru_stime
    return "failed" if status else f"{wall:.1f} s, {cpu:.1f} of CPU, {used.ru_maxrss / 1e6:.1f} GB"


def unpack(data, sets):
    for name in sets:
        for number, sample in enumerate(open_source(str(data / name)).read()):
            write_atomic(Path("photos", sample.label or name, f"{name}-{number}.jpg"), sample.data)
    measure(ROOT / "cli.py", "discover", "photos")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="rows that have one of these")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    options = parser.parse_args()
    data = options.data.resolve()
    rows = {it: [ROOT / "cli.py", *shlex.split(it)] for it in COMMANDS}
    rows |= {it: ["-c", f"from imagetaxa import *; {it}"] for it in CALLS}
    for size in options.sizes:
        (folder := options.work / size).mkdir(parents=True, exist_ok=True)
        with chdir(folder):
            if not Path("runs").exists():
                unpack(data, SIZES[size])
            if not options.only:
                shutil.rmtree("runs")
            for title, args in rows.items():
                if not options.only or any(word in title for word in options.only):
                    print(f"| {size} | `{title}` | {measure(*args)} |", flush=True)


if __name__ == "__main__":
    main()
