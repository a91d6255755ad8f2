"""The Trainer's precision on processors with and without bfloat16."""

import pytest
import torch
from jsonargparse import Namespace

from lightning_app.commands import machine


@pytest.mark.parametrize(
    ("accelerator", "best", "native", "expected"),
    [
        ("cpu", "cuda", torch.float32, "32-true"),
        ("auto", "cpu", torch.float32, "32-true"),
        ("auto", "cpu", torch.bfloat16, None),
        ("auto", "cuda", torch.float32, None),
    ],
)
def test_a_cpu_never_emulates_bfloat16(monkeypatch, accelerator, best, native, expected):
    monkeypatch.setattr(machine, "best_device", lambda: torch.device(best))
    monkeypatch.setattr(machine, "choose_dtype", lambda *_: native)
    settings = Namespace(accelerator=accelerator, strategy="auto", plugins=None)
    settings.precision = "bf16-mixed"
    assert machine.trainer_overrides(settings).get("precision") == expected
