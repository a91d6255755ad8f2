"""`imagetaxa search`: print the images that best match a text or an example."""

import argparse
import io
import os
import sys
from decimal import Decimal
from pathlib import Path

from lightning_app.commands.arguments import Commands, add_vision_language, positive
from lightning_app.commands.output import print_lines
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.sheets import format_row

_EXAMPLE = 'imagetaxa search photos/ "a dog on a beach"'


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "search",
        help="find images by a text or by an example",
        usage="%(prog)s IMAGES [TEXT] [options]",
        description="Print the path and the score of the best images, best first.",
    )
    parser.add_argument(
        "images",
        metavar="IMAGES",
        help="images or shards: their folders, their names, or a glob or brace pattern",
    )
    # It also takes the rest of a shell's glob. With nargs="*", no option could come before it.
    parser.add_argument(
        "rest", nargs="+", default=[], metavar="TEXT", help="what to find, in quotes"
    ).required = False
    parser.add_argument("--like", metavar="IMAGE", help="find images like this one, not by a text")
    parser.add_argument(
        "--run",
        dest="runs",
        action="append",
        type=user_path,
        metavar="DIR",
        help="a run whose names and tags you gave (default: runs/discover and runs/tag)",
    )
    parser.add_argument(
        "--top", type=positive, default=10, metavar="N", help="how many to print (default: 10)"
    )
    parser.add_argument("--csv", action="store_true", help="print CSV with the columns key,score")
    add_vision_language(parser)
    parser.set_defaults(run=_search)


def _search(options: argparse.Namespace) -> None:
    patterns, text = _split_arguments([options.images, *options.rest], options.like)

    from lightning_app.curation.search import Query, Searcher
    from lightning_app.curation.sentences import clean_query
    from lightning_app.data.listed import Listed
    from lightning_app.data.sources import open_source
    from lightning_app.embedding.runtime import Runtime
    from lightning_app.hardware import limit_threads
    from lightning_app.outputs.own_names import read_own_names

    limit_threads()
    text = None if text is None else clean_query(text)
    source = open_source(patterns)
    searcher = Searcher(options.vision_language, Runtime.create())
    if text is None:
        example = Listed({options.like: user_path(options.like)})
        query = Query(searcher.embed_example(example))
    else:
        query = Query.of(text, searcher.embed_text, read_own_names(options.runs or ()))
    best, skipped = searcher.search(source, query, options.top)
    if skipped:
        first = "{} ({})".format(*skipped[0])
        print(f"Skipped {len(skipped):,} of {len(source):,}, such as {first}.", file=sys.stderr)
    _print(best, source.root, options.csv)


def _split_arguments(arguments: list[str], like: str | None) -> tuple[list[str], str | None]:
    """Split the positional arguments into IMAGES and TEXT, which is None with `--like`."""
    *patterns, last = arguments
    if like is not None:
        if patterns and _is_words(last):
            raise InputError(f"Give either the text {last!r} or --like, not both.")
        return arguments, None
    if not patterns or (os.path.isfile(last) and "." in last):  # noqa: PTH113
        raise InputError(f"Give a text, as in `{_EXAMPLE}`, or an example with --like IMAGE.")
    if any(map(_is_words, patterns[1:])):
        raise InputError(f"Put the text in quotes, as in `{_EXAMPLE}`.")
    return patterns, last


def _is_words(argument: str) -> bool:
    """Return whether an argument is neither a file nor written like a path or a pattern."""
    return not os.path.lexists(argument) and not set(argument.rstrip(".")) & set("./\\*{[")


def _print(matches: list[tuple[str, float]], root: Path | None, as_csv: bool) -> None:
    """Print each image's path and score with a tab between, or its key and score as CSV."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The next program must get a path's own bytes.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if as_csv:
        rows = [(key, Decimal(f"{score:.4f}")) for key, score in matches]
        print_lines(map(format_row, [("key", "score"), *rows]))
    else:
        print_lines(f"{root / key if root else key}\t{score:.4f}" for key, score in matches)
