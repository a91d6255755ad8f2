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
        help="a folder of images or of shards, or shards by name, glob or brace pattern "
        "(default: a small demo)",
    )
