"""An isolated cache, and the command line, in this process or on two ranks."""

import os
import socket
import subprocess
import sys

import pytest
import torch

from lightning_app.cli import main
from tests.support import ROOT

pytest_plugins = [
    "tests.support.browsers",
    "tests.support.colour_photos",
    "tests.support.tiny_models",
]

os.environ["IMAGETAXA_SENTENCE_MODEL"] = ""  # No test downloads it.

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["IMAGETAXA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGETAXA_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def imagetaxa(tmp_path, monkeypatch):
    """Runs the command in a temporary folder."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: main([str(arg) for arg in args])


@pytest.fixture(params=["one node", "two nodes"])
def on_two_ranks(request):
    """Runs the command on two CPU ranks, started by Lightning or by two torchrun processes."""

    def run(*args):
        command = [ROOT / "cli.py", *args, "--trainer.accelerator=cpu"]
        commands = [[*command, "--trainer.devices=2"]]
        if request.param == "two nodes":
            with socket.create_server(("127.0.0.1", 0)) as listener:
                rendezvous = [
                    "--master-addr=127.0.0.1",
                    f"--master-port={listener.getsockname()[1]}",
                ]
            torchrun = ["-m", "torch.distributed.run", "--nnodes=2", *rendezvous]
            command += ["--trainer.devices=1", "--trainer.num_nodes=2"]
            commands = [[*torchrun, f"--node-rank={node}", *command] for node in range(2)]
        settings = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        nodes = [
            subprocess.Popen([sys.executable, *c], env=os.environ | settings) for c in commands
        ]
        try:
            assert not any(node.wait(timeout=900) for node in nodes)
        finally:
            for node in nodes:
                node.terminate()

    return run
