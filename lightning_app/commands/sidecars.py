"""The `--xmp` option of `discover` and `tag`."""

import argparse
import json

from lightning_app.errors import InputError


def add_xmp(parser: argparse.ArgumentParser) -> None:
    """Add the `--xmp` and `--dry-run` options."""
    parser.add_argument(
        "--xmp",
        action="store_true",
        help="also write keywords for photo managers, in an .xmp file beside each image",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="with --xmp, list the changes without making them"
    )


def with_xmp(options: argparse.Namespace) -> list[str]:
    """Return the command's settings, plus the callback that writes sidecars if `--xmp` is given.

    The callback comes last, so that it is added to any callbacks in the user's settings.
    """
    if not options.xmp:
        if options.dry_run:
            raise InputError("--dry-run applies only to sidecars: add --xmp, or leave it out.")
        return options.settings
    callback = {
        "class_path": "lightning_app.modules.sidecars.WriteSidecars",
        "init_args": {"dry_run": options.dry_run},
    }
    return [*options.settings, f"--trainer.callbacks+={json.dumps(callback)}"]
