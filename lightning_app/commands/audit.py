"""`imagetaxa audit`: a shortcut for `predict --config audit.yaml`."""

import argparse

from lightning_app.commands import trainer
from lightning_app.commands.arguments import Commands, add_images


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "audit",
        help="find duplicates, wrong labels and outliers",
        description="Find duplicates, labels that are probably wrong, and outliers, and write a "
        "report. No image is changed or deleted.",
        epilog=trainer.SETTINGS_HELP,
    )
    add_images(parser)
    parser.add_argument(
        "--labels",
        metavar="FILE",
        help="a CSV of key,name to check (default: the class folders, or the shards' labels)",
    )
    parser.add_argument("--out", metavar="DIR", help="the output folder (default: runs/audit)")
    parser.set_defaults(run=_audit, settings=[])


def _audit(options: argparse.Namespace) -> None:
    values = {
        "data.images": options.images or None,
        "model.labels": options.labels,
        "out": options.out,
    }
    trainer.run_loop("predict", [str(trainer.CONFIGS / "audit.yaml")], values, options.settings)
