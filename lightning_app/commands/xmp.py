"""`imagetaxa xmp undo`: take back the keywords that were written in sidecars."""

import argparse
from pathlib import Path

from lightning_app.commands.arguments import Commands


def register(commands: Commands) -> None:
    """Add the `xmp` command to the parser."""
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


def _undo(options: argparse.Namespace) -> None:
    from lightning_app.outputs.xmp.sidecars import print_outcomes, undo_sidecars

    outcomes = undo_sidecars(_find_sidecars(options.images), options.dry_run)
    if outcomes:
        print_outcomes(outcomes, options.dry_run)
    else:
        print("Nothing to undo: no sidecar there has keywords from imagetaxa.")


def _find_sidecars(images: list[str]) -> list[Path]:
    """Return every sidecar in the named folders, and the sidecars of the other named images."""
    from lightning_app.data.sources import open_source
    from lightning_app.outputs.exports.originals import require_files
    from lightning_app.outputs.xmp import places

    folders = {name: path for name in images if (path := Path(name).expanduser()).is_dir()}
    found = [sidecar for folder in folders.values() for sidecar in places.find_sidecars(folder)]
    if others := [name for name in images if name not in folders]:
        files = require_files(open_source(others)).values()
        names = {folder: places.names_by_stem(folder) for folder in {path.parent for path in files}}
        found += [
            path for image in files for path in places.sidecars_of(image, names[image.parent])
        ]
    return list(dict.fromkeys(found))
