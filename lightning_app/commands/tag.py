"""`imagetaxa tag`: the short way into `predict --config tag.yaml`."""

import argparse

from lightning_app.commands import trainer
from lightning_app.commands.arguments import Commands, add_images
from lightning_app.commands.checkpoints import find_checkpoint, read_checkpoint
from lightning_app.commands.sidecars import add_xmp, with_xmp


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "tag",
        help="give images their tags, along a tree",
        description="Give every image its tags with their paths, and write a report.",
        epilog=trainer.SETTINGS_HELP,
    )
    add_images(parser)
    parser.add_argument(
        "--tree",
        metavar="FILE",
        help="a tree or a list of tags (default: the checkpoint's, or a tree of everyday things)",
    )
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="a tagger that `fit` trained, or `last` for the latest"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the score, from 0 to 1, at which an image gets a tag (default: 0.5)",
    )
    parser.add_argument(
        "--sensitive",
        action="store_true",
        default=None,
        help="allow the default tree's tags on religion, illness, nudity and the like",
    )
    add_xmp(parser)
    parser.add_argument("--out", metavar="DIR", help="for the results (default: runs/tag)")
    parser.set_defaults(run=_tag, settings=[])


def _tag(options: argparse.Namespace) -> None:
    values = {
        f"model.{name}": getattr(options, name) for name in ("tree", "threshold", "sensitive")
    }
    values |= {"data.images": options.images or None, "out": options.out}
    if options.checkpoint is not None:
        checkpoint = find_checkpoint(options.checkpoint)
        from lightning_app.modules.tagger_checkpoints import read_header

        read_header(read_checkpoint(checkpoint))  # The LightningCLI would blame the settings.
        values["ckpt_path"] = str(checkpoint)
    trainer.run_loop("predict", [str(trainer.CONFIGS / "tag.yaml")], values, with_xmp(options))
