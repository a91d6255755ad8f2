"""Whether new photos join the categories that a user renamed.

python -m benchmarks.quality.decisions DATA [--photos everyday] [--unrelated NAME] [--seeds N]

For each seed, `discover` runs on half of the photos, three categories of at least eight photos are
renamed, and it runs again with the other half. The columns count the new photos that joined, of
those that would have joined the uncorrected categories: by `--into`, without its outliers, and by a
rerun's cluster. `rightly` is of those that joined. Last, they count the unrelated images that
joined when added to the photos, and when given alone.
"""

import argparse
import contextlib
import random
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import add_data, imagetaxa
from lightning_app.data.sources import open_source
from lightning_app.results.merging import most_common_by
from lightning_app.sheets import read_table, write_csv

HEADER = ["key", "name", "status", "score", "was", "synset", "confidence", "imagetaxa_format"]


def discover(*args, out="run"):
    """Run the command, and return each image's name, and the outliers."""
    imagetaxa("discover", *args, f"--out={out}")
    rows = [row for _, row in read_table(Path(out, "images.csv"), ["key", "name", "outlier"])]
    return {it["key"]: it["name"] for it in rows}, {
        it["key"] for it in rows if it["outlier"] == "1"
    }


def unpack(samples, folder):
    Path(folder).mkdir(parents=True)
    for number, sample in enumerate(samples):
        Path(folder, f"{number}.jpg").write_bytes(sample.data)


def share(flags):
    return f"{sum(flags := list(flags))} of {len(flags)}"


def trial(photos, unrelated, seed):
    rng = random.Random(seed)
    photos = rng.sample(photos, len(photos))
    unpack(photos[::2], "photos/old")
    first, _ = discover("photos")
    large = sorted(name for name, size in Counter(first.values()).items() if size >= 8)
    albums = {name: f"Album {number}" for number, name in enumerate(rng.sample(large, 3))}
    unpack(photos[1::2], "photos/new")
    into, outliers = discover("photos", "--into=run", out="into")
    uncorrected, _ = discover("photos", out="uncorrected")
    rows = [
        (key, albums.get(name, name), "", 1, name, "", "confirmed" if name in albums else 0.5, 1)
        for key, name in first.items()
    ]
    write_csv(Path("labels.csv"), HEADER, rows)
    imagetaxa("correct", "run", "labels.csv")
    second, _ = discover("photos")
    new = second.keys() - first.keys()
    expected = {key: albums[into[key]] for key in new if into[key] in albums}
    joined = [key for key in new if second[key] in albums.values()]
    cells = [", ".join(albums)]
    cells.append(
        share(second[key] == name for key, name in expected.items() if key not in outliers)
    )
    origins = most_common_by(map(uncorrected.get, first), first.values())
    rerun = {key: albums[it] for key in new if (it := origins.get(uncorrected[key])) in albums}
    cells.append(share(second[key] == name for key, name in rerun.items()))
    cells.append(share(second[key] in (expected.get(key), rerun.get(key)) for key in joined))
    unpack(unrelated, "photos/unrelated")
    for images in ("photos", "photos/unrelated"):
        names = [it for key, it in discover(images)[0].items() if key not in second]
        cells.append(share(name in albums.values() for name in names))
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("--photos", default="everyday", help="the set to rename categories in")
    parser.add_argument("--unrelated", default="aerial", help="a set of other things")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    photos = list(open_source(str(options.data / options.photos)).read())
    unrelated = list(open_source(str(options.data / options.unrelated)).read())
    print("| renamed | by --into | by a rerun | rightly | unrelated | alone |")
    print("|---" * 6 + "|")
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            trial(photos, unrelated, seed)


if __name__ == "__main__":
    main()
