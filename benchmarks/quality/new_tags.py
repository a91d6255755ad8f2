"""Proposing a new tag from a few positives: the precision and recall of `propose_tag`.

python -m benchmarks.quality.new_tags DATA [--sets NAME...] [--among everyday] [--half 1]

Each class of a set in turn is the new tag, among that set's images and 300 photos of other things.
"""

import argparse
import random
from pathlib import Path

import torch

from benchmarks.common import add_data, set_folders
from lightning_app.data.sources import open_source
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.tagging.few_shot import propose_tag


def embedded(images: str) -> tuple[torch.Tensor, list]:
    encoder = ImageEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create())
    batches = list(embed(open_source(images), {"whole": encoder}))
    samples = [sample for batch in batches for sample in batch.samples]
    return torch.cat([batch.embeddings["whole"] for batch in batches]), samples


def measure(embeddings: torch.Tensor, labels: list[str], count: int) -> str:
    """Return the precision and recall over all the classes, without the examples themselves."""
    rng, right, proposed, wanted = random.Random(0), 0, 0, 0
    for name in sorted(set(labels)):
        rows = [row for row, label in enumerate(labels) if label == name]
        present = torch.tensor(rng.sample(rows, count))
        is_proposed = propose_tag(embeddings, present, present[:0]) >= 0.5
        right += int(is_proposed[rows].sum()) - count
        proposed += int(is_proposed.sum()) - count
        wanted += len(rows) - count
    return f"{100 * right / max(proposed, 1):.0f} / {100 * right / wanted:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data(parser, ["dogs", "birds"])
    parser.add_argument("--among", default="everyday", help="the set of other things")
    parser.add_argument("--half", type=int, choices=[0, 1], help="the even or the odd classes")
    options = parser.parse_args()
    others = embedded(str(options.data / options.among))[0][:300]
    print("| set | 1 example | 5 examples |")
    for images in set_folders(options):
        own, samples = embedded(images)
        names = sorted({sample.label for sample in samples})
        names = names if options.half is None else names[options.half :: 2]
        rows = [row for row, sample in enumerate(samples) if sample.label in names]
        embeddings, labels = torch.cat([own[rows], others]), [samples[row].label for row in rows]
        cells = [measure(embeddings, labels, count) for count in (1, 5)]
        print(f"| {Path(images).name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
