"""The tagger's mAP on coco-val: untrained, trained on coco-train, and on tags withheld from it.

python -m benchmarks.quality.tagging DATA [--out runs/benchmarks/tagging]

DATA holds coco-train/, coco-val/ and coco-tags.txt. Every figure comes from the tags.jsonl that
`imagetaxa tag` writes.
"""

import argparse
import json
import random
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import Tensor

from lightning_app.cli import main as cli
from lightning_app.data.sources import open_source
from lightning_app.metrics.average_precision import average_precision
from lightning_app.taxonomy.tree_files import read_tree


def imagetaxa(*args: object) -> None:
    with redirect_stdout(sys.stderr):
        cli([*map(str, args), "--trainer.enable_progress_bar=false"])


def fit(data: Path, tree: Path, out: Path, *settings: str) -> Path:
    sources = [f"--data.images={data / 'coco-train'}", f"--model.tree={tree}"]
    imagetaxa("fit", "--config=hitag.yaml", *sources, f"--out={out}", *settings)
    return out / "last.ckpt"


def precisions(data: Path, out: Path, *options: object) -> Tensor:
    """Each tag's average precision, in percent."""
    tree, images = data / "coco-tags.txt", data / "coco-val"
    imagetaxa("tag", images, "--tree", tree, "--threshold=0", "--out", out, *options)
    truth = {sample.key: sample.tags for sample in open_source(str(images)).read()}
    names, scores, true = read_tree(tree).names, [], []
    for line in map(json.loads, (out / "tags.jsonl").read_text().splitlines()):
        own = {tag["name"]: tag["score"] for tag in line["tags"]}
        scores.append([own[name] for name in names])
        true.append([name in truth[line["key"]] for name in names])
    return 100 * average_precision(torch.tensor(scores), torch.tensor(true))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/tagging"))
    options = parser.parse_args()
    data, out = options.data, options.out
    names = read_tree(data / "coco-tags.txt").names
    withheld = torch.zeros(len(names), dtype=torch.bool)
    withheld[random.Random(0).sample(range(len(names)), 20)] = True
    out.mkdir(parents=True, exist_ok=True)
    kept = (name for name, hidden in zip(names, withheld, strict=True) if not hidden)
    (out / "kept.txt").write_text("\n".join(kept))

    results = {"untrained": precisions(data, out / "untrained")}
    trees = {"trained on all 80": data / "coco-tags.txt", "trained on 60": out / "kept.txt"}
    for name, tree in trees.items():
        run = out / name.replace(" ", "-")
        results[name] = precisions(data, run / "tag", "--checkpoint", fit(data, tree, run))
    print("| tagger | all 80 tags | the 60 | the other 20 |\n|---|---|---|---|")
    for name, found in results.items():
        parts = (found, found[~withheld], found[withheld])
        print(f"| {name} | " + " | ".join(f"{part.nanmean():.1f}" for part in parts) + " |")


if __name__ == "__main__":
    main()
