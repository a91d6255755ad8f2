"""`imagetaxa score`: compute the metrics of `test` for a file of predictions."""

import argparse
from collections.abc import Mapping

from lightning_app.commands.arguments import Commands
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.jobs.settings import check_threshold


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "score",
        help="score a file of predictions against the images' labels",
        description="Score any method's predictions with the metrics of `test`. It loads no model.",
    )
    parser.add_argument(
        "predictions",
        type=user_path,
        metavar="FILE",
        help="for discovery, a CSV of key,name; for tagging, a tags.jsonl or a CSV with the header "
        "key,tag,score",
    )
    parser.add_argument(
        "images", nargs="+", metavar="IMAGES", help="the images, with their true labels or tags"
    )
    file = {"type": user_path, "metavar": "FILE"}
    discovery = parser.add_argument_group("discovery")
    discovery.add_argument(
        "--labels", **file, help="the labels that the method was given, which are not scored"
    )
    discovery.add_argument(
        "--vocabulary", **file, help="the method's names, to warn of missing true names"
    )
    tagging = parser.add_argument_group("tagging")
    tagging.add_argument(
        "--tree", **file, help="a tree or a list of tags (default: the images' true tags)"
    )
    tagging.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the score at which a tag counts as predicted (default: 0.5)",
    )
    parser.add_argument(
        "--out", type=user_path, metavar="DIR", help="also write metrics.json there"
    )
    parser.set_defaults(run=_score)


def _score(options: argparse.Namespace) -> None:
    from lightning_app.outputs.results_folder import staged_results
    from lightning_app.outputs.tables import format_metrics, write_metrics

    metrics = _metrics(options)
    if options.out:
        with staged_results(options.out) as stage:
            write_metrics(stage, metrics)
    print(format_metrics(metrics))


def _metrics(options: argparse.Namespace) -> Mapping[str, float | None]:
    from lightning_app.data.labels import read_labels
    from lightning_app.data.predictions import read_tag_scores
    from lightning_app.data.sources import open_source
    from lightning_app.metrics.predictions import score_names, score_tags
    from lightning_app.taxonomy.tree_files import read_tree
    from lightning_app.taxonomy.words.vocabulary import load_vocabulary

    file = options.predictions
    if (scores := read_tag_scores(file)) is None:
        if options.tree or options.threshold is not None:
            raise InputError(
                f"{file} holds names, not tags: leave out --tree and --threshold, or give it the "
                "header key,tag,score."
            )
        labels = read_labels(options.labels) if options.labels else {}
        vocabulary = load_vocabulary(options.vocabulary, True) if options.vocabulary else None
        return score_names(read_labels(file), open_source(options.images), labels, vocabulary)
    if options.labels or options.vocabulary:
        raise InputError(f"{file} holds tags, not names: leave out --labels and --vocabulary.")
    threshold = 0.5 if options.threshold is None else options.threshold
    check_threshold(threshold)
    tree = read_tree(options.tree) if options.tree else None
    return score_tags(scores, open_source(options.images), tree, threshold)
