"""`imagetaxa xmp undo`, and the summary of every command that changes sidecars."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.commands.arguments import Commands
from lightning_app.commands.output import print_lines
from lightning_app.errors import InputError
from lightning_app.files import user_path

if TYPE_CHECKING:
    from lightning_app.outputs.xmp.sidecars import Outcome


def register(commands: Commands) -> None:
    parser = commands.add_parser("xmp", help="take back the keywords written for photo managers")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    undo = actions.add_parser(
        "undo",
        help="restore the sidecars to what they were",
        description="Take back what `discover`, `tag` and `export` wrote in XMP sidecars, and "
        "delete the sidecars that they created. Your own edits since then are kept.",
    )
    undo.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="images: their folders, their names, or a glob or brace pattern",
    )
    undo.add_argument("--dry-run", action="store_true", help="list the changes without making them")
    undo.set_defaults(run=_undo)


def print_outcomes(outcomes: Sequence["Outcome"], dry_run: bool) -> None:
    """Print the failures, a dry run's planned changes, and a summary.

    Raises:
        InputError: If every sidecar failed.
    """
    failures = Counter(outcome for outcome in outcomes if outcome.action == "failed")
    for (path, _, cause), count in failures.items():
        times = f" ({count:,} sidecars)" if count > 1 else ""
        print(f"Left alone: {path}: {cause}{times}", file=sys.stderr)
    if failures and failures.total() == len(outcomes):
        raise InputError("No sidecar can be written: fix the problems listed above, and try again.")
    if dry_run:
        print_lines(
            f"Would {action.removesuffix('d')} {path}  {detail}".rstrip()
            for path, action, detail in outcomes
            if action in ("created", "updated", "removed")
        )
    counts = Counter(outcome.action for outcome in outcomes)
    removed = f"{counts['removed']:,} removed, " if counts["removed"] else ""
    print(
        f"Sidecars{', in a dry run' if dry_run else ''}: {counts['created']:,} created, "
        f"{counts['updated']:,} updated, {removed}{counts['unchanged']:,} unchanged, "
        f"{counts['failed']:,} left alone."
    )


def _undo(options: argparse.Namespace) -> None:
    from lightning_app.outputs.xmp.sidecars import undo_sidecars

    outcomes, verdicts = undo_sidecars(_find_sidecars(options.images), options.dry_run)
    if outcomes:
        print_outcomes(outcomes, options.dry_run)
    else:
        print("Nothing to undo: no sidecar there has keywords from imagetaxa.")
    if verdicts["added"] or verdicts["rejected"]:
        print(
            f"Your own keywords {'that would be ' if options.dry_run else ''}taken back: "
            f"{verdicts['added']:,} that you added, {verdicts['rejected']:,} that you rejected."
        )


def _find_sidecars(images: list[str]) -> list[Path]:
    """Return every sidecar in the named folders, and the sidecars of the other named images."""
    from lightning_app.data.sources import open_source
    from lightning_app.outputs.keywords import require_files
    from lightning_app.outputs.xmp import places

    folders = {name: path for name in images if (path := user_path(name)).is_dir()}
    found = [sidecar for folder in folders.values() for sidecar in places.find_sidecars(folder)]
    if others := [name for name in images if name not in folders]:
        files = require_files(open_source(others)).values()
        names = {folder: places.names_by_stem(folder) for folder in {path.parent for path in files}}
        found += [
            path for image in files for path in places.sidecars_of(image, names[image.parent])
        ]
    return list(dict.fromkeys(found))
