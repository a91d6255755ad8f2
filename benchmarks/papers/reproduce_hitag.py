"""Reproduce a table of "HiTag", and print it beside the published figures.

    python -m benchmarks.papers.reproduce_hitag 3 --train cc3m-tagged --tree tree.txt \\
        --ram recognize-anything/datasets --hitag HiTag/datasets

It trains with hitag_paper.yaml, or resumes an earlier fit. Other arguments go to `fit`, such as
`--trainer.devices 4`. See docs/reproduce.md for the data.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.papers.published import print_table
from lightning_app.data.layouts.tagging import benchmark_files
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from lightning_app.files import read_text, write_atomic
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.vocabulary import distinct

# Table 3: the folder of each of RAM's benchmarks, and the published mAP.
BENCHMARKS = {
    "Open Images Common": ("openimages_common_214", 85.6),
    "Open Images Uncommon": ("openimages_rare_200", 68.6),
    "ImageNet-Multi": ("imagenet_multi", 57.8),
}
# Table 4: the entailment losses that each row adds, and the published TED, J, P_H and R_H. The
# last row is HiTag, as in table 2.
ABLATION = {
    "hyperbolic": ([], (25.57, 0.54, 0.63, 0.81)),
    "+ tag and caption to image": (["tag_image", "caption_image"], (25.51, 0.54, 0.63, 0.82)),
    "+ tag to caption": (["tag_caption"], (25.53, 0.55, 0.63, 0.82)),
    "HiTag": (["parent_child"], (24.83, 0.56, 0.64, 0.82)),
}


def imagetaxa(*args):
    """Run a command in its own process, which Lightning repeats for each GPU."""
    cli = Path(__file__).parents[2] / "cli.py"
    if code := subprocess.run([sys.executable, cli, *map(str, args)], stdout=sys.stderr).returncode:
        sys.exit(code)


def fit(options, settings, last_row):
    """Train with the losses of table 4 down to a row, and return the checkpoint."""
    rows = list(ABLATION)[: list(ABLATION).index(last_row) + 1]
    losses = ["tag", "caption", *(loss for row in rows for loss in ABLATION[row][0])]
    checkpoint = options.out / losses[-1] / "last.ckpt"
    imagetaxa(
        *("fit", "--config", "hitag_paper.yaml", "--out", checkpoint.parent),
        *(["--ckpt_path", checkpoint] if checkpoint.exists() else []),
        *(f"--data.images={options.train}", f"--model.tree={options.tree}"),
        *(f"--model.losses={json.dumps(losses)}", *settings),
    )
    return checkpoint


def score(checkpoint, images, tree, name):
    out = checkpoint.parent / name
    imagetaxa(
        *("test", "--ckpt_path", checkpoint, "--out", out),
        *(f"--data.images={images}", f"--model.tree={tree}"),
    )
    return json.loads(read_text(out / "metrics.json"))


def flat_tree(folder, out):
    """Write a benchmark's tag list as JSON, in which `/` and brackets are only text."""
    if not (files := benchmark_files(folder)):
        raise InputError(f"{folder} has no tag list: copy it from its repository.")
    tree = Tree(map(Tag, distinct(line.strip() for line in read_text(files[1]).splitlines())))
    write_atomic(path := out / f"{folder.name}.json", json.dumps(tree.to_dict()))
    return path


def tagging_table(options, settings):
    folders = {
        title: root / name
        for title, (name, _) in BENCHMARKS.items()
        for root in (options.ram, options.hitag)  # HiTag's own copy wins.
        if root and (root / name / "imgs").is_dir()
    }
    if not folders:
        raise InputError("No benchmark in --ram or --hitag has images: link them as its `imgs`.")
    trees = {title: flat_tree(folder, options.out) for title, folder in folders.items()}
    for folder in folders.values():
        open_source(f"{folder}:test")  # Find mistakes before training.
    checkpoint, rows = fit(options, settings, "HiTag"), []
    for title, folder in folders.items():
        ours = score(checkpoint, f"{folder}:test", trees[title], folder.name)
        rows.append((title, {"mAP": 100 * ours["mAP"]}, BENCHMARKS[title][1:]))
    print_table("Table 3", ["mAP"], rows)


def hierarchy_table(options, settings):
    images = options.test or f"{options.hitag / 'hier_openimage_common'}:test"
    open_source(images)  # Find mistakes before training.
    rows = [
        (row, score(fit(options, settings, row), images, options.tree, "tree"), ABLATION[row][1])
        for row in (ABLATION if options.table == 4 else ["HiTag"])
    ]
    print_table(f"Table {options.table}", ["TED", "Jaccard", "P_H", "R_H"], rows, digits=2)


def main(args=None):
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("table", type=int, choices=[2, 3, 4])
    parser.add_argument("--train", required=True, metavar="IMAGES", help="tagged training images")
    parser.add_argument("--tree", required=True, metavar="FILE", help="the tree to train on")
    parser.add_argument("--ram", type=Path, metavar="DIR", help="`datasets` in RAM's repository")
    parser.add_argument("--hitag", type=Path, metavar="DIR", help="the same in HiTag's")
    parser.add_argument("--test", metavar="IMAGES", help="for tables 2 and 4, in place of HiTag's")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce-hitag"))
    options, settings = parser.parse_known_args(args)
    if options.table != 3 and not (options.hitag or options.test):
        parser.error("this table needs --hitag or --test")
    (tagging_table if options.table == 3 else hierarchy_table)(options, settings)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
