"""`imagetaxa tag`: a shortcut for `predict --config tag.yaml`."""

import argparse

from lightning_app.commands import trainer
from lightning_app.commands.arguments import Commands, add_images, add_tree
from lightning_app.commands.checkpoints import find_tagger
from lightning_app.commands.sidecars import add_xmp, with_xmp


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "tag",
        help="tag images with the tags of a tree",
        description="Tag every image with the tags of a tree, and write a report.",
        epilog=trainer.SETTINGS_HELP,
    )
    add_images(parser)
    add_tree(parser)
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="a tagger that `fit` trained, or `last` for the latest"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the minimum score, from 0 to 1, for an image to get a tag (default: 0.5)",
    )
    add_xmp(parser)
    parser.add_argument("--out", metavar="DIR", help="the output folder (default: runs/tag)")
    parser.set_defaults(run=_tag, settings=[])


def _tag(options: argparse.Namespace) -> None:
    values = {
        f"model.{name}": getattr(options, name) for name in ("tree", "threshold", "sensitive")
    }
    values |= {"data.images": options.images or None, "out": options.out}
    if options.checkpoint is not None:
        values["ckpt_path"] = str(find_tagger(options.checkpoint))
    trainer.run_loop("predict", [str(trainer.CONFIGS / "tag.yaml")], values, with_xmp(options))
