"""The `--xmp` of `discover` and `tag`."""

import argparse
import json

from lightning_app.errors import InputError


def add_xmp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--xmp",
        action="store_true",
        help="also write keywords for photo managers, in an .xmp file beside each image",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="with --xmp, list those changes and make none"
    )


def with_xmp(options: argparse.Namespace) -> list[str]:
    """The command's settings, and after them the callback, which joins any that they name."""
    if not options.xmp:
        if options.dry_run:
            raise InputError("--dry-run is for sidecars: add --xmp, or leave it out.")
        return options.settings
    callback = {
        "class_path": "lightning_app.modules.sidecars.WriteSidecars",
        "init_args": {"dry_run": options.dry_run},
    }
    return [*options.settings, f"--trainer.callbacks+={json.dumps(callback)}"]
