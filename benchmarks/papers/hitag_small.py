"""HiTag with a trained image encoder: hitag_small.yaml on COCO, and table 4's rows.

    python -m benchmarks.papers.hitag_small DATA [--seeds 2] [--out runs/benchmarks/hitag-small]

Each run is a `fit` on coco-train and a `test` of its last epoch on coco-val. A stopped run resumes,
and a finished one is not repeated: delete the folder to measure again.
"""

import argparse
import hashlib
import json
from pathlib import Path

import pandas as pd
import torch
from lightning import Callback

from benchmarks.common import add_data, imagetaxa
from benchmarks.papers.tagging_ablation import coco_tree
from lightning_app.taxonomy.tree_files import read_tree, write_tree

ROWS = {
    "euclidean": ["--model.geometry=euclidean"],
    "hyperbolic": ["--model.losses=[tag,caption]"],
    "entailment": [],
}


class ReuseFrozenLayers(Callback):
    """Runs Swin's frozen layers once for each image. Images are not augmented, so that is exact."""

    outputs = {}  # noqa: RUF012 (All runs share it.)

    def on_train_start(self, trainer, module):
        swin = module.backbone.backbone.tower
        last_stage = swin.layers[-1]
        early = swin.patch_embed, *swin.layers[:-1], last_stage.downsample, *last_stage.blocks[:-1]
        frozen = torch.nn.Sequential(*early)

        def output(pixels):
            key = hashlib.sha1(pixels.cpu().numpy().tobytes()).digest()
            if key not in self.outputs:
                self.outputs[key] = frozen(pixels[None])
            return self.outputs[key]

        def forward_features(images):
            return swin.norm(last_stage.blocks[-1](torch.cat([output(it) for it in images])))

        swin.forward_features = forward_features

    on_test_start = on_train_start


def measure(data, tree, run, settings):
    """Train a model unless that is done, and return its metrics."""
    checkpoint = run / "last.ckpt"
    common = ["--config=hitag_small.yaml", "--trainer.enable_progress_bar=false", *settings]
    common.append("--trainer.callbacks+=benchmarks.papers.hitag_small.ReuseFrozenLayers")

    def test(tags, out):
        if not (out / "metrics.json").exists():
            images = f"--data.images={data / 'coco-val'}", f"--model.tree={tags}"
            imagetaxa("test", *common, *images, f"--ckpt_path={checkpoint}", f"--out={out}")
        metrics = json.loads((out / "metrics.json").read_text())
        return {name: value * (1 if name == "TED" else 100) for name, value in metrics.items()}

    if not (run / "tree/metrics.json").exists():
        images = f"--data.images={data / 'coco-train'}", f"--model.tree={tree}"
        resume = [f"--ckpt_path={checkpoint}"] if checkpoint.exists() else []
        imagetaxa("fit", *common, *images, *resume, f"--out={run}")
    return test(tree, run / "tree") | {"mAP, 80": test(data / "coco-tags.txt", run / "flat")["mAP"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/hitag-small"))
    options, results = parser.parse_args(), []
    tree = options.out / "tree.json"
    write_tree(coco_tree(read_tree(options.data / "coco-tags.txt").names), tree)
    for row in ROWS:
        for seed in range(options.seeds):
            run, settings = options.out / f"{row}-{seed}", [f"--seed_everything={seed}", *ROWS[row]]
            results.append({"row": row} | measure(options.data, tree, run, settings))
            print(results[-1], flush=True)
    table = pd.DataFrame(results).groupby("row", sort=False).agg(["mean", "std"])
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
