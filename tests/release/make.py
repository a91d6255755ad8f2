"""Makes a release's archive: a user's folder, with everything that the release wrote in it.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/release/make.py tests/release/VERSION.tar.xz

0.1.0.tar.xz is of commit 2d6ab23. An archive is made once: when a test fails on it, mend the code.
The models are random and the pictures synthetic. `tar -xf` shows what is inside.
"""

import argparse
import hashlib
import io
import json
import os
import shlex
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import chdir, closing, redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

import lightning_app
from lightning_app.cli import main
from lightning_app.modules.gcd import GCDModule

sys.path.append(str(Path(__file__).resolve().parents[2]))
from tests.support import language_tools, tiny_models

CPU = "--trainer.accelerator=cpu --data.num_workers=0"
SIGLIP = f"{CPU} --model.precision=float32 --model.vision_language=models/siglip"
CLIP = f"{CPU} --model.precision=float32 --model.vision_language=models/clip"
BOTH = f"{SIGLIP} --model.self_supervised=models/dino"
NAMES = f"--vocabulary names.txt {BOTH}"
FIT = "fit --config hitag.yaml --data.images shards --model.tree tree.json --data.batch_size 6"
FIT += " --model.warmup_steps 1 --model.learning_rate 0.003 --trainer.logger false"
HITAG = f"--checkpoint runs/hitag/last.ckpt {SIGLIP}"
SCRIPT = f"""
taxonomy build tags.json --out tree.json
taxonomy export tree.json --format skos --out tree.ttl
taxonomy export tree.json --format lightroom --out keywords.txt
vocabulary build --vocabulary names.txt --vision-language models/siglip --out index.npz
pack photos --out shards --shard-size 10
discover photos --k 3 {NAMES} --out runs/discover
discover photos new --into runs/discover {BOTH} --out runs/into
discover photos --k 3 --method paper {NAMES} --out runs/paper
discover photos --method zero-shot {NAMES} --out runs/zero-shot
test --config scd_partial.yaml --data.images shards --model.k 3 --model.vocabulary names.txt \
    {BOTH} --out runs/partial
fit --config gcd.yaml --data.images photos --model.self_supervised models/dino {CPU} \
    --trainer.max_epochs 2
discover photos --k 3 --method paper --checkpoint runs/gcd/gcd.ckpt {NAMES} --out runs/tuned
{FIT} {SIGLIP}
{FIT} {CLIP} --model.geometry euclidean --out runs/euclidean
{FIT} {CLIP} --model.backbone models/timm --model.train_backbone true --model.head attention \
    --out runs/attention
tag shards --threshold 0 {HITAG} --out runs/tag-hitag
tag shards --threshold 0 --checkpoint runs/euclidean/last.ckpt {CLIP} --out runs/tag-euclidean
tag shards --threshold 0 --checkpoint runs/attention/last.ckpt {CLIP} --out runs/tag-attention
annotate photos --verifier models/smolvlm --shard-size 10 {HITAG}
test --ckpt_path runs/hitag/last.ckpt --data.images runs/annotate --out runs/test
export runs/tag-hitag --format fiftyone --out exports/fiftyone
export runs/partial --format imagefolder --out exports/imagefolder
tag album --threshold 0 --xmp {HITAG} --out runs/album-tag
discover album --method zero-shot --vocabulary pet.txt --xmp {SIGLIP} --out runs/album-discover
"""
TAGS = [
    {"name": "animal"},
    {"name": "dog", "parent": "animal", "aliases": ["pooch"], "synset": "n02084071"},
    {"name": "beagle", "parent": "dog", "descriptions": ["A beagle follows a scent."]},
    {"name": "tabby", "parent": "animal", "definition": "a striped cat"},
    {"name": "Crème brûlée", "aliases": ["pudding"], "sensitive": True},
]
USERS_SIDECAR = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:subject><rdf:Bag><rdf:li>Holiday</rdf:li></rdf:Bag></dc:subject>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


class Models:
    """Stands in for pytest's tmp_path_factory."""

    def mktemp(self, name):
        Path("models", name).mkdir(parents=True)
        return Path("models", name)


def write_inputs():
    for name in ("siglip", "clip", "dino", "timm"):
        getattr(tiny_models, f"tiny_{name}").__wrapped__(Models())
    language_tools.save_tiny_smolvlm("models/smolvlm")
    colours = {"beagle": "red", "tabby": "blue", "pudding": "lime"}
    pictures = {f"photos/{name}/{n}.png": colours[name] for name in colours for n in range(6)}
    pictures |= {f"new/{c}.png": c for c in ("crimson", "navy", "green", "purple", "teal", "grey")}
    pictures["album/rex.png"] = "red"
    for seed, (path, colour) in enumerate(pictures.items()):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(tiny_models.picture.__wrapped__()(colour, seed))
    Image.open("new/teal.png").save("new/teal.jpg")
    names = "beagle tabby pudding oak violin kayak tulip anvil zebra quilt igloo fjord".split()  # noqa: SIM905
    texts = {
        "photos/empty.png": "",
        "album/rex.png.xmp": USERS_SIDECAR,
        "names.txt": "\n".join(names),
        "pet.txt": "Zorblat",
        "tags.json": json.dumps({"format": "imagetaxa-tree", "version": 1, "tags": TAGS}),
    }
    for path, text in texts.items():
        Path(path).write_text(text, encoding="utf-8")


def keep_small_and_portable(module):
    """GCD's head has 38 MB with its momentum. Units that start at 0 stay there, and compress."""
    with torch.no_grad():
        for layer in module.head[::2]:
            layer.weight[32:] = layer.weight[:, 32:] = layer.bias[32:] = 0
    module.trainer.checkpoint_callback.dirpath = "runs/gcd"  # Lightning stores it, made absolute.


def command_lines(parser, words=()):
    """A line for each command, and for each of its flags with each of its choices."""

    def uses(action):
        values = [[]] if action.nargs == 0 else [[value] for value in action.choices or ["1"]]
        if action.nargs in ("*", "+"):
            values.append(["1", "2"])
        flags = [[flag] for flag in action.option_strings] or [[]]
        return [flag + value for flag in flags for value in values]

    actions = [action for action in parser._actions if action.dest != "help"]
    if isinstance(actions[0], argparse._SubParsersAction):
        for name, command in actions[0].choices.items():
            yield from command_lines(command, (*words, name))
        return
    needed = {a: uses(a)[0] for a in actions if a.required and a.nargs != "*"}
    for given in [needed, *(needed | {a: use} for a in actions for use in uses(a))]:
        yield " ".join([*words, *(word for use in given.values() for word in use)])


def write_interface():
    with (
        patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse,
        suppress(SystemExit),
    ):
        parse.side_effect = SystemExit
        main([])
    lines = dict.fromkeys(command_lines(parse.call_args.args[0]))
    Path("commands.txt").write_text("\n".join(lines))
    Path("settings").mkdir()
    for config in Path(lightning_app.__file__).with_name("configs").glob("*.yaml"):
        with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
            main(["predict", "--config", config.name, "--print_config"])
        Path("settings", config.name).write_text(printed.getvalue())


def decode_index():
    from lightning_app.encoders.index import Index

    index = Index(Path("index.npz"))
    vectors = index.vectors(range(len(index.texts())))
    np.savez("index-decoded.npz", texts=index.texts(), vectors=vectors)


def drop_what_is_tied_to_this_folder():
    """These are found by absolute paths and file times, or unpacked from the package."""
    for name in ("digests", "fits", "wordnet-3.0", "demo-v1"):
        shutil.rmtree(Path("cache", name), ignore_errors=True)
    with closing(sqlite3.connect("cache/thumbnails-v1.sqlite")) as db:
        db.executescript("DELETE FROM files; VACUUM")
    shard = os.fsencode(Path("shards/000000.tar").resolve())
    index = f"cache/shards-v1/{hashlib.sha256(shard).hexdigest()[:32]}.txt"
    Path(index).rename("shard-index.txt")
    shutil.rmtree("cache/shards-v1")


def write_archive(path):
    places = Path.cwd(), Path(lightning_app.__file__).parent, Path(__file__).parent, sys.prefix
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(filter(Path.is_file, Path().rglob("*"))):
            data = file.read_bytes()
            assert not any(os.fsencode(place) in data for place in places), f"a path is in {file}"
            member = tarfile.TarInfo(file.as_posix())
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    print(f"Running {Path(lightning_app.__file__).parent}")
    os.environ["IMAGETAXA_CACHE"] = "cache"
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch("torch.cpu.get_capabilities", dict),  # `auto` is then float32.
        patch("torch.accelerator.current_accelerator", return_value=None),
        patch.object(GCDModule, "on_fit_start", keep_small_and_portable),
    ):
        write_inputs()
        for line in SCRIPT.strip().splitlines():
            main(shlex.split(line))
        write_interface()
        decode_index()
        drop_what_is_tied_to_this_folder()
        write_archive(out)
