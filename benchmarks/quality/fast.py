"""`discover --fast` against the default, in accuracy and in the images that SigLIP embeds.

python -m benchmarks.quality.fast DATA [SET...]

Every image is embedded once by both models, and the fast runs then look up those that they ask for.
On everyday/, the figure is the share of photos whose captions say their category's name.
To encode few texts, no names are reranked, and birds/ chooses from its true names and 500 others.
"""

import argparse
import random
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from benchmarks.quality.discovery_sets import Case, embed
from benchmarks.quality.everyday import is_said, read_field
from lightning_app.discovery.fast import estimate_embeddings
from lightning_app.discovery.methods import default
from lightning_app.discovery.options import Options
from lightning_app.discovery.tuning import Tuning


def run(problem, k, fast):
    """The result, and the share of the images that SigLIP embedded."""
    settings = k, "normal", 0, Tuning(rerank=0)
    if not fast:
        return default.discover(problem, *settings), 1
    embedded = []

    def look_up(rows):
        embedded.extend(rows)
        return problem.embeddings.raw[rows]

    features_only = replace(problem, embeddings=problem.features)
    estimated, method = estimate_embeddings(features_only, look_up, Options(k))
    found = default.discover(estimated, *settings, method.originals)
    return found, len(embedded) / len(problem.labels)


def labelled_set(case):
    problem, score = case.prepare()
    for title, k in [("K given", case.classes), ("K found", None)]:
        for fast in (False, True):
            found, share = run(problem, k, fast)
            figures = score(found)
            accuracies = f"{100 * figures['sACC']:.1f} | {100 * figures['ACC']:.1f}"
            yield f"{title} | {fast} | {accuracies} | {figures['K']} | {share:.0%}"


def captioned_set(case):
    problem, _ = case.prepare()
    captions = read_field(Path(case.images), "captions")
    for fast in (False, True):
        found, share = run(problem, None, fast)
        titles = found.titles(problem.lexicon)
        pairs = zip(embed(case.images).keys, found.assignments.tolist(), strict=True)
        said = fmean(is_said(titles[category], captions[key]) for key, category in pairs)
        yield f"K found | {fast} | {100 * said:.1f} | | {len(titles)} | {share:.0%}"


def bird_names(data, folder):
    others = random.Random(0).sample((data / "bird-names.txt").read_text().splitlines(), 500)
    names = sorted(set(embed(str(data / "birds")).truth)) + others
    (folder / "names.txt").write_text("\n".join(names))
    return str(folder / "names.txt")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=["mini-imagenet", "dogs", "birds", "everyday"])
    options = parser.parse_args()
    print("| set | | fast | sACC, or said | ACC | K | through SigLIP |\n" + "|---" * 7 + "|")
    for name in options.sets:
        with tempfile.TemporaryDirectory() as folder:
            vocabulary = bird_names(options.data, Path(folder)) if name == "birds" else None
            case = Case(str(options.data / name), vocabulary, plain=True)
            for row in (captioned_set if name == "everyday" else labelled_set)(case):
                print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
