"""How full one GPU is kept: embedding against the bare forward passes, and hitag_paper.yaml.

python -m benchmarks.speed.gpu [embedding] [training] [--images 60000] [--batch-size 52]

The models have the real architectures and random weights, and the images are the demo's, as JPEGs
of 256 pixels. Neither changes any cost. Rates leave out the first third of the batches.
"""

import argparse
import io
import os
import random
import string
import tempfile
from itertools import cycle, islice
from pathlib import Path

import timm
import torch
import transformers as hf
from lightning import Callback
from timm.models._hub import save_for_hf
from tokenizers import Tokenizer, models

from lightning_app.cli import main as cli
from lightning_app.data.batches import RankShare
from lightning_app.data.images import Sample
from lightning_app.data.shards import write_shards
from lightning_app.data.sources import open_source
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import embed
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.tree_files import write_tree

TAGS = 3334
MARKS = []  # the time at the end of each batch


class Clock(Callback):
    """Events, since waiting for the GPU after each batch would itself leave it idle."""

    def on_train_batch_end(self, *_):
        MARKS.append(torch.cuda.Event(enable_timing=True))
        MARKS[-1].record()


def rate(images_per_batch):
    marks = MARKS[len(MARKS) // 3 :]
    MARKS.clear()
    torch.cuda.synchronize()
    return 1000 * images_per_batch * (len(marks) - 1) / marks[0].elapsed_time(marks[-1])


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def make_shards(folder, count):
    """Bytes after a JPEG's end make each one new to the cache. Every caption is new too."""
    photos, draw = [], random.Random(0)
    for sample in open_source(None).read():
        sample.decode().resize((256, 256)).save(buffer := io.BytesIO(), "JPEG", quality=85)
        photos.append(buffer.getvalue())
    samples = (
        Sample(
            f"{number}.jpg",
            photo + str(number).encode(),
            tags=tuple(f"tag {draw.randrange(TAGS)}" for _ in range(5)),
            caption=f"photo number {number}",
        )
        for number, photo in enumerate(islice(cycle(photos), count))
    )
    folder.mkdir()
    write_shards(samples, folder, 1000)


def embedding(folder):
    text = {"hidden_size": 48, "num_hidden_layers": 1, "vocab_size": 8}  # It is not run.
    siglip = hf.SiglipModel(hf.SiglipConfig(text_config=text))
    dino = hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518))
    settings = DiscoverySettings(
        vision_language=save(folder / "siglip", siglip, hf.SiglipImageProcessor()),
        self_supervised=save(
            folder / "dino", dino, hf.BitImageProcessor(size={"shortest_edge": 256})
        ),
    )
    source, runtime = open_source(str(folder / "shards")), Runtime.create()
    share = RankShare(source, runtime.batch_size, workers=min(max(os.cpu_count() - 2, 1), 16))
    for _ in embed(share, DiscoveryJob(settings, runtime).encoders()):
        Clock().on_train_batch_end()
    ours = rate(len(source) / len(share))

    towers = [tower.to("cuda", torch.bfloat16).eval() for tower in (siglip.vision_model, dino)]
    pixels = torch.randn(runtime.batch_size, 3, 224, 224).to("cuda", torch.bfloat16)
    with torch.inference_mode():
        for _ in range(45):
            for tower in towers:
                tower(pixel_values=pixels)
            Clock().on_train_batch_end()
    bare = rate(len(pixels))
    print(f"Embedding: {ours:,.0f} images/s, {ours / bare:.0%} of the bare {bare:,.0f}", flush=True)


def training(folder, batch_size):
    letters = {letter: n for n, letter in enumerate(f"?{string.ascii_lowercase}{string.digits} ")}
    tokenizer = Tokenizer(models.BPE(letters, [], unk_token="?"))
    clip = hf.CLIPModel(hf.CLIPConfig(vision_config={"num_hidden_layers": 1}))
    save(folder / "clip", clip, hf.CLIPImageProcessor())
    save(folder / "clip", hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="?"))
    swin = timm.create_model("swin_large_patch4_window7_224")
    save_for_hf(swin, folder / "swin", safe_serialization=True)
    write_tree(
        Tree(
            Tag(f"tag {n}", n // 3 - 1, descriptions=tuple(f"{n} {h}" for h in "abcd"))
            for n in range(TAGS)
        ),
        folder / "tree.json",
    )
    settings = {
        "model.vision_language": folder / "clip",
        "model.backbone": folder / "swin",
        "model.tree": folder / "tree.json",
        "data.images": folder / "shards",
        "data.batch_size": batch_size,
        "trainer.devices": 1,
        "trainer.max_steps": 60,
        "trainer.callbacks": "__main__.Clock",
        "trainer.enable_checkpointing": False,
        "trainer.enable_progress_bar": False,
        "out": folder / "run",
    }
    cli(["fit", "--config=hitag_paper.yaml", *(f"--{k}={v}" for k, v in settings.items())])
    peak = torch.cuda.max_memory_allocated() / 1e9
    print(f"hitag_paper.yaml: {rate(batch_size):,.0f} images/s, in {peak:.0f} GB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["embedding", "training"])
    parser.add_argument("--images", type=int, default=60_000)
    parser.add_argument("--batch-size", type=int, default=52, help="for training")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as os.environ["IMAGETAXA_CACHE"]:
        folder = Path(os.environ["IMAGETAXA_CACHE"])
        make_shards(folder / "shards", options.images)
        if "embedding" in options.parts:
            embedding(folder)
        if "training" in options.parts:
            training(folder, options.batch_size)


if __name__ == "__main__":
    main()
