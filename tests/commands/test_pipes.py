"""Long listings may be piped into `head`."""

import os
import sys

from lightning_app.commands.xmp import print_outcomes
from lightning_app.outputs.xmp.sidecars import Outcome


def test_a_dry_run_stops_quietly_when_its_reader_does(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as piped:
        piped.setattr(sys, "stdout", pipe)
        print_outcomes([Outcome("a.jpg.xmp", "created", "+dog")] * 1000, dry_run=True)
