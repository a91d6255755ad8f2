"""`imagetaxa correct`: apply a file of decisions to a run."""

import argparse

from lightning_app.commands.arguments import Commands, add_moved_images, add_run
from lightning_app.commands.export import write_sidecars
from lightning_app.files import user_path


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "correct",
        help="apply the corrections that you saved from a report",
        description="Add a file's corrections to a run's decisions, and rewrite its tables and "
        "report. Exports and later runs keep them. It loads no model.",
    )
    add_run(parser)
    parser.add_argument(
        "file",
        type=user_path,
        metavar="FILE",
        help="the file that its report saved, or a CSV of key,name",
    )
    parser.add_argument(
        "--xmp", action="store_true", help="also write the keywords in the images' .xmp files"
    )
    add_moved_images(parser)
    parser.set_defaults(run=_correct)


def _correct(options: argparse.Namespace) -> None:
    from lightning_app.outputs.correcting import correct_run
    from lightning_app.outputs.run_folder import RunFolder
    from lightning_app.outputs.summaries import format_labels

    results, new = correct_run(RunFolder(options.folder, options.images), options.file)
    if results.command == "discover":
        print(format_labels(results))
    changed = len({decision.picture for decision in new})
    print(f"New decisions on {changed:,} of {len(results.keys):,} images: {options.folder}")
    if options.xmp:
        write_sidecars(RunFolder(options.folder, options.images), dry_run=False)
