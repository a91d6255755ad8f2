"""Arguments that several commands share."""

import argparse
from typing import Any

from lightning_app.embedding.defaults import DEFAULT_VISION_LANGUAGE
from lightning_app.files import user_path

Commands = Any  # What add_subparsers returns. Its type is private in argparse.


def positive(text: str) -> int:
    """Parse a command-line argument as an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, got {text}")
    return int(text)


def add_images(parser: argparse.ArgumentParser) -> None:
    """Add the optional `IMAGES` arguments."""
    parser.add_argument(
        "images",
        nargs="*",
        metavar="IMAGES",
        help="images, shards or Parquet files: their folders, names or URLs, or a pattern "
        "(default: a small demo)",
    )


def add_run(parser: argparse.ArgumentParser, more_help: str = "") -> None:
    """Add the `RUN` argument of a command that takes a finished run."""
    text = f"a folder that `discover`, `tag` or `audit` wrote{more_help}"
    parser.add_argument("folder", type=user_path, metavar="RUN", help=text)


def add_moved_images(parser: argparse.ArgumentParser) -> None:
    """Add the `--images` option of a command that takes a finished run."""
    parser.add_argument(
        "--images", action="append", help="where the run's images are now, if they have moved"
    )


def add_vision_language(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vision-language",
        metavar="MODEL",
        default=DEFAULT_VISION_LANGUAGE,
        help="a CLIP- or SigLIP-family model, by hub name or folder (default: %(default)s)",
    )


def add_keep_metadata(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-metadata",
        action="store_true",
        help="keep the GPS position, owner's name and other metadata in copies of the images",
    )
