"""A review with simulated answers: its accuracy, its scores, its spot check and its speed.

python -m benchmarks.quality.review DATA [--sets NAME ...] [--trials N]

`discover` runs on each set without K, and `Review` gets two true answers a class. They are codes,
so that no discovered name is right by itself, except in the column `true names`. `random` is the
mean of five random choices of images. The next columns are about the images without an answer:
their accuracy, their mean score, the share that is doubtful, and that share of the errors.
`covered` counts the spot checks whose interval held the accuracy, both before and after them.
"""

import argparse
import random
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import add_data, imagetaxa
from imagetaxa import Review
from lightning_app.data.sources import open_source
from lightning_app.files import fingerprint
from lightning_app.outputs.run_folder import RunFolder
from lightning_app.strings import Strings

DOMAINS = ["scenes", "food", "aerial", "groceries", "actions", "leaves", "textures", "defects"]
COLUMNS = ["chosen", "true names", "random", "right", "score"]
COLUMNS += ["doubtful", "errors", "covered", "width"]
DOUBTFUL = 0.8  # as in the report


def copy_of(run):
    return shutil.copytree(run, Path(tempfile.mkdtemp(dir=Path(run).parent), "run"))


def reviewed(run, truth, seed=None):
    """Return a copy of a run after two answers a class: by `next`, or at random with a `seed`."""
    review, count = Review(run := copy_of(run)), 2 * len(set(truth.values()))
    for drawn in random.Random(seed).sample(sorted(truth), count):
        key = review.next() if seed is None else drawn
        review.label(key, truth[key])
    return run


def outcomes(review, truth):
    """Return whether each image is right, and its score."""
    images = review.images
    return (images.name == images.key.map(truth)).to_numpy(), images.score.to_numpy()


def spot_check(run, truth, seed):
    """Return whether a spot check's interval holds the accuracy, and its width."""
    review = Review(copy_of(run))
    before = outcomes(review, truth)[0].mean()
    for key in review.spot_check(50, seed):
        review.label(key, truth[key])
    _, low, high, *_ = review.accuracy()
    after = outcomes(review, truth)[0].mean()
    return low <= min(before, after) and max(before, after) <= high, high - low


def measure(images, run, trials):
    """Return a set's columns, and the outcomes of its images that have no answer."""
    imagetaxa("discover", images, f"--out={run}")
    Review(run)  # The copies then have its graph.
    names = {sample.key: sample.label for sample in open_source(str(images)).read()}
    codes = {key: f"class {fingerprint(name)[:6]}" for key, name in names.items()}
    review = Review(chosen := reviewed(run, codes))
    is_right, scores = outcomes(review, codes)
    named = outcomes(Review(reviewed(run, names)), names)[0].mean()
    by_chance = [outcomes(Review(reviewed(run, codes, seed)), codes)[0] for seed in range(5)]
    row = [is_right.mean(), named, np.mean(by_chance)]

    followed = ~review.images.key.isin(review.answers).to_numpy()
    is_right, scores = is_right[followed], scores[followed]
    is_doubtful = scores < DOUBTFUL
    errors_found = np.nan if is_right.all() else is_doubtful[~is_right].mean()
    row += [is_right.mean(), scores.mean(), is_doubtful.mean(), errors_found]
    row += list(np.mean([spot_check(chosen, codes, seed) for seed in range(trials)], 0))
    return row, (is_right, scores)


def seconds_per_answer(run, size=10_000):
    """Return the median CPU time of `label` and `next`, in a run that is repeated to `size`."""
    folder = RunFolder(copy_of(run))
    large = folder.found.subset(np.arange(size) % len(folder.found.keys))
    keys = Strings(map(fingerprint, range(size)))
    with folder.updating(replace(large, keys=keys, pictures=keys)):
        pass
    review, times = Review(folder.path), []
    key = review.next()
    for number in range(120):
        start = time.process_time()
        review.label(key, f"class {number // 2}")
        key = review.next()
        times.append(time.process_time() - start)
    return np.median(times[100:])


def print_row(title, values):
    print(f"| {title} | {' | '.join(f'{100 * it:.1f}' for it in values)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser, [*DOMAINS, "dogs"])
    parser.add_argument("--trials", type=int, default=20, help="spot checks for each set")
    options, rows, pooled = parser.parse_args(), {}, []
    print(f"| set | {' | '.join(COLUMNS)} |\n{'|---' * (len(COLUMNS) + 1)}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.sets:
            rows[name], own = measure(options.data / name, Path(folder, name), options.trials)
            print_row(name, rows[name])
            pooled.append(own)
        if domains := [rows[name] for name in DOMAINS if name in rows]:
            print_row("domain sets", np.nanmean(domains, 0))
        seconds = seconds_per_answer(Path(folder, options.sets[-1]))
    is_right, scores = np.concatenate(pooled, 1)
    bins = np.digitize(scores, [0.5, 0.7, 0.9])
    for own in (bins == it for it in np.unique(bins)):
        print(
            f"{own.sum()} images score {scores[own].mean():.2f}: {is_right[own].mean():.0%} right"
        )
    print(f"An answer and the next question on 10,000 images: {1000 * seconds:.0f} ms of CPU")


if __name__ == "__main__":
    main()
