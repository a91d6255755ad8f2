"""Whole commands on the CPU, timed against a checkout of the first release, with their accuracy.

python -m benchmarks.speed.against_release DATA RELEASE [ROW ...] [--photos 1000] [--avx2] [--enlarge]

ROW is first-run, fast, rerun, one-photo or vocabulary; the default is all. Each version starts from
an empty cache of its own, with the models downloaded. The photos are DATA's dogs, with K given.
mAP is from coco-val and its flat list, and the vocabulary is bird-names.txt, for DATA's birds.
"""

import argparse
import csv
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import torch

from lightning_app.data.sources import open_source
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.files import cache_folder
from lightning_app.metrics.average_precision import average_precision
from lightning_app.metrics.discovery import score_discovery
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.tree_files import read_tree

AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
AVX2 |= {"MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@dataclass
class Result:
    wall: float
    cpu: float
    accuracy: str = ""

    def __add__(self, other):
        accuracy = ", ".join(filter(None, [self.accuracy, other.accuracy]))
        return Result(self.wall + other.wall, self.cpu + other.cpu, accuracy)


class Photos:
    """A folder of up to `count` of a set's photos. Classes are taken whole."""

    def __init__(self, source, folder, count, enlarge):
        samples = sorted(open_source(str(source)).read(), key=lambda it: it.label or "")[:count]
        random.Random(0).shuffle(samples)
        self.folder = folder
        self.samples = {f"{number:04d}.jpg": sample for number, sample in enumerate(samples)}
        self.classes = {sample.label for sample in samples}
        folder.mkdir()
        if enlarge:
            from benchmarks.speed.embedding import write_enlarged

            write_enlarged(samples, folder)
        else:
            for name, sample in self.samples.items():
                (folder / name).write_bytes(sample.data)


@dataclass
class Version:
    """Runs one checkout's command as a process, with a cache of its own."""

    checkout: Path
    folder: Path
    environment: dict
    flags: list = field(default_factory=list)

    def run(self, *arguments, cache="cache", out="out"):
        command = [sys.executable, self.checkout / "cli.py", *arguments, *self.flags]
        own = {"PYTHONPATH": str(self.checkout), "IMAGETAXA_CACHE": str(self.folder / cache)}
        before, start = _children_cpu(), time.perf_counter()
        process = subprocess.run(
            [*map(str, command), "--out", self.folder / out],
            env=os.environ | self.environment | own,
            capture_output=True,
            text=True,
        )
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
        return Result(time.perf_counter() - start, _children_cpu() - before)

    def discover(self, photos, *arguments, cache="cache", out="out"):
        k = len(photos.classes)
        result = self.run("discover", photos.folder, "--k", k, *arguments, cache=cache, out=out)
        with (self.folder / out / "images.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        true = [photos.samples[row["key"]].label for row in rows]
        scores = score_discovery([row["name"] for row in rows], true, ())
        scores["with synonyms"] = fmean(map(is_right_or_synonym, rows, true))
        figures = (f"{name} {100 * scores[name]:.1f}" for name in ("sACC", "with synonyms", "ACC"))
        result.accuracy = ", ".join(figures)
        return result

    def tag_with_list(self, photos, tree):
        result = self.run("tag", photos.folder, "--tree", tree, "--threshold", 0, out="list")
        names, scores, true = read_tree(tree).names, [], []
        for line in map(json.loads, (self.folder / "list/tags.jsonl").read_text().splitlines()):
            own = {tag["name"]: tag["score"] for tag in line["tags"]}
            scores.append([own[name] for name in names])
            true.append([name in photos.samples[line["key"]].tags for name in names])
        precisions = average_precision(torch.tensor(scores), torch.tensor(true))
        result.accuracy = f"mAP {100 * precisions.nanmean():.1f}"
        return result


def share_embeddings(photos, cache, as_float32):
    """Embed photos into your own cache, and copy the default image models' files to `cache`."""
    own = replace(Runtime.create(torch.device("cpu")), int8=False)
    theirs = replace(own, dtype=torch.float32) if as_float32 else own
    for model in (DEFAULT_VISION_LANGUAGE, DEFAULT_SELF_SUPERVISED):
        encoder = ImageEncoder(model, own)
        list(embed(open_source(str(photos.folder)), {"only": encoder}))
        copy = cache / ImageEncoder(model, theirs).cache.path.relative_to(cache_folder())
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(encoder.cache.path, copy)


def is_right_or_synonym(row, label):
    senses = map(wordnet.synset_id, wordnet.senses(label))
    return wordnet.normalise(row["name"]) == wordnet.normalise(label) or row["synset"] in senses


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Rows:
    """Each row yields its lines: a title, the release's result and this checkout's."""

    def __init__(self, options, folder):
        self.options, self.folder, self.data = options, folder, options.data.resolve()
        environment = {"CUDA_VISIBLE_DEVICES": ""} | (AVX2 if options.avx2 else {})
        # The release would emulate bfloat16, which it never chooses on a real AVX2 processor.
        flags = ["--model.precision", "float32"] * options.avx2
        self.release = Version(options.release.resolve(), folder / "release", environment, flags)
        self.current = Version(Path(__file__).resolve().parents[2], folder / "now", environment)
        self.versions = self.release, self.current

    def photos(self, name, count=None, enlarge=None):
        enlarge = self.options.enlarge if enlarge is None else enlarge
        return Photos(self.data / name, self.folder / name, count or self.options.photos, enlarge)

    @cached_property
    def dogs(self):
        return self.photos("dogs")

    @cached_property
    def releases_discover(self):
        return self.release.discover(self.dogs)

    @cached_property
    def first_discover(self):
        return self.releases_discover, self.current.discover(self.dogs)

    def first_run(self):
        yield "`discover`", *self.first_discover
        tags = (version.run("tag", self.dogs.folder, out="tag") for version in self.versions)
        yield "`discover` then `tag`", *map(Result.__add__, self.first_discover, tags)
        coco, tree = self.photos("coco-val", enlarge=False), self.data / "coco-tags.txt"
        yield "`tag` on coco-val", *(version.tag_with_list(coco, tree) for version in self.versions)

    def fast(self):
        fast = self.current.discover(self.dogs, "--fast", cache="fast-cache", out="fast")
        yield "`discover --fast`", self.releases_discover, fast

    def rerun(self):
        _ = self.first_discover
        for title, out in [("a rerun", "out"), ("a rerun with another `--out`", "again")]:
            yield title, *(version.discover(self.dogs, out=out) for version in self.versions)

    def one_photo(self):
        """The best of three photos, after a first that prepares the default tree."""
        photos, results = self.photos("everyday", 4), []
        for name in photos.samples:
            (folder := self.folder / f"one-{name[:-4]}").mkdir()
            (photos.folder / name).rename(folder / name)
            results.append([it.run("tag", folder, out=folder.name) for it in self.versions])
        timed = zip(*results[1:], strict=True)
        yield "`tag` on one new photo", *(min(runs, key=lambda it: it.wall) for runs in timed)

    def vocabulary(self):
        """Both versions get the same exact embeddings of the photos, so only the names differ."""
        birds = self.photos("birds", enlarge=False)
        others = sorted({*(self.data / "bird-names.txt").read_text().splitlines()} - birds.classes)
        random.Random(0).shuffle(others)
        names = sorted([*birds.classes, *others][: self.options.names])
        (file := self.folder / "names.txt").write_text("\n".join(names))
        for version in self.versions:
            share_embeddings(birds, version.folder / "birds-cache", self.options.avx2)
        flags, folders = ["--vocabulary", file], {"cache": "birds-cache", "out": "birds"}
        results = (version.discover(birds, *flags, **folders) for version in self.versions)
        yield f"first use of {len(names):,} names", *results


def main():
    rows = ["first-run", "fast", "rerun", "one-photo", "vocabulary"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path, help="a checkout of commit 2d6ab23")
    parser.add_argument("rows", nargs="*", default=rows, metavar="ROW", help=", ".join(rows))
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--names", type=int, help="use only this many of the vocabulary's names")
    parser.add_argument("--avx2", action="store_true", help="hold the processor to AVX2")
    parser.add_argument("--enlarge", action="store_true", help="time 12-megapixel JPEGs")
    options = parser.parse_intermixed_args()
    if unknown := sorted(set(options.rows) - set(rows)):
        parser.error(f"unknown row: {unknown[0]}")
    print("| work | release, s | now, s | ratio | release, CPU s | now, CPU s | ratio ", end="")
    print("| release's accuracy | accuracy now |\n" + "|---" * 9 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Rows(options, Path(folder))
        for row in options.rows:
            for title, old, new in getattr(benchmark, row.replace("-", "_"))():
                pairs = [(old.wall, new.wall), (old.cpu, new.cpu)]
                times = " | ".join(f"{a:.1f} | {b:.1f} | {a / b:.2f}×" for a, b in pairs)
                print(f"| {title} | {times} | {old.accuracy} | {new.accuracy} |", flush=True)


if __name__ == "__main__":
    main()
