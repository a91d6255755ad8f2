"""From unlabelled images to a tagger: discover, taxonomy add, annotate, fit and tag.

python -m benchmarks.quality.annotation_loop DATA [--held-out 0.25] [--seed 0] [--verifier MODEL]

The images are DATA's dogs. The commands are given copies without the labels, which serve only to
score the untrained and the new tagger on the images that were held out.
"""

import argparse
import json
import random
from pathlib import Path

import torch

from benchmarks.common import add_data, imagetaxa
from benchmarks.quality.annotation import unlabelled
from lightning_app.data.sources import open_source
from lightning_app.metrics.average_precision import average_precision
from lightning_app.taxonomy.tree_files import read_tree


def train(images, out, *verification):
    """The sequence in docs/annotation.md."""
    tree, found, shards = out / "tree.json", out / "discover", out / "annotate"
    imagetaxa("discover", images, "--out", found)
    (out / "start.txt").write_text("animal\n")
    imagetaxa("taxonomy", "add", found, "--tree", out / "start.txt", "--out", tree)
    evidence = ["--tree", tree, "--discovered", found, *verification]
    imagetaxa("annotate", images, *evidence, "--out", shards)
    data = [f"--data.images={shards}", f"--model.tree={tree}"]
    imagetaxa("fit", "--config=hitag.yaml", *data, f"--out={out / 'hitag'}")
    return tree, out / "hitag" / "last.ckpt"


def scores(images, tree_file, out, *options):
    """[N, T], in the order of the images."""
    imagetaxa("tag", images, "--tree", tree_file, "--threshold=0", "--out", out, *options)
    names, rows = read_tree(tree_file).names, []
    with (out / "tags.jsonl").open() as file:
        for image in map(json.loads, file):
            own = {tag["name"]: tag["score"] for tag in image["tags"]}
            rows.append([own[name] for name in names])
    return torch.tensor(rows)


def figures(found, truth, tree):
    """Whether each image's best tag is right, and two figures over the classes, in percent.

    `truth` is each image's tag, or -1 for a class that the tree lacks, which is always wrong.
    """
    classes = truth[truth >= 0].unique()
    true, own = truth[:, None] == classes, found[:, classes]
    leaves = torch.tensor(sorted(set(range(len(tree))) - set(tree.parents)))
    given = own >= 0.5
    f1 = 200 * (given & true).sum() / (given.sum() + len(truth))
    right = leaves[found[:, leaves].argmax(1)] == truth
    among_classes = classes[own.argmax(1)] == truth
    return right, [
        100 * among_classes.float().mean(),
        100 * average_precision(own, true).mean(),
        f1,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--held-out", type=float, default=0.25, help="the share to score on")
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    parser.add_argument("--verifier", help="a model for `annotate` (default: --no-verify)")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/annotation-loop"))
    options = parser.parse_args()
    out = options.out
    samples = list(open_source(str(options.data / "dogs")).read())
    random.Random(options.seed).shuffle(samples)
    count = round(options.held_out * len(samples))
    held_out = unlabelled(samples[:count], out / "held-out")
    verification = f"--verifier={options.verifier}" if options.verifier else "--no-verify"
    tree_file, checkpoint = train(unlabelled(samples[count:], out / "photos"), out, verification)

    tree = read_tree(tree_file)
    tags = {sample.label: tree.find(sample.label) for sample in samples}
    truth = torch.tensor([-1 if tags[s.label] is None else tags[s.label] for s in samples[:count]])
    known = sum(tag is not None for tag in tags.values())
    print(f"Trained on {len(samples) - count} images and scored on {count}.")
    print(f"The tree has {len(tree)} tags, and {known} of the {len(tags)} classes.\n")
    print("| tagger | best leaf | best class | mAP | F1 |\n|---|---|---|---|---|")
    hits = []
    for name, option in {"untrained": [], "trained": ["--checkpoint", checkpoint]}.items():
        right, others = figures(scores(held_out, tree_file, out / name, *option), truth, tree)
        hits.append(right)
        row = (100 * right.float().mean(), *others)
        print(f"| {name} | " + " | ".join(f"{x:.1f}" for x in row) + " |")
    before, after = hits
    print(f"\nTraining mends {(after & ~before).sum()} and spoils {(before & ~after).sum()}.")


if __name__ == "__main__":
    main()
