"""`taxonomy show` prints or searches a tree, and `taxonomy default` makes the shipped data."""

import argparse
import os
import sys
from pathlib import Path

from lightning_app.commands.arguments import Commands, positive
from lightning_app.errors import InputError


def register(commands: Commands) -> None:
    summary = "print, search and make trees of tags"
    parser = commands.add_parser("taxonomy", help=summary, description=summary)
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    summary = "print a tree as indented text, which --tree reads, or search it"
    show = actions.add_parser("show", help=summary, description=summary)
    show.add_argument(
        "tree",
        nargs="?",
        type=Path,
        metavar="TREE",
        help="a JSON tree, indented text or a list of tags (default: the default tree)",
    )
    part = show.add_mutually_exclusive_group()
    part.add_argument("--search", metavar="TEXT", help="list the tags so named, with their paths")
    part.add_argument("--under", metavar="TAG", help="print only this tag and those below it")
    show.add_argument("--levels", type=positive, metavar="N", help="print only the top N levels")
    show.add_argument(
        "--sensitive", action="store_true", help="with its sensitive tags, for the default tree"
    )
    show.set_defaults(run=_show)

    summary = "make the default tree from WordNet and the outline of everyday words"
    default = actions.add_parser("default", help=summary, description=summary)
    default.add_argument("--out", type=Path, required=True, metavar="FILE", help="a JSON file")
    default.set_defaults(run=_default)

    summary = "derive the sensitive senses and names from WordNet"
    sensitive = actions.add_parser("sensitive", help=summary, description=summary)
    sensitive.add_argument("--out", type=Path, required=True, metavar="FILE", help="a JSON file")
    sensitive.set_defaults(run=_sensitive)


def _show(options: argparse.Namespace) -> None:
    from lightning_app.taxonomy import tree_text
    from lightning_app.taxonomy.default_tree import default_tree
    from lightning_app.taxonomy.tree_files import read_tree

    tree = read_tree(options.tree) if options.tree else default_tree(options.sensitive)
    if options.search is not None:
        lines = tree_text.search(tree, options.search, options.levels)
        if not lines:
            raise InputError(f"No name or alias has {options.search!r}: try a shorter word.")
    else:
        top = None if options.under is None else tree.find(options.under)
        if options.under is not None and top is None:
            raise InputError(f"No tag is named {options.under!r}: look for it with --search.")
        lines = tree_text.indented(tree, top, options.levels)
    try:
        print("\n".join(lines), flush=True)
    except BrokenPipeError:  # `head` has read enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _default(options: argparse.Namespace) -> None:
    from lightning_app.taxonomy.default_rules import build_default_tree
    from lightning_app.taxonomy.tree_files import write_tree

    tree = build_default_tree()
    write_tree(tree, options.out)
    sensitive = sum(tag.sensitive for tag in tree.tags)
    print(f"{options.out}: {len(tree)} tags, {sensitive} of them sensitive")


def _sensitive(options: argparse.Namespace) -> None:
    from lightning_app.taxonomy.sensitive_rules import write_sensitive

    write_sensitive(options.out)
    print(options.out)
