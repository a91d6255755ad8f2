"""SigLIP's image tower on the CPU, beside OpenVINO's stock int8 and ONNX Runtime's float32.

python -m benchmarks.speed.runtimes DATA [--photos 256] [--out FOLDER]

It needs `pip install nncf`. The peers' models are converted once, and kept in FOLDER. NNCF's
transformer preset is calibrated on 32 other photos of the same set. The runtimes take turns on each
batch of resized photos, since the machine's speed drifts. Ours also embeds each photo's 49 regions.
"""

import argparse
import os
import time
from itertools import islice, product
from pathlib import Path

import onnxruntime
import torch

from benchmarks.common import add_data
from lightning_app.data.sources import open_source
from lightning_app.embedding.compiled.library import ov
from lightning_app.embedding.defaults import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.regions import RegionCachingEncoder
from lightning_app.embedding.runtime import Runtime

CALIBRATION_PHOTOS = BATCH_SIZE = 32


class Pooled(torch.nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels):
        return self.backbone(pixels).pooled


def convert(encoder, calibration, out):
    """Write float32.onnx and int8.xml."""
    os.environ["NNCF_CI"] = "1"  # which turns its telemetry off
    import nncf

    out.mkdir(parents=True, exist_ok=True)
    model, example = Pooled(encoder.load()).eval(), calibration[:1]
    torch.onnx.export(model, (example,), out / "float32.onnx", verbose=False)
    converted = ov.convert_model(model, example_input=example, input=list(example.shape))
    photos = nncf.Dataset(list(calibration[:, None].numpy()))
    stock = nncf.quantize(converted, photos, model_type=nncf.ModelType.TRANSFORMER)
    ov.save_model(stock, out / "int8.xml")


def onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    return lambda pixels: torch.cat(
        [torch.tensor(session.run(None, {name: one.numpy()})[0]) for one in pixels.split(1)]
    )


def openvino(path):
    queue = ov.AsyncInferQueue(ov.compile_model(path, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))

    def run(pixels):
        outputs = {}
        queue.set_callback(
            lambda it, row: outputs.update({row: torch.tensor(it.get_output_tensor().data)})
        )
        for row, one in enumerate(pixels.split(1)):
            queue.start_async(one.numpy(), row)
        queue.wait_all()
        return torch.cat([outputs[row] for row in range(len(pixels))])

    return run


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_data(parser)
    parser.add_argument("--photos", type=int, default=256)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/runtimes"))
    options = parser.parse_args()
    encoder = RegionCachingEncoder(DEFAULT_VISION_LANGUAGE, Runtime.create(torch.device("cpu")))
    samples = open_source(str(options.data / "coco-train")).read()
    chosen = islice(samples, CALIBRATION_PHOTOS + options.photos)
    photos = torch.stack([encoder.preprocess(sample.decode()) for sample in chosen])
    calibration, pixels = photos.tensor_split([CALIBRATION_PHOTOS])
    if not (options.out / "int8.xml").exists():
        convert(encoder, calibration, options.out)

    _ = encoder.backbone
    runtimes = {
        "ONNX Runtime, float32": onnx_runtime(options.out / "float32.onnx"),
        "OpenVINO, stock int8": openvino(options.out / "int8.xml"),
        "ours": lambda pixels: encoder.runtime.submit(encoder.forward, pixels)()[0].float(),
    }
    seconds, outputs = dict.fromkeys(runtimes, 0.0), {name: [] for name in runtimes}
    for run in runtimes.values():
        run(pixels[:4])
    for batch, (name, run) in product(pixels.split(BATCH_SIZE), runtimes.items()):
        start = time.perf_counter()
        outputs[name].append(run(batch))
        seconds[name] += time.perf_counter() - start
    rates = {name: len(pixels) / it for name, it in seconds.items()}
    outputs = {name: torch.cat(parts) for name, parts in outputs.items()}
    print("| runtime | images/s | ours / this | mean cosine to float32 |\n|---|---|---|---|")
    for name, rate in rates.items():
        cosine = torch.cosine_similarity(outputs[name], outputs["ONNX Runtime, float32"]).mean()
        print(f"| {name} | {rate:.1f} | {rates['ours'] / rate:.2f} | {cosine:.4f} |")


if __name__ == "__main__":
    main()
