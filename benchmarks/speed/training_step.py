"""The cost of a step of `fit --config hitag.yaml` on the whole default tree.

python -m benchmarks.speed.training_step DATA [--steps 4]

The images are DATA's dogs. Each row is the real command in a process of its own. A time is the
least CPU time of its steps, from cached embeddings to updated weights.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lightning import Callback

from benchmarks.common import add_data

ROOT = Path(__file__).resolve().parents[2]
TREE = "lightning_app/taxonomy/data/default-tree.json"


class TimeSteps(Callback):
    def __init__(self, steps: int) -> None:
        self.steps, self.seconds = steps, []

    def on_train_batch_start(self, *_) -> None:
        self.start = time.process_time()

    def on_train_batch_end(self, *_) -> None:
        self.seconds.append(time.process_time() - self.start)
        if len(self.seconds) == self.steps:
            print(min(self.seconds), flush=True)
            os._exit(0)  # before any validation or checkpoint


def seconds(images: Path, steps: int, *settings: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, ROOT / "cli.py", "fit", "--config=hitag.yaml", *settings]
        command += [f"--data.images={images}", f"--model.tree={ROOT / TREE}"]
        command += ["--trainer.callbacks+=benchmarks.speed.training_step.TimeSteps"]
        command += [f"--trainer.callbacks.steps={steps}", "--trainer.accelerator=cpu"]
        path = {"PYTHONPATH": str(ROOT)}
        output = subprocess.check_output(command, cwd=folder, env=os.environ | path, text=True)
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser)
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    images, steps = options.data.resolve() / "dogs", options.steps
    rows = {
        "default": seconds(images, steps, "--model.keep_best=false"),
        "every tag": seconds(images, steps, "--model.keep_best=false", "--model.negatives=null"),
    }
    print("| | CPU seconds | against the default |\n|---|---|---|")
    for name, value in rows.items():
        print(f"| {name} | {value:.2f} | {value / rows['default']:.1f}× |")


if __name__ == "__main__":
    main()
