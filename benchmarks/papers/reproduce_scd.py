"""Reproduce a table of "Semantic Category Discovery", and print it beside the published figures.

    python -m benchmarks.papers.reproduce_scd 1 --imagenet imagenet --dogs stanford-dogs \\
        --cub CUB_200_2011 --bird-names birds.txt

A data set that is not given is left out. See docs/reproduce.md.
"""

import argparse
import contextlib
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from benchmarks.papers.published import print_table
from lightning_app.commands import engine
from lightning_app.commands.trainer import find_config
from lightning_app.data.labels import read_labels
from lightning_app.discovery.method import Method
from lightning_app.discovery.methods.paper import initial_clusters
from lightning_app.discovery.problem import Discovery
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.files import write_atomic
from lightning_app.metrics.discovery import score_discovery
from lightning_app.taxonomy.wordnet import normalise
from lightning_app.taxonomy.words.vocabulary import distinct, load_vocabulary, prompt

# The title, the flag that gives its folder, its subset, and the names that each image votes for.
IMAGENET_100 = ("ImageNet-100", "imagenet", "train100", 3)
DOGS = ("Stanford Dogs", "dogs", "train", 2)
CUB = ("CUB", "cub", "train", 3)
IMAGENET = ("ImageNet-1k", "imagenet", "val", 3)


class InitialClusters(Method):
    """The paper's clusters before they are named. Only their ACC means anything."""

    def discover(self, problem, options):
        clusters = initial_clusters(problem, options.k, options.seed, options.paper)
        names = torch.arange(options.k, device=clusters.device)
        return Discovery(names, clusters, torch.ones(len(clusters), device=clusters.device))


def row(name, *figures, method="paper", labelled=False, tuned=False, **paper):
    """Describe a row: the published (sACC, Soft-sACC, ACC) on each data set, and how to run it."""
    return name, figures, {"method": method, "labelled": labelled, "tuned": tuned, "paper": paper}


def acc(*figures):
    return [(None, None, figure) for figure in figures]


def ablation(model, features, *steps):
    """The rows of table 4 for one model, given each step's (sACC, ACC) on the two data sets."""
    settings = {
        "k-means": {"method": CLUSTERS},
        "+ initial voting": {"iterations": 1, "linear_assignment": False},
        "+ iteration": {"linear_assignment": False},
        "+ linear assignment": {},
    }
    return [
        row(
            f"{model} {name}", *((s, None, a) for s, a in step), features=features, **settings[name]
        )
        for name, step in zip(settings, steps, strict=True)
    ]


CLUSTERS = f"{__name__}.InitialClusters"
GCD = {"labelled": True, "tuned": True}
# fmt: off
ZERO_SHOT = [
    row("zero-shot, upper bound", (85.0, 92.0, 85.1), (60.4, 83.2, 60.8), (54.1, None, 55.8),
        method="upper-bound"),
    row("zero-shot, baseline", (22.7, 57.7, None), (51.7, 77.4, None), (20.2, None, None),
        method="zero-shot"),
]
TABLES = {
    1: ([IMAGENET_100, DOGS, CUB], [
        *ZERO_SHOT,
        row("k-means", *acc(73.2, 47.2, 34.4), method=CLUSTERS),
        row("semantic naming", (41.2, 71.3, 78.2), (53.8, 79.1, 57.9), (24.5, None, 46.5)),
    ]),
    2: ([IMAGENET_100, DOGS, CUB], [
        *ZERO_SHOT,
        row("GCD", *acc(74.1, 60.8, 54.0), method=CLUSTERS, clustering="ss-k-means", **GCD),
        row("CSS-k-means", *acc(78.7, 62.1, 52.9), method=CLUSTERS, **GCD),
        row("semantic naming", (54.8, 77.5, 83.0), (53.7, 79.6, 56.6), (28.2, None, 46.8), **GCD),
    ]),
    3: ([IMAGENET], [
        row("zero-shot, upper bound", (63.4, 81.3, 64.1), method="upper-bound"),
        row("k-means", *acc(50.2), method=CLUSTERS),
        row("zero-shot, baseline", (24.3, 57.5, None), method="zero-shot"),
        row("semantic naming, unsupervised", (31.1, 63.5, 55.5)),
        row("semantic naming, partially supervised", (37.7, 66.7, 54.9), labelled=True),
    ]),
    4: ([IMAGENET_100, DOGS], [
        *ablation("CLIP", "vision-language",
            [(None, 62.3), (None, 26.9)], [(35.6, 70.8), (41.8, 47.0)],
            [(36.4, 70.9), (44.2, 49.1)], [(37.1, 71.3), (50.3, 55.2)]),
        *ablation("DINO", "self-supervised",
            [(None, 73.2), (None, 47.2)], [(40.7, 77.5), (45.3, 50.1)],
            [(40.9, 78.0), (48.3, 52.1)], [(41.2, 78.2), (53.8, 57.9)]),
    ]),
}
# fmt: on


@dataclass
class Benchmark:
    """Runs the rows of a table on one data set. Every row is scored on GCD's unlabelled images."""

    options: argparse.Namespace
    title: str
    flag: str
    subset: str
    top_m: int

    def score(self, method, labelled, tuned, paper):
        values = {
            "data.images": self.images if labelled else f"{self.images}-unlabelled",
            "model.labels": f"{self.images}-labelled" if labelled else None,
            "model.checkpoint": self.checkpoint if tuned else None,
            "model.method": method,
            "model.k": self.classes,
            "model.paper": {"top_m": self.top_m, **paper},
            "model.vocabulary": self.vocabulary,
            "model.sensitive": True,  # The paper uses all of WordNet's nouns.
            "model.vision_language": self.options.vision_language,
            "model.cache_regions": False,
        }
        found = self.run("test", "scd_clip_gcd" if labelled else "scd_clip_dino", values).job.found
        predicted = dict(zip(found.keys, found.names(), strict=True))
        keys = [key for key in self.truth if key in predicted]
        columns = ([normalise(column[key]) for key in keys] for column in (predicted, self.truth))
        metrics = score_discovery(*([self.renamed.get(it, it) for it in own] for own in columns))
        return {name: 100 * value for name, value in metrics.items() if value is not None}

    def run(self, loop, config, values):
        values |= {"model.self_supervised": self.options.self_supervised}
        values |= {"out": str(self.out), "trainer.devices": 1}
        given = {key: value for key, value in values.items() if value is not None}
        with contextlib.redirect_stdout(sys.stderr):
            return engine.run(loop, [find_config(config)], given, []).model

    @property
    def images(self):
        return f"{getattr(self.options, self.flag)}:{self.subset}"

    @property
    def out(self):
        return self.options.out / self.title.lower().replace(" ", "-")

    @cached_property
    def truth(self):
        return read_labels(Path(f"{self.images}-unlabelled"))

    @cached_property
    def classes(self):
        return len(distinct(read_labels(Path(self.images)).values()))

    @cached_property
    def checkpoint(self):
        """Fine-tune the backbone, or resume an earlier fit."""
        path = self.out / "gcd.ckpt"
        values = {
            "data.images": self.images,
            "model.labels": f"{self.images}-labelled",
            "trainer.max_epochs": self.options.epochs,
            "ckpt_path": str(path) if path.exists() else None,
        }
        self.run("fit", "gcd_paper", values)
        return str(path)

    @cached_property
    def vocabulary(self):
        """For CUB, the bird names without `'s`, as CUB writes them. None stands for WordNet."""
        if self.flag != "cub":
            return self.options.vocabulary
        names = load_vocabulary(self.options.bird_names, sensitive=True)
        write_atomic(path := self.out / "birds.txt", re.sub(r"['’]s\b", "", "\n".join(names)))
        return str(path)

    @cached_property
    def renamed(self):
        """As the authors do, replace each CUB name that the vocabulary lacks by its nearest one."""
        if self.flag != "cub":
            return {}
        true = set(map(normalise, self.truth.values()))
        names = set(map(normalise, load_vocabulary(self.vocabulary, sensitive=True)))
        if not (missing := sorted(true - names)) or not (others := sorted(names - true)):
            return {}
        encode = TextEncoder(self.options.vision_language, Runtime.create())
        queries, vectors = (encode(list(map(prompt, it))).float() for it in (missing, others))
        nearest = [others[index] for index in (queries @ vectors.T).argmax(1).tolist()]
        for pair in zip(missing, nearest, strict=True):
            print("Scoring CUB's {!r} as {!r}.".format(*pair), file=sys.stderr)
        return dict(zip(missing, nearest, strict=True))


def main(args=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", type=int, choices=TABLES)
    parser.add_argument("--imagenet", metavar="DIR")
    parser.add_argument("--dogs", metavar="DIR")
    parser.add_argument("--cub", metavar="DIR")
    parser.add_argument("--bird-names", metavar="FILE", help="the vocabulary for CUB")
    parser.add_argument("--vocabulary", metavar="FILE", help="for the others (default: WordNet)")
    parser.add_argument("--vision-language", default="openai/clip-vit-base-patch16")
    parser.add_argument("--self-supervised", help="default: the configs' DINO")
    parser.add_argument("--epochs", type=int, help="of table 2's fine-tuning (default: 200)")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce-scd"))
    options = parser.parse_args(args)
    sets, rows = TABLES[options.table]
    if not any(getattr(options, flag) for _, flag, *_ in sets):
        parser.error(f"this table needs {' or '.join(f'--{flag}' for _, flag, *_ in sets)}")
    if CUB in sets and options.cub and not options.bird_names:
        parser.error("--cub needs --bird-names, a list of the world's birds")
    for column, benchmark in enumerate(Benchmark(options, *own) for own in sets):
        if getattr(options, benchmark.flag):
            results = [(name, benchmark.score(**how), own[column]) for name, own, how in rows]
            title = f"Table {options.table}, {benchmark.title}"
            print_table(title, ["sACC", "Soft-sACC", "ACC"], results)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
