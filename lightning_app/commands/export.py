"""`imagetaxa export`: convert a run's results for other programs."""

import argparse
from pathlib import Path

from lightning_app.commands.arguments import Commands
from lightning_app.errors import InputError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's results for FiftyOne, torchvision or a photo manager",
        description="Write a run's results as a FiftyOne data set, as an ImageFolder of links, or "
        "as XMP sidecars beside the images.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="RUN", help="a folder that `discover` or `tag` wrote"
    )
    parser.add_argument("--format", choices=["fiftyone", "imagefolder", "xmp"], required=True)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder, for fiftyone and imagefolder"
    )
    parser.add_argument(
        "--images",
        action="append",
        metavar="IMAGES",
        help="where the run's images are now (default: as in its config.yaml)",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="for xmp, list the changes without making them"
    )
    parser.set_defaults(run=_export)


def _export(options: argparse.Namespace) -> None:
    if options.format == "xmp" and options.out:
        raise InputError("Sidecars are written next to the images: leave out --out.")
    if options.format != "xmp" and (options.dry_run or not options.out):
        raise InputError(f"--format {options.format} needs --out DIR, and has no --dry-run.")

    from lightning_app.data.sources import open_source
    from lightning_app.outputs.exports import datasets
    from lightning_app.outputs.exports.originals import originals_of, require_files
    from lightning_app.outputs.runs import read_run
    from lightning_app.outputs.xmp import sidecars

    run, images = read_run(options.folder)
    try:
        source = open_source(options.images or images)
    except InputError as error:
        advice = "" if options.images else " Say where the run's images are now with --images."
        raise InputError(f"{error}{advice}") from None
    if options.format == "xmp":
        files = require_files(source)
        sidecars.warn_of_first_write(files.values())
        outcomes = sidecars.write_sidecars(run, files, options.dry_run)
        sidecars.print_outcomes(outcomes, options.dry_run)
    else:
        write = {"fiftyone": datasets.write_fiftyone, "imagefolder": datasets.write_image_folder}
        skipped = write[options.format](run, originals_of(source), options.out)
        exported = len(run.labels) - len(skipped)
        print(f"Exported {exported:,} images ({len(skipped):,} skipped): {options.out}")
