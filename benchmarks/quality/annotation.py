"""`annotate` against people's labels on COCO: with and without verification, and captions.

python -m benchmarks.quality.annotation DATA [--images 120] [--verifier MODEL] [--endpoint URL]

DATA holds coco-val/, coco-train/ and coco-tags.txt. `annotate` is given copies of the images
without their tags, and every figure comes from the shards that it writes.
"""

import argparse
import shutil
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.common import add_data, imagetaxa
from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.data.sources import open_source
from lightning_app.jobs.settings import DEFAULT_VERIFIER


def unlabelled(samples, folder, captions=False):
    """Writes the images as shards, with no label or tag."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    bare = (Sample(s.key, s.data, caption=s.caption if captions else None) for s in samples)
    write_shards(bare, folder, 1000)
    return folder


def outcomes(samples, out, *options, captions=False):
    """For each image [N, 3]: how many tags were right, were given, and are true."""
    images = unlabelled(samples, out / "images", captions)
    imagetaxa("annotate", images, "--out", out / "shards", *options)
    given = {s.digest(): set(s.tags or ()) for s in open_source(str(out / "shards")).read()}
    pairs = [(given[sample.digest()], set(sample.tags)) for sample in samples]
    return np.array([(len(own & true), len(own), len(true)) for own, true in pairs])


def figures(counts):
    """[..., N, 3] → precision, recall and F1 over all the images' tags, in percent."""
    right, given, true = np.moveaxis(counts.sum(-2), -1, 0)
    return 100 * right / given, 100 * right / true, 200 * right / (given + true)


def compare(title, results):
    """Runs on the same images, and a paired bootstrap from the first to the last."""
    before, *_, after = results.values()
    print(f"\n| {len(before)} {title} | precision | recall | F1 |\n|---|---|---|---|")
    for name, counts in results.items():
        print(f"| {name} | " + " | ".join(f"{x:.1f}" for x in figures(counts)) + " |")
    draws = np.random.default_rng(0).integers(len(before), size=(2000, len(before)))
    gains = figures(after[draws])[2] - figures(before[draws])[2]
    print("\nF1 changes by {:+.1f} to {:+.1f} (95%).".format(*np.quantile(gains, [0.025, 0.975])))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--images", type=int, default=120, help="the first so many of coco-val")
    parser.add_argument("--verifier", default=DEFAULT_VERIFIER)
    parser.add_argument("--endpoint")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/annotation"))
    options = parser.parse_args()
    data, out = options.data, options.out
    tree = f"--tree={data / 'coco-tags.txt'}"
    verifier = [f"--verifier={options.verifier}"]
    verifier += [f"--endpoint={options.endpoint}"] if options.endpoint else []

    samples = list(islice(open_source(str(data / "coco-val")).read(), options.images))
    results = {
        "unverified": outcomes(samples, out / "unverified", tree, "--no-verify"),
        "unverified, at 0.3": outcomes(samples, out / "low", tree, "--no-verify", "--threshold=.3"),
        "verified": outcomes(samples, out / "verified", tree, *verifier),
    }
    compare("images of coco-val", results)

    samples = [s for s in open_source(str(data / "coco-train")).read() if s.caption]
    results = {
        "without captions": outcomes(samples, out / "bare", tree, "--no-verify"),
        "with captions": outcomes(samples, out / "captioned", tree, "--no-verify", captions=True),
    }
    compare("captioned images of coco-train, unverified", results)


if __name__ == "__main__":
    main()
