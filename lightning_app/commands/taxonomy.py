"""`imagetaxa taxonomy`: build, extend, print and export trees, and generate the shipped data."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lightning_app.commands.arguments import Commands, add_vision_language, positive
from lightning_app.commands.output import print_lines
from lightning_app.commands.taxonomy_inputs import read_arguments, read_tags, similarities
from lightning_app.errors import InputError
from lightning_app.files import user_path
from lightning_app.outputs.results_folder import staged_results, write_result
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.io.exports import indented, keyword, lightroom, search, skos
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import read_tree, write_tree

_TREE_HELP = "a JSON tree, indented text or a list of tags (default: the default tree)"


def register(commands: Commands) -> None:
    summary = "build, grow, print and export trees of tags"
    parser = commands.add_parser("taxonomy", help=summary, description=summary)
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_action(name: str, run: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(run=run)
        return action

    build = add_action("build", _build, "make a tree from a list of tags")
    tags_help = "a file with a tag on each line, or a folder that `discover` wrote"
    build.add_argument("tags", type=user_path, metavar="TAGS", help=tags_help)
    _add_growth_options(build)

    add = add_action("add", _add, "add tags to a tree, without moving its existing tags")
    tags_help = "tag names, files of tags, or folders that `discover` wrote"
    add.add_argument("tags", nargs="+", metavar="TAGS", help=tags_help)
    add.add_argument("--tree", type=user_path, metavar="FILE", help=_TREE_HELP)
    _add_growth_options(add)

    summary = "print a tree as indented text, which --tree reads, or search it"
    show = add_action("show", _show, summary)
    show.add_argument("tree", nargs="?", type=user_path, metavar="TREE", help=_TREE_HELP)
    part = show.add_mutually_exclusive_group()
    part.add_argument("--search", metavar="TEXT", help="list matching tags with their paths")
    part.add_argument("--under", metavar="TAG", help="print only this tag and those below it")
    show.add_argument("--levels", type=positive, metavar="N", help="print only the top N levels")
    show.add_argument(
        "--sensitive", action="store_true", help="include the default tree's sensitive tags"
    )

    summary = "write a tree as SKOS, or as a keyword list for Lightroom"
    export = add_action("export", _export, summary)
    export.add_argument("tree", nargs="?", type=user_path, metavar="TREE", help=_TREE_HELP)
    export.add_argument("--format", choices=["skos", "lightroom"], required=True)
    _add_out(export, ".ttl for SKOS, .txt for Lightroom")

    summary = "make the default tree from WordNet and the outline of everyday words"
    _add_out(add_action("default", _default, summary))
    summary = "derive the sensitive senses and names from WordNet"
    _add_out(add_action("sensitive", _sensitive, summary))


def _add_out(parser: argparse.ArgumentParser, text: str = "a JSON file") -> None:
    parser.add_argument("--out", type=user_path, required=True, metavar="FILE", help=text)


def _add_growth_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `build` and `add` share."""
    _add_out(parser)
    parser.add_argument(
        "--yago",
        type=user_path,
        action="append",
        default=[],
        metavar="FILE",
        help="YAGO's taxonomy file, to place names that WordNet lacks",
    )
    parser.add_argument(
        "--images",
        action="append",
        metavar="IMAGES",
        help="a folder of images or of shards, or a pattern of shards, to help choose senses",
    )
    add_vision_language(parser)
    parser.add_argument(
        "--language-model",
        metavar="MODEL",
        help="a chat model, by hub name or folder, to place unknown names, check edges and "
        "describe tags (default: none)",
    )
    parser.add_argument(
        "--endpoint",
        metavar="URL",
        help="call the model at this OpenAI-compatible URL, with the key in OPENAI_API_KEY",
    )


def _build(options: argparse.Namespace) -> None:
    _check_out(options.out, [options.tags, *options.yago], is_json=True)
    _grow(None, read_tags(options.tags), options)


def _add(options: argparse.Namespace) -> None:
    inputs = [options.tree, *map(user_path, options.tags), *options.yago]
    _check_out(options.out, inputs, is_json=True)
    tags = read_arguments(options.tags)
    _grow(read_tree(options.tree) if options.tree else default_tree(), tags, options)


def _grow(tree: Tree | None, tags: list[Tag], options: argparse.Namespace) -> None:
    """Add the tags to the tree (or to a new one), write the result and print a report."""
    from lightning_app.taxonomy.build.growth import grow, report

    refiner = None
    if options.language_model:
        from lightning_app.language import open_model
        from lightning_app.refinement.refiner import Refiner

        refiner = Refiner(open_model(options.language_model, options.endpoint), tags, tree)
    elif options.endpoint is not None:
        raise InputError("--endpoint needs --language-model: give a model that the server has.")
    similarity = partial(similarities, options.images, options.vision_language)
    revise = refiner.revise if refiner else list
    grown, changes = grow(tree, tags, options.yago, similarity if options.images else None, revise)
    if refiner:
        changes.notes += refiner.review_edges(grown)
        grown = refiner.add_descriptions(grown)
    with staged_results(options.out.parent) as stage:
        write_tree(grown, stage / options.out.name)
    old_size, listed = len(tree) if tree else 0, len(changes.added)
    added = f"added {listed:,} listed and {len(grown) - old_size - listed:,} headings"
    print_lines([*report(grown, changes, old_size), *(refiner.report() if refiner else [])])
    print_lines([f"{options.out}: {len(grown):,} tags ({added})"])


def _export(options: argparse.Namespace) -> None:
    _check_out(options.out, [options.tree], is_json=False)
    tree = read_tree(options.tree) if options.tree else default_tree()
    write_result(options.out, skos(tree) if options.format == "skos" else lightroom(tree))
    names = tree.names if options.format == "lightroom" else []
    changed = [f"{name!r} is written {keyword(name)!r}" for name in names if keyword(name) != name]
    print_lines([*changed, f"{options.out}: {len(tree):,} tags"])


def _check_out(out: Path, inputs: list[Path | None], is_json: bool) -> None:
    """Raise InputError if `out` is a folder or would overwrite an input.

    Only a JSON tree may be updated in place, because that loses nothing that the user wrote.
    """
    if out.is_dir():
        raise InputError(f"{out} is a folder: give --out a file path.")
    is_input = any(path and path.resolve() == out.resolve() for path in inputs)
    if is_input and not (is_json and out.suffix.lower() == ".json"):
        raise InputError(f"{out} is also an input: give --out another path.")


def _show(options: argparse.Namespace) -> None:
    tree = read_tree(options.tree) if options.tree else default_tree(options.sensitive)
    if options.search is not None:
        lines = search(tree, options.search, options.levels)
        if not lines:
            raise InputError(f"No name or alias contains {options.search!r}: try a shorter word.")
    else:
        top = None if options.under is None else tree.find(options.under)
        if options.under is not None and top is None:
            raise InputError(f"No tag is named {options.under!r}: look for it with --search.")
        lines = indented(tree, top, options.levels)
    print_lines(lines)


def _default(options: argparse.Namespace) -> None:
    from lightning_app.taxonomy.build.default_rules import build_default_tree

    tree = build_default_tree()
    write_tree(tree, options.out)
    sensitive = sum(tag.sensitive for tag in tree.tags)
    print(f"{options.out}: {len(tree)} tags, {sensitive} of them sensitive")


def _sensitive(options: argparse.Namespace) -> None:
    from lightning_app.taxonomy.build.sensitive_rules import write_sensitive

    write_sensitive(options.out)
    print(options.out)
