"""The tables of docs/results.md.

python -m benchmarks.quality.discovery DATA [TABLE...] [--seeds 3]

DATA holds the folders of shards mini-imagenet, dogs, birds and imagenette, and bird-names.txt.
"""

import argparse
import statistics
from functools import lru_cache
from pathlib import Path

from benchmarks.quality.discovery_sets import Case, embed
from lightning_app.discovery.catalogue import Classifier
from lightning_app.discovery.describe import describe
from lightning_app.discovery.method import find_method, solve
from lightning_app.discovery.methods.default import Default
from lightning_app.discovery.options import Options, PaperOptions
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.metrics.discovery import score_discovery
from lightning_app.vectors.rows import UnitRows

prepared = lru_cache(maxsize=9)(Case.prepare)


def method(name, given_k=True, as_split=False, **options):
    def run(case):
        problem, score = prepared(case.but(plain=name == "default"))
        k = case.classes if given_k else None
        found = solve(
            problem, find_method(name), Options(k, "normal", case.seed, PaperOptions(**options))
        )
        return score(found, as_split or case.labelled)

    return run


def default_without(idea):
    def run(case):
        problem, score = prepared(case.but(plain=True))
        return score(solve(problem, Default(Tuning(**{idea: 0})), Options(case.classes)))

    return run


class Table:
    """Prints a Markdown table: a row for each method, a column for each set, and their mean."""

    def __init__(self, title, cases, figures, seeds):
        self.cases, self.figures, self.seeds = cases, figures, seeds
        print(f"\n| {title}: {' / '.join(figures)} | {' | '.join(cases)} | mean |")
        print("|---" * (len(cases) + 2) + "|")

    def row(self, title, run, **changes):
        cells = []
        for case in self.cases.values():
            case = case.but(**changes)
            runs = [run(case.but(seed=seed)) for seed in range(self.seeds)]
            cells.append([_mean([figures[name] for figures in runs]) for name in self.figures])
        cells.append([_mean(column) for column in zip(*cells, strict=True)])
        texts = (" / ".join(map(_format, self.figures, cell)) for cell in cells)
        print(f"| {title} | {' | '.join(texts)} |", flush=True)


def _mean(values):
    return None if None in values else statistics.fmean(values)


def _format(name, value):
    return "–" if value is None else f"{value:.0f}" if name == "K" else f"{100 * value:.1f}"


def methods(cases, options):
    table = Table("K given", cases, ["sACC", "Soft-sACC", "ACC"], options.seeds)
    table.row("upper bound", method("upper-bound"), true_names=True)
    table.row("zero-shot", method("zero-shot"))
    table.row("paper", method("paper"))
    table.row("default", method("default"))


def ideas(cases, options):
    """Up to 5,000 images, the default does not use its seed."""
    table = Table("default without", cases, ["sACC", "Soft-sACC", "ACC"], seeds=1)
    for idea in (
        "vision_language",
        "whitening",
        "semantic",
        "text",
        "centring",
        "familiarity",
        "rerank",
    ):
        table.row(idea, default_without(idea))


def unknown_k(cases, options):
    cases = cases | {"imagenette": Case(str(options.data / "imagenette"))}
    table = Table("default", cases, ["K", "sACC", "ACC"], options.seeds)
    for shape, long_tailed in [("balanced", False), ("long-tailed", True)]:
        table.row(f"{shape}, K given", method("default"), long_tailed=long_tailed)
        table.row(f"{shape}, K found", method("default", given_k=False), long_tailed=long_tailed)


def labels(cases, options):
    table = Table("GCD split", cases, ["sACC", "sACC Old", "sACC New", "ACC"], options.seeds)
    table.row("paper, no labels", method("paper", as_split=True))
    table.row("paper", method("paper"), labelled=True)
    table.row("default, split's labels unused", method("default", as_split=True))
    table.row("default", method("default"), labelled=True)
    table.row("default without the penalty on rivals", default_without("rival"), labelled=True)
    table = Table("GCD split, K found", cases, ["K", "sACC", "ACC"], options.seeds)
    for name in ("paper", "default"):
        table.row(name, method(name, given_k=False), labelled=True)


def ablations(cases, options):
    table = Table("ablation", cases, ["sACC", "ACC"], options.seeds)
    table.row("paper, initial vote", method("paper", iterations=1, linear_assignment=False))
    table.row("paper, iterated", method("paper", linear_assignment=False))
    table.row("paper, 1 round", method("paper", iterations=1))
    for top_m in (1, 2, 3, 5):
        table.row(f"paper, m = {top_m}", method("paper", top_m=top_m))
    table.row("paper, SigLIP features", method("paper", features="vision-language"))
    table.row("paper, WordNet for all", method("paper"), vocabulary=None)
    for name in ("k-means", "ss-k-means", "css-k-means"):
        table.row(f"paper, labels, {name}", method("paper", clustering=name), labelled=True)


def gcd(cases, options):
    """On the half of birds that the --checkpoint was not fitted to."""
    case = cases["birds"].but(images=str(options.data / "birds" / "{002,003}.tar"), labelled=True)
    table = Table(
        "GCD split", {"birds": case}, ["sACC", "sACC Old", "sACC New", "ACC"], options.seeds
    )
    for name in ("paper", "default"):
        table.row(name, method(name))
        table.row(f"{name}, fine-tuned", method(name), checkpoint=options.checkpoint)


def into(cases, options):
    """Half of each set is sorted into the categories that were found in the other half."""
    print("\n| | sACC, first half | second half | its outliers | birds' or dogs' outliers |")
    print("|---" * 5 + "|")
    for title, case in cases.items():
        keys, truth, images, features, *_ = embed(case.images)
        first, second = slice(len(keys) // 2), slice(len(keys) // 2, None)
        whole, _ = prepared(case.but(plain=True))
        views = UnitRows(images[first]), UnitRows(features[first])
        problem = Problem(*views, whole.labels[first], whole.lexicon)
        found = solve(problem, find_method("default"), Options(case.classes, "normal", 0))
        earlier = describe(problem, found, embed(case.images).subset(first), Tuning())
        classifier = Classifier.fit(problem, earlier, Tuning())
        later = classifier.sort(embed(case.images).subset(second))
        others = classifier.sort(embed(cases["dogs" if title == "birds" else "birds"].images))
        halves = [(earlier, first), (later, second)]
        shares = [score_discovery(half.names(), truth[rows])["sACC"] for half, rows in halves]
        shares += [later.outliers.mean(), others.outliers.mean()]
        print(f"| {title} | {' | '.join(f'{share:.1%}' for share in shares)} |")


TABLES = {
    table.__name__: table for table in (methods, ideas, unknown_k, labels, ablations, gcd, into)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=["methods"], help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--checkpoint", default="runs/gcd/gcd.ckpt", help="for the gcd table")
    options = parser.parse_args()
    cases = {name: Case(str(options.data / name)) for name in ("mini-imagenet", "dogs")}
    cases["birds"] = Case(str(options.data / "birds"), str(options.data / "bird-names.txt"))
    for name in options.tables:
        TABLES[name](cases, options)


if __name__ == "__main__":
    main()
