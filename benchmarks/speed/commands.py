"""The time of whole commands on the CPU, each in a process of its own.

python -m benchmarks.speed.commands DATA [fast] [one-photo] [vocabulary] [--photos 1000]

Each part starts from an empty cache, with the models downloaded. The photos are DATA's dogs, with K
given. The vocabulary is DATA's bird-names.txt, for its birds.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.common import add_data
from lightning_app.data.sources import open_source
from lightning_app.files import write_atomic

CLI = Path(__file__).resolve().parents[2] / "cli.py"


def seconds(*args):
    """Return a command's wall and CPU time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, CLI, *args], check=True, stdout=sys.stderr)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - start, cpu


def unpack(shards, count):
    """Write `count` photos in photos/, class by class. Return the flag that gives their K."""
    samples = sorted(open_source(str(shards)).read(), key=lambda it: it.label)[:count]
    for number, sample in enumerate(samples):
        write_atomic(Path(f"photos/{number}.jpg"), sample.data)
    return f"--k={len({sample.label for sample in samples})}"


def fast(data, count):
    yield "`discover --fast`", seconds("discover", "photos", unpack(data / "dogs", count), "--fast")


def one_photo(data, _):
    """The best of three photos, after a first that prepares the default tree."""
    unpack(data / "dogs", 4)
    _, *later = (seconds("tag", f"photos/{number}.jpg") for number in range(4))
    yield "`tag` on one new photo", min(later)


def vocabulary(data, count):
    """A first run caches the photos, so that only the names are new."""
    command = ["discover", "photos", unpack(data / "birds", count)]
    seconds(*command)
    yield "a new vocabulary", seconds(*command, "--vocabulary", data / "bird-names.txt")


def main():
    parts = {it.__name__.replace("_", "-"): it for it in (fast, one_photo, vocabulary)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--photos", type=int, default=1000)
    options = parser.parse_args()
    data, os.environ["CUDA_VISIBLE_DEVICES"] = options.data.resolve(), ""
    print("| work | seconds | CPU seconds |\n|---|---|---|")
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["IMAGETAXA_CACHE"] = str(Path(folder, "cache"))
            for title, (wall, cpu) in parts[name](data, options.photos):
                print(f"| {title} | {wall:.1f} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
