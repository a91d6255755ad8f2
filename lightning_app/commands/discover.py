"""`imagetaxa discover`: a shortcut for `predict --config discover.yaml`."""

import argparse
import sys
from pathlib import Path

from lightning_app.commands import trainer
from lightning_app.commands.arguments import Commands, add_images, positive
from lightning_app.commands.sidecars import add_xmp, with_xmp
from lightning_app.outputs.results_folder import is_unedited_result


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "discover",
        help="sort images into categories and name them",
        description="Sort images into categories, name them, and write a report.",
        epilog=trainer.SETTINGS_HELP,
    )
    add_images(parser)
    count = parser.add_mutually_exclusive_group()
    count.add_argument(
        "--k", type=positive, metavar="N", help="the number of categories (default: estimated)"
    )
    count.add_argument(
        "--granularity",
        choices=["coarse", "normal", "fine"],
        help="fewer and broader, or more and narrower categories (default: normal)",
    )
    count.add_argument(
        "--into",
        metavar="DIR",
        help="sort the images into the categories of an earlier run, keeping their names",
    )
    parser.add_argument(
        "--vocabulary", metavar="FILE", help="the names to choose from (default: WordNet's nouns)"
    )
    parser.add_argument("--labels", metavar="FILE", help="a CSV of key,name for some of the images")
    parser.add_argument(
        "--method",
        metavar="NAME",
        help="default, paper, zero-shot, or the class path of your own method",
    )
    parser.add_argument(
        "--fast",
        action="store_true",
        default=None,
        help="name the categories from a few typical images: faster, but less accurate",
    )
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="cluster on features fine-tuned by gcd.yaml"
    )
    parser.add_argument(
        "--sensitive",
        action="store_true",
        default=None,
        help="allow slurs, and names that guess at personal traits such as kinship or religion",
    )
    add_xmp(parser)
    parser.add_argument("--out", metavar="DIR", help="the output folder (default: runs/discover)")
    parser.set_defaults(run=_discover, settings=[])


def _discover(options: argparse.Namespace) -> None:
    if options.labels and is_unedited_result(Path(options.labels)):
        print(
            f"{options.labels} is as imagetaxa wrote it, so all its predictions become labels. If "
            "you edited it before the last run, give the .bak file beside it instead.",
            file=sys.stderr,
        )
    names = (
        "k",
        "granularity",
        "into",
        "vocabulary",
        "labels",
        "method",
        "fast",
        "checkpoint",
        "sensitive",
    )
    values = {f"model.{name}": getattr(options, name) for name in names}
    values |= {"data.images": options.images or None, "out": options.out}
    config = str(trainer.CONFIGS / "discover.yaml")
    trainer.run_loop("predict", [config], values, with_xmp(options))
