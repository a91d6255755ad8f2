"""Arguments that several commands share."""

import argparse
from typing import Any

Commands = Any  # argparse keeps the type that add_subparsers returns private.


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def add_images(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "images",
        nargs="*",
        metavar="IMAGES",
        help="images or shards: their folders, their names, or a glob or brace pattern "
        "(default: a small demo)",
    )


def add_tree(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tree",
        metavar="FILE",
        help="a tree or a list of tags (default: the checkpoint's, or a tree of everyday things)",
    )
    parser.add_argument(
        "--sensitive",
        action="store_true",
        default=None,
        help="allow the default tree's guesses about people, such as kinship or religion",
    )
