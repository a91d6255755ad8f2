"""`imagetaxa correct`: apply the corrections that a report saved to its run."""

import argparse
from pathlib import Path

from lightning_app.commands.arguments import Commands
from lightning_app.commands.export import write_sidecars


def register(commands: Commands) -> None:
    """Add the `correct` command to the parser."""
    parser = commands.add_parser(
        "correct",
        help="apply the corrections that you saved from a report",
        description="Rewrite a run's tables and report as you corrected them, so that exports "
        "have the corrections too. It loads no model.",
    )
    parser.add_argument(
        "folder", type=Path, metavar="RUN", help="a folder that `discover` or `tag` wrote"
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="the file that its report saved")
    parser.add_argument(
        "--xmp", action="store_true", help="also write the keywords in the images' .xmp files"
    )
    parser.set_defaults(run=_correct)


def _correct(options: argparse.Namespace) -> None:
    from lightning_app.data.sources import open_source
    from lightning_app.outputs.corrected_run import correct_run
    from lightning_app.outputs.runs import read_run

    correct_run(options.folder, options.file)
    if options.xmp:
        run, images, _ = read_run(options.folder)
        write_sidecars(run, open_source(images), dry_run=False)
