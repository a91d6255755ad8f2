"""A killed run damages nothing, and the next run gives the same result as an uninterrupted one."""

import gc
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from importlib import import_module

import pytest
import torch

from lightning_app.cli import main
from lightning_app.files import staged, write_atomic
from lightning_app.outputs.results_folder import MANIFEST
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree

KILLS = 20
SIDECAR = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/>
</rdf:RDF></x:xmpmeta>"""


class KillTrigger:
    """Kills this process `calls` function calls and returns after its `writes`-th disk write.

    A timer would depend on the machine's speed, and would rarely fire during a write.
    """

    def __init__(self, writes, calls):
        self.writes, self.calls = writes, calls
        sys.addaudithook(self.on_event)

    def on_event(self, event, args):
        opens_to_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if opens_to_write or event in {"os.rename", "sqlite3.connect"}:
            self.writes -= 1
            if self.writes == 0:
                sys.setprofile(self.on_call)

    def on_call(self, *_):
        self.calls -= 1
        if self.calls == 0:
            os.kill(os.getpid(), signal.SIGKILL)


def discover(workdir, args, kill_point):
    """Run the command until `kill_point`. Save its number of writes in a file beside `workdir`."""
    os.chdir(workdir)
    os.environ["IMAGETAXA_CACHE"] = str(workdir / "cache")
    torch.set_num_threads(1)
    trigger = KillTrigger(*kill_point)
    main(args)
    workdir.with_name("writes").write_text(str(-trigger.writes))


def warm_up():
    """Preload the imports, WordNet and the default tree, which would dominate each run's time."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # A forked process cannot use CUDA.
    for name in ("siglip", "vit"):
        import_module(f"transformers.models.{name}.modeling_{name}")
        import_module(f"transformers.models.{name}.image_processing_{name}")
    for name in ("modeling", "image_processing", "tokenization"):
        import_module(f"transformers.models.auto.{name}_auto")
    import_module("lightning_app.jobs.discover")
    wordnet.senses("dog")
    default_tree()
    gc.freeze()


def forked(function, *args):
    process = multiprocessing.get_context("fork").Process(target=function, args=args)
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture(scope="module")
def run():
    """Runs a function in a child process, and returns its exit code.

    It forks from a helper process, because pytest's own has threads and is unsafe to fork.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), warm_up) as pool:
        yield lambda *call: pool.submit(forked, *call).result()


def contents(workdir):
    """Return each file's bytes and each cache row, except for staged files."""
    found = {}
    for path in workdir.rglob("*"):
        name = path.relative_to(workdir).as_posix()
        if path.suffix == ".sqlite":
            # Open a copy, so that the next run still has to roll back any open transaction.
            (copy := workdir.with_name("copy")).mkdir()
            for part in path.parent.glob(f"{path.name}*"):
                shutil.copy(part, copy)
            with closing(sqlite3.connect(copy / path.name)) as db:
                assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                    found |= {(name, row[0]): row for row in db.execute(f"SELECT * FROM {table}")}
            shutil.rmtree(copy)
        elif path.is_file() and ".partial-" not in name and ".sqlite-" not in name:
            found[name] = path.read_bytes()
    return found


def final_name(name):
    return name.replace(".imagetaxa-commit/", "") if isinstance(name, str) else name


def reset(workdir):
    """Undo all runs. The images are kept, since their timestamps are part of some cache keys."""
    for folder in [
        *workdir.glob("cache"),
        *workdir.glob("photos/run"),
        *workdir.glob("photos/*/.*"),
    ]:
        shutil.rmtree(folder, ignore_errors=True)
    for sidecar in workdir.glob("photos/*/*.xmp"):
        sidecar.unlink()
    for image in workdir.glob("photos/*/0.png"):
        image.with_suffix(".png.xmp").write_bytes(SIDECAR)
    return workdir


def test_a_run_killed_at_any_moment_resumes(run, tmp_path, picture, tiny_siglip, tiny_dino):
    workdir = tmp_path / "home"
    for colour in ("red", "green", "blue"):
        for number in range(3):
            write_atomic(workdir / "photos" / colour / f"{number}.png", picture(colour, number))
    write_atomic(workdir / "photos" / "bad.jpg", "no image")
    write_atomic(workdir / "names.txt", "cherry\nlawn\nsky\nquilt\n")
    args = ["discover", "photos", "--k=3", "--vocabulary=names.txt", "--xmp", "--out=photos/run"]
    args += [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    args += ["--data.batch_size=4"]
    never = 0, 0

    assert run(discover, workdir, args, never) == 0  # Only this run also writes Python's bytecode.
    before = contents(reset(workdir))
    assert run(discover, workdir, args, never) == 0
    after, writes = contents(workdir), int((tmp_path / "writes").read_text())
    assert sum(str(name).endswith(".xmp") for name, _ in after.items() - before.items()) == 9

    rng, states = random.Random(0), set()
    for kill in range(KILLS):  # one in each twentieth of the run
        kill_point = (
            1 + int((kill + rng.random()) * (writes - 1) / KILLS),
            int(40 ** rng.random()) + 1,
        )
        assert run(discover, reset(workdir), args, kill_point) == -signal.SIGKILL, kill_point
        killed = contents(workdir)
        assert killed.keys() >= before.keys(), kill_point
        # A committed file that has not yet moved into place must already be whole.
        placed = {(final_name(name), content) for name, content in killed.items()}
        partial = dict(placed - before.items() - after.items())
        assert partial.keys() <= {f"photos/run/{MANIFEST}"}, kill_point
        assert run(discover, workdir, args, never) == 0, kill_point
        assert not dict(contents(workdir).items() ^ after.items()).keys(), kill_point
        assert not list(workdir.glob("**/.partial-*/*")), kill_point
        states.add(frozenset(killed.items()))
    assert len(states) >= KILLS // 2


def die_while_staging(folder):
    with staged(folder) as stage:
        (stage / "half").write_text("half")
        os.kill(os.getpid(), signal.SIGKILL)


def test_only_the_staging_folders_of_killed_runs_are_removed(run, tmp_path):
    with staged(tmp_path) as stage:
        (stage / "slow").write_text("slow")
        assert run(die_while_staging, tmp_path) == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) == 2
        assert run(write_atomic, tmp_path / "quick", "quick") == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["quick", "slow"]
