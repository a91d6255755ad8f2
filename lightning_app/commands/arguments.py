"""Arguments that several commands share."""

import argparse
from typing import Any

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


def add_tree(parser: argparse.ArgumentParser) -> None:
    """Add the `--tree` and `--sensitive` options."""
    parser.add_argument(
        "--tree",
        metavar="FILE",
        help="a tree or a list of tags (default: the checkpoint's, or a tree of everyday things)",
    )
    parser.add_argument(
        "--sensitive",
        action="store_true",
        default=None,
        help="allow default tags that guess at personal traits, such as kinship or religion",
    )


def add_keep_metadata(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-metadata",
        action="store_true",
        help="keep the GPS position, owner's name and other metadata in copies of the images",
    )
