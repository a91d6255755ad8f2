"""`imagetaxa export`: convert a run's results for other programs."""

import argparse
from collections import Counter
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_app.commands.arguments import Commands, add_keep_metadata
from lightning_app.errors import InputError

if TYPE_CHECKING:
    from lightning_app.data.sources import Source
    from lightning_app.outputs.exports.embeddings import Embedded
    from lightning_app.outputs.exports.selection import Selection
    from lightning_app.outputs.runs import Run

_FORMATS = ["imagefolder", "parquet", "fiftyone", "embeddings", "xmp"]


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's results as a data set, or for a photo manager",
        description="Write a run's results as a data set for torchvision, Hugging Face's datasets "
        "or FiftyOne, as a file of embeddings, or as XMP sidecars beside the images.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="RUN", help="a folder that `discover`, `tag` or `audit` wrote"
    )
    parser.add_argument("--format", choices=_FORMATS, required=True)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder, for all formats but xmp"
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
    add_keep_metadata(parser)
    group = parser.add_argument_group("choosing the images, for all formats but xmp")
    group.add_argument(
        "--min-score", type=float, default=0, metavar="S", help="leave out labels that score less"
    )
    group.add_argument(
        "--drop-outliers", action="store_true", help="leave out images that are unlike the others"
    )
    group.add_argument(
        "--drop-duplicates", action="store_true", help="keep one of each group of duplicates"
    )
    group.add_argument(
        "--validation",
        type=float,
        default=0,
        metavar="FRACTION",
        help="put this share of each class in a validation split, with duplicates on one side",
    )
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="the seed for the split (default: 0)"
    )
    parser.set_defaults(run=_export)


def _export(options: argparse.Namespace) -> None:
    if options.format == "xmp" and options.out:
        raise InputError("Sidecars are written next to the images: leave out --out.")
    if options.format != "xmp" and (options.dry_run or not options.out):
        raise InputError(f"--format {options.format} needs --out DIR, and has no --dry-run.")

    from lightning_app.data.sources import open_source
    from lightning_app.outputs.exports.selection import Selection
    from lightning_app.outputs.runs import read_run

    selection = Selection(**{it.name: getattr(options, it.name) for it in fields(Selection)})
    if options.format == "xmp" and selection != Selection():
        raise InputError("Filters and splits are for data sets: leave them out for --format xmp.")
    run, images, config = read_run(options.folder)
    if options.format == "xmp" and run.command == "audit":
        raise InputError("An audit has no keywords to write: export it as a data set.")
    try:
        source = open_source(options.images or images)
    except InputError as error:
        advice = "" if options.images else " Say where the run's images are now with --images."
        raise InputError(f"{error}{advice}") from None
    if options.format == "xmp":
        write_sidecars(run, source, options.dry_run)
    else:
        _write_data_set(run, config, source, selection, options.format, options.out)


def write_sidecars(run: "Run", source: "Source", dry_run: bool) -> None:
    """Write a run's keywords beside its images, and print what changed."""
    from lightning_app.commands.xmp import print_outcomes
    from lightning_app.outputs.exports.originals import require_files
    from lightning_app.outputs.run_sidecars import write_run
    from lightning_app.outputs.xmp import sidecars

    files = require_files(source)
    sidecars.warn_of_first_write(files.values())
    print_outcomes(write_run(run, files, dry_run), dry_run)


def _write_data_set(
    run: "Run",
    config: dict[str, Any],
    source: "Source",
    selection: "Selection",
    format: str,
    out: Path,
) -> None:
    from lightning_app.outputs.exports import datasets, parquet
    from lightning_app.outputs.exports.originals import originals_of
    from lightning_app.outputs.exports.selection import select
    from lightning_app.outputs.exports.staging import check_new_folder
    from lightning_app.outputs.tables import format_counts

    @cache
    def embedded() -> "Embedded":  # This imports torch, which a plain export does not need.
        from lightning_app.commands.export_inputs import embed_run

        return embed_run(config, source, run.labels)

    check_new_folder(out)
    if run.command == "audit":
        from lightning_app.commands.export_inputs import with_audited_labels

        run = with_audited_labels(run, config, source)
    originals = originals_of(source)
    data = select(run, selection, embedded)
    if format == "embeddings":
        from lightning_app.outputs.exports.embeddings import write_embeddings

        skipped = write_embeddings(data, embedded(), out)
    else:
        write = {
            "imagefolder": datasets.write_image_folder,
            "parquet": parquet.write_parquet,
            "fiftyone": datasets.write_fiftyone,
        }
        skipped = write[format](data, originals, out)
    exported = data.labels.keys() - dict(skipped).keys()
    if data.splits:
        print(format_counts(sorted(Counter(data.splits[key] for key in exported).items())))
    print(f"Exported {len(exported):,} images ({len(skipped):,} skipped): {out}")
