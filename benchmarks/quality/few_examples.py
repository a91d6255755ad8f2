"""Teaching the tagger from a few examples: `fit` on class folders, then `tag` on the other images.

python -m benchmarks.quality.few_examples DATA [--sets dogs birds] [--examples 5] [--seeds 3]

Each set has a label for each image. Every figure comes from the tags.jsonl that `imagetaxa tag`
writes, and the commands have their default settings.
"""

import argparse
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import torch

from benchmarks.common import add_data, imagetaxa, set_folders
from lightning_app.data.shards import write_shards
from lightning_app.data.sources import open_source
from lightning_app.files import write_atomic
from lightning_app.metrics.average_precision import average_precision


def figures(truth: list[str], out: Path, *options: object) -> list[float]:
    """Top-1, mAP and the F1 of the tags at the default threshold, in percent."""
    imagetaxa("tag", out / "new", "--threshold=0", "--out", out / "tag", *options)
    names, lines = sorted(set(truth)), (out / "tag/tags.jsonl").read_text().splitlines()
    rows = ({tag["name"]: tag["score"] for tag in json.loads(line)["tags"]} for line in lines)
    scores = torch.tensor([[row[name] for name in names] for row in rows])
    true = torch.tensor([[name == own for name in names] for own in truth])
    top_1 = true.gather(1, scores.argmax(1, keepdim=True)).float().mean()
    f1 = 2 * (true & (scores >= 0.5)).sum() / (true.sum() + (scores >= 0.5).sum())
    return [100 * it.item() for it in (top_1, average_precision(scores, true).mean(), f1)]


def measure(images: str, count: int, seed: int, out: Path) -> dict[str, list[float]]:
    samples, taken, examples, others = list(open_source(images).read()), Counter(), [], []
    for sample in random.Random(seed).sample(samples, len(samples)):
        taken[sample.label] += 1
        (examples if taken[sample.label] <= count else others).append(sample)
    shutil.rmtree(out, ignore_errors=True)
    (out / "new").mkdir(parents=True)
    write_shards(others, out / "new", len(others))
    (out / "names.txt").write_text("\n".join(taken))
    found = {"untrained": figures([it.label for it in others], out, "--tree", out / "names.txt")}
    numbers = {name: str(number) for number, name in enumerate(taken)}
    for row, names in {"names": {name: name for name in taken}, "numbers": numbers}.items():
        for number, sample in enumerate(examples):
            write_atomic(out / row / names[sample.label] / f"{number}.jpg", sample.data)
        imagetaxa("fit", "--config=hitag.yaml", f"--data.images={out / row}", "--out", out / "fit")
        truth = [names[sample.label] for sample in others]
        found[f"taught, with {row}"] = figures(truth, out, "--checkpoint", out / "fit/last.ckpt")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser, ["dogs", "birds"])
    parser.add_argument("--examples", type=int, default=5, help="of each class")
    parser.add_argument("--seeds", type=int, default=3, help="each draws other examples")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/few-examples"))
    options = parser.parse_args()
    print("| set | tagger | top-1 | mAP | F1 |\n|---|---|---|---|---|")
    for images in set_folders(options):
        runs = [measure(images, options.examples, it, options.out) for it in range(options.seeds)]
        for row in runs[0]:
            means = torch.tensor([run[row] for run in runs]).mean(0)
            cells = " | ".join(f"{mean:.1f}" for mean in means)
            print(f"| {Path(images).name} | {row} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
