"""`imagetaxa review`: serve a run's report, which then saves each decision at once."""

import argparse
import os
import socket
import sys
import webbrowser
from contextlib import suppress
from threading import Thread

from lightning_app.commands.arguments import Commands, add_moved_images, add_run
from lightning_app.errors import InputError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="open a run's report, and save each correction as you make it",
        description="Serve a run's report on 127.0.0.1 until Ctrl+C, and open it in the browser. "
        "For a discovery, it also asks about the most useful images, and estimates the accuracy.",
    )
    add_run(parser)
    parser.add_argument(
        "--port", type=int, default=0, metavar="N", help="the port (default: any free one)"
    )
    add_moved_images(parser)
    parser.set_defaults(run=_review)


def _review(options: argparse.Namespace) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", options.port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot use port {options.port} ({error}): give another.") from None

    from lightning_app.hardware import limit_threads
    from lightning_app.review.served_run import ServedRun
    from lightning_app.review.server import serve

    limit_threads()
    with listener:
        run = ServedRun(options.folder, options.images)
        with suppress(KeyboardInterrupt):
            serve(run, listener, _show)


def _show(address: str, single_use_address: str) -> None:
    """Print the report's address, and open it if there is a display."""
    print(address, flush=True)
    print("Each decision is saved as you make it. Press Ctrl+C to stop.", file=sys.stderr)
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if (has_display or sys.platform in ("darwin", "win32")) and os.environ.get("BROWSER") != "":
        Thread(target=webbrowser.open, args=[single_use_address], daemon=True).start()
