"""`imagetaxa export`: convert a run's results for other programs."""

import argparse
import json
from collections import Counter
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_app.commands.arguments import Commands, add_keep_metadata, add_moved_images, add_run
from lightning_app.commands.xmp import print_outcomes
from lightning_app.errors import InputError
from lightning_app.files import user_path, write_atomic

if TYPE_CHECKING:
    from lightning_app.outputs.exports.embeddings import RunVectors
    from lightning_app.outputs.exports.selection import Selection
    from lightning_app.outputs.run_folder import RunFolder

_FORMATS = ["imagefolder", "parquet", "fiftyone", "embeddings", "onnx", "xmp"]


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export",
        help="write a run's results as a data set or a model, or for a photo manager",
        description="Write a run's results as a data set for torchvision, Hugging Face's datasets "
        "or FiftyOne, as a file of embeddings, as an ONNX model, or as XMP sidecars.",
    )
    add_run(parser, ", or for onnx a checkpoint")
    parser.add_argument("--format", choices=_FORMATS, required=True)
    parser.add_argument(
        "--out", type=user_path, metavar="DIR", help="a new folder, for all formats but xmp"
    )
    add_moved_images(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="for xmp, list the changes without making them"
    )
    add_keep_metadata(parser)
    group = parser.add_argument_group("choosing the images of a data set")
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

    from lightning_app.outputs.exports.selection import Selection
    from lightning_app.outputs.exports.staging import check_new_folder
    from lightning_app.outputs.run_folder import RunFolder
    from lightning_app.review.spot_check import accuracy_of

    selection = Selection(**{it.name: getattr(options, it.name) for it in fields(Selection)})
    if options.format in ("onnx", "xmp") and selection != Selection():
        raise InputError(
            f"Filters and splits are for data sets: leave them out for --format {options.format}."
        )
    folder = RunFolder(options.folder, options.images)
    if options.format == "xmp":
        write_sidecars(folder, options.dry_run)
        return
    check_new_folder(options.out)
    if options.format == "onnx":
        _write_model(folder, options.out)
    else:
        _write_data_set(folder, selection, options.format, options.out)
    if folder.path.is_dir() and (accuracy := accuracy_of(folder)):
        document = {"version": 1, **accuracy._asdict()}
        write_atomic(options.out / "accuracy.json", json.dumps(document))
        print(f"By a spot check of {accuracy.answers:,} images, the labels are {accuracy}.")


def write_sidecars(folder: "RunFolder", dry_run: bool) -> None:
    """Write a run's keywords beside its images, and print what changed."""
    from lightning_app.outputs.keywords import write_saved_keywords

    if folder.state.command == "audit":
        raise InputError("An audit has no keywords to write: export it as a data set.")
    print_outcomes(write_saved_keywords(folder.results(), folder.source, dry_run), dry_run)


def _write_data_set(folder: "RunFolder", selection: "Selection", format: str, out: Path) -> None:
    from lightning_app.outputs.exports import datasets, parquet
    from lightning_app.outputs.exports.selection import select
    from lightning_app.outputs.tables import format_counts

    @cache
    def embedded() -> "RunVectors":  # This imports torch, which a plain export does not need.
        from lightning_app.jobs.stored_runs import embed_run

        return embed_run(folder, set(run.keys))

    if folder.state.command == "audit":
        from lightning_app.jobs.stored_runs import audited_run

        run = audited_run(folder)
    else:
        run = folder.results()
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
        skipped = write[format](data, folder.source, out)
    exported = data.labels.keys() - dict(skipped).keys()
    if data.splits:
        print(format_counts(sorted(Counter(data.splits[key] for key in exported).items())))
    print(f"Exported {len(exported):,} images ({len(skipped):,} skipped): {out}")


def _write_model(folder: "RunFolder", out: Path) -> None:
    """Export the model of a run, or of the checkpoint that is in place of its folder."""
    from lightning_app.jobs.deploying import scorer_of_run, tag_scorer
    from lightning_app.jobs.settings import TagSettings
    from lightning_app.outputs.exports.onnx_model import require_onnx, write_onnx

    require_onnx()
    if folder.path.is_dir():
        scorer = scorer_of_run(folder)
    else:
        scorer = tag_scorer(TagSettings(checkpoint=str(folder.path)))
    write_onnx(scorer, out)
    print(f"Exported a model of {len(scorer.names):,} labels: {out / 'model.onnx'}")
