"""A folder of 12-megapixel JPEGs on the CPU: against a plain loop and the bare models.

python -m benchmarks.speed.embedding DATA [rates] [tagging] [--out FOLDER]

The photos are DATA's imagenette and part of its coco-val, enlarged and given a sensor's grain, so
that they take a camera's bytes and decoding time. Every run starts from an empty cache. Rates leave
out the loading of models.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel

from benchmarks.common import add_data
from lightning_app.data.embedding_rows import EmbeddingRows
from lightning_app.data.sources import open_source
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.embedding.backbones import TransformersBackbone
from lightning_app.embedding.regions import Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.jobs.discover import DiscoveryJob
from lightning_app.jobs.job import run_job
from lightning_app.jobs.settings import DiscoverySettings
from lightning_app.metrics.average_precision import average_precision
from lightning_app.metrics.discovery import score_discovery
from lightning_app.tagging.checkpoint import Architecture
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.pipeline import ImageTagger
from lightning_app.taxonomy.tree_files import read_tree

PIXELS = 12_000_000


def enlarge(source, folder):
    """The samples, whose photos are then in `folder` in the same order."""
    samples = list(open_source(str(source)).read())
    grain = np.random.default_rng(0).normal(0, 3, 4 * PIXELS).astype(np.int16)
    folder.mkdir(parents=True, exist_ok=True)

    def save(number):
        if not (path := folder / f"{number:04d}.jpg").exists():
            image = samples[number].decode()
            scale = (PIXELS / image.width / image.height) ** 0.5
            large = np.asarray(image.resize([round(side * scale) for side in image.size]))
            grainy = (large + grain[: large.size].reshape(large.shape)).clip(0, 255)
            Image.fromarray(grainy.astype(np.uint8)).save(path, quality=92)

    list(ThreadPoolExecutor(os.cpu_count()).map(save, range(len(samples))))
    return samples


@torch.inference_mode()
def plain_loop(folder, names, forward, dtype="float32"):
    """As transformers' manual has it. Each model's outputs, and the images a second."""
    models = [AutoModel.from_pretrained(name, dtype=dtype) for name in names]
    processors = [AutoImageProcessor.from_pretrained(name) for name in names]
    paths, outputs, start = sorted(folder.iterdir()), [], time.perf_counter()
    for first in range(0, len(paths), 16):
        images = [Image.open(path).convert("RGB") for path in paths[first : first + 16]]
        inputs = (processor(images, return_tensors="pt").pixel_values for processor in processors)
        outputs.append([forward(m, x.to(m.dtype)) for m, x in zip(models, inputs, strict=True)])
    rate = len(paths) / (time.perf_counter() - start)
    return [torch.cat(parts).half() for parts in zip(*outputs, strict=True)], rate


def rates(data, out):
    truth = [sample.label for sample in enlarge(data / "imagenette", out / "imagenette")]
    source, runtime = open_source(str(out / "imagenette")), Runtime.create(precision="bfloat16")
    settings = DiscoverySettings(k=len(set(truth)))
    discoverer = DiscoveryJob(settings, runtime)
    encoders = discoverer.encoders()
    for encoder in encoders.values():
        _ = encoder.backbone, encoder.preprocess
    start = time.perf_counter()
    parts = list(map(EmbeddedImages.from_batch, embed(source, encoders)))
    ours, embedded = len(source) / (time.perf_counter() - start), EmbeddedImages.concatenate(parts)

    def row(title, rate, images=None):
        accuracy = "–"
        if images:
            arrays = images.embeddings.numpy(), images.features.numpy()
            run_job(discoverer, EmbeddingRows(*arrays, images.keys))
            names = discoverer.found.names()
            accuracy = "{sACC:.1%} / {ACC:.1%}".format(**score_discovery(names, truth, ()))
        print(f"| {title} | {rate:.2f} | {ours / rate:.2f} | {accuracy} |", flush=True)

    print("| | images/s | ours / this | sACC / ACC |\n|---|---|---|---|")
    row("ours", ours, embedded)
    for encoder in encoders.values():
        _ = encoder.backbone  # The job has unloaded it.
    pixels, start = torch.randn(128, 3, 224, 224).to(runtime.dtype), time.perf_counter()
    for encoder in encoders.values():
        encoder.runtime.submit(encoder.forward, pixels)()
    row("our forward passes, bare", len(pixels) / (time.perf_counter() - start))

    def pooled(model, pixels):
        return getattr(model, "vision_model", model)(pixel_values=pixels).pooler_output

    for dtype in ("float32", "bfloat16"):
        names = settings.vision_language, settings.self_supervised
        (embeddings, features), rate = plain_loop(out / "imagenette", names, pooled, dtype)
        row(
            f"plain loop, {dtype}",
            rate,
            embedded._replace(embeddings=embeddings, features=features),
        )


def tagging(data, out):
    samples = enlarge(data / "coco-val" / "000.tar", out / "coco")
    encoders = TaggerEncoders(Architecture(), [], Runtime.create(precision="bfloat16"))
    tagger = ImageTagger(encoders, None, read_tree(data / "coco-tags.txt"))
    true = torch.tensor([[tag in s.tags for tag in tagger.tree.names] for s in samples])

    def views(model, pixels):
        return Regions(TransformersBackbone(model))(pixels)

    (plain,), _ = plain_loop(out / "coco", [encoders.architecture.vision_language], views)
    for title, batches in [
        ("ours", embed(open_source(str(out / "coco")), {"views": encoders.image})),
        ("a plain loop's views", [Batch(samples, {"views": plain}, [])]),
    ]:
        scores = torch.cat(list(map(tagger.score, batches)))
        print(f"mAP from {title}: {average_precision(scores, true).nanmean():.2%}", flush=True)


def main():
    parts = {part.__name__: part for part in (rates, tagging)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/embedding"))
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    for name in options.parts:
        with tempfile.TemporaryDirectory() as os.environ["IMAGETAXA_CACHE"]:
            parts[name](options.data, options.out)


if __name__ == "__main__":
    main()
