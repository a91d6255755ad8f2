"""`imagetaxa annotate`: a shortcut for `predict --config annotate.yaml`."""

import argparse

from lightning_app.commands import trainer
from lightning_app.commands.arguments import (
    Commands,
    add_images,
    add_keep_metadata,
    add_tree,
    positive,
)
from lightning_app.commands.checkpoints import find_tagger


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "annotate",
        help="tag images with models, and write them as training shards",
        description="Find each image's likely tags, have a vision-language model verify them, and "
        "write shards for `fit`. A stopped run resumes when the command is run again.",
        epilog=trainer.SETTINGS_HELP,
    )
    add_images(parser)
    add_tree(parser)
    parser.add_argument(
        "--discovered", metavar="DIR", help="a `discover` result for these images, as candidates"
    )
    parser.add_argument(
        "--checkpoint", metavar="FILE", help="a trained tagger to propose the tags, or `last`"
    )
    verification = parser.add_mutually_exclusive_group()
    verification.add_argument(
        "--verifier",
        metavar="MODEL",
        help="a vision-language model's name or folder (default: SmolVLM-500M-Instruct, local)",
    )
    verification.add_argument(
        "--no-verify",
        dest="verify",
        action="store_false",
        default=None,
        help="keep the likely candidates unverified, which is much faster",
    )
    parser.add_argument(
        "--endpoint",
        metavar="URL",
        help="send the images to the verifier at this OpenAI-compatible URL, with the key in "
        "OPENAI_API_KEY",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="T",
        help="the minimum probability, from 0 to 1, to keep a candidate tag (default: 0.5)",
    )
    parser.add_argument(
        "--shard-size", type=positive, metavar="N", help="images per shard (default: 1000)"
    )
    add_keep_metadata(parser)
    parser.add_argument("--out", metavar="DIR", help="the output folder (default: runs/annotate)")
    parser.set_defaults(run=_annotate, settings=[])


def _annotate(options: argparse.Namespace) -> None:
    names = ["tree", "discovered", "verify", "verifier", "endpoint"]
    names += ["threshold", "sensitive", "shard_size"]
    values = {f"model.{name}": getattr(options, name) for name in names}
    values |= {"data.images": options.images or None, "out": options.out}
    values["model.keep_metadata"] = options.keep_metadata or None
    if options.checkpoint is not None:
        values["ckpt_path"] = str(find_tagger(options.checkpoint))
    trainer.run_loop("predict", [str(trainer.CONFIGS / "annotate.yaml")], values, options.settings)
