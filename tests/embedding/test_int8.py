"""The compiled image towers, their int8 approximation and its cache, with tiny random models."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file

from lightning_app.data.images import Sample
from lightning_app.embedding import weights
from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.compiled import graphs, layers
from lightning_app.embedding.compiled.layers import GraphBuilder, quantise_weight
from lightning_app.embedding.compiled.tower import CompiledBackbone, CompiledGraph
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.processor import read_plain_processor
from lightning_app.embedding.regions import RegionCachingEncoder, RegionEncoder, Regions
from lightning_app.embedding.runtime import Runtime
from tests.support import ROOT
from tests.support.encoding import embed
from tests.support.tiny_models import SQUARE, VISION, save
from tools.calibrate_int8 import write_image_calibration

CPU = torch.device("cpu")
AUTO = Runtime.create(CPU)
EXACT = Runtime(CPU, AUTO.dtype)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def models(tiny_siglip, tmp_path_factory):
    """With random biases and norms, which start as constants."""
    import transformers as t

    torch.manual_seed(0)
    dino = t.Dinov2Model(t.Dinov2Config(**VISION | {"image_size": 56}))
    parts = {
        "siglip": (t.AutoModel.from_pretrained(tiny_siglip), t.SiglipImageProcessor(size=SQUARE)),
        "dinov2": (dino, t.BitImageProcessor(size={"shortest_edge": 37}, crop_size=SQUARE)),
    }
    for model, _ in parts.values():
        for weight in model.parameters():
            weight.data += torch.randn_like(weight) / 10
    return {name: save(tmp_path_factory.mktemp(name), *own) for name, own in parts.items()}


@pytest.fixture(params=["siglip", "dinov2"])
def model(models, request):
    return models[request.param]


@pytest.fixture
def samples(picture):
    return [Sample(name, picture(name)) for name in ("red", "teal", "gold", "navy", "tan", "gray")]


@pytest.fixture
def calibrated(model, samples, empty_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "CALIBRATIONS", tmp_path / "calibrations")
    encoder = ImageEncoder(model, EXACT)
    pixels = torch.stack([encoder.preprocess(sample.decode()) for sample in samples])
    write_image_calibration(encoder.pretrained, pixels)
    return model


@torch.no_grad()
def test_an_exact_graph_equals_the_tower_of_transformers(model):
    pixels, pretrained = random(graphs.IMAGES_PER_PASS, 3, 32, 32), find_model(model)
    pooled, views = Regions(load_backbone(pretrained)).pooled_and_views(pixels)
    graph = graphs.image_tower(GraphBuilder(pretrained, "image", is_exact=True))
    whole, cells = CompiledGraph(graph, torch.float32)(pixels)
    torch.testing.assert_close(whole, pooled, atol=1e-4, rtol=0)
    torch.testing.assert_close(F.normalize(cells, dim=2), views[:, 1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize("size", [(32, 32), (101, 40), (45, 200), (3, 2), (37, 38)])
def test_a_plain_processor_gives_the_pixels_of_transformers(model, size):
    from transformers import AutoImageProcessor

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    expected = AutoImageProcessor.from_pretrained(model)(image, return_tensors="pt").pixel_values[0]
    found = read_plain_processor(find_model(model))(image, normalise=True)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "change",
    [{"resample": 1}, {"do_pad": True}, {"do_normalize": False}, {"image_mean": 0.5}, {"size": 32}],
)
def test_other_settings_are_left_to_transformers(model, tmp_path, change):
    path = Path(shutil.copytree(model, tmp_path / "changed"), "preprocessor_config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert read_plain_processor(find_model(str(path.parent))) is None


def test_int8_is_close_to_the_exact_model_and_is_never_stored_as_exact(calibrated, samples):
    found = embed(RegionEncoder(calibrated, AUTO), samples).float()
    pooled = embed(ImageEncoder(calibrated, AUTO), samples).float()
    for encoder in (RegionEncoder(calibrated, EXACT), ImageEncoder(calibrated, EXACT)):
        assert encoder.cache.get([sample.digest() for sample in samples]) == [None] * 6
    expected = embed(RegionEncoder(calibrated, EXACT), samples).float()
    assert not found.equal(expected)
    assert (found * expected).sum(2).mean() > 0.98
    assert F.cosine_similarity(pooled, expected[:, 0]).min() > 0.98


def test_int8_does_not_depend_on_the_batch_or_the_command(calibrated, samples, empty_cache):
    together = embed(RegionCachingEncoder(calibrated, AUTO), samples)
    shutil.rmtree(empty_cache)
    encoder = ImageEncoder(calibrated, AUTO)
    with torch.autocast("cpu"), torch.inference_mode():
        assert encoder.backbone  # It may be loaded within a training step.
    assert torch.cat([embed(encoder, [sample]) for sample in samples]).equal(together)


def test_exact_embeddings_in_the_cache_are_preferred(calibrated, samples, monkeypatch):
    approximate = embed(ImageEncoder(calibrated, AUTO), samples[:4])
    exact = embed(ImageEncoder(calibrated, EXACT), samples[2:])
    monkeypatch.delattr(Runtime, "submit")
    encoder = ImageEncoder(calibrated, AUTO)
    assert embed(encoder, samples).equal(torch.cat([approximate[:2], exact]))
    assert encoder.space == ImageEncoder(calibrated, EXACT).space


def test_only_a_calibrated_model_with_automatic_precision_is_approximated(calibrated, tiny_clip):
    assert ImageEncoder(calibrated, AUTO).runtime.int8
    assert not ImageEncoder(calibrated, AUTO, variant="fine-tuned").runtime.int8
    assert not ImageEncoder(tiny_clip, AUTO).runtime.int8
    assert not any(Runtime.create(CPU, name).int8 for name in ("float32", "bfloat16"))
    assert not Runtime.create(torch.device("mps")).int8


def test_adjacent_products_fit_in_16_bits():
    codes = quantise_weight(random(500, 8))[0].unflatten(1, (-1, 2))
    for extreme in (codes.clamp(min=0), codes.clamp(max=0)):
        assert 30_000 < 255 * extreme.sum(2).abs().max() < 2**15


def test_a_huge_neuron_stays_in_floating_point(models, samples, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "CALIBRATIONS", tmp_path / "calibrations")
    folder = shutil.copytree(models["dinov2"], tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["encoder.layer.0.mlp.fc1.weight"][5] *= 100
    save_file(tensors, folder / "model.safetensors")
    pretrained, pixels = find_model(str(folder)), random(8, 3, 32, 32)
    write_image_calibration(pretrained, pixels)
    assert 5 in GraphBuilder(pretrained, "image").calibration["0.outliers"]
    found = CompiledBackbone(pretrained, torch.float32)(pixels).pooled
    assert F.cosine_similarity(found, load_backbone(pretrained)(pixels).pooled).min() > 0.995


def test_the_graph_for_arm_computes_the_same(calibrated, samples, monkeypatch):
    encoder, outputs = ImageEncoder(calibrated, EXACT), []
    pixels = torch.stack([encoder.preprocess(sample.decode()) for sample in samples[:2]])
    for convolves in (True, False):
        monkeypatch.setattr(layers, "CONVOLVES", convolves)
        graph = graphs.image_tower(GraphBuilder(encoder.pretrained, "image"))
        outputs.append(CompiledGraph(graph, torch.float32)(pixels)[0])
    assert F.cosine_similarity(*outputs).min() > 0.999


def test_a_tower_is_compiled_once(calibrated, monkeypatch):
    pretrained, pixels = find_model(calibrated), random(2, 3, 32, 32)
    first = CompiledBackbone(pretrained, AUTO.dtype)(pixels).pooled
    monkeypatch.delattr(graphs, "image_tower")
    assert CompiledBackbone(pretrained, AUTO.dtype)(pixels).pooled.equal(first)


def test_a_damaged_tower_is_compiled_again(calibrated, empty_cache):
    pretrained, pixels = find_model(calibrated), random(2, 3, 32, 32)
    first = CompiledBackbone(pretrained, AUTO.dtype)(pixels).pooled
    [entry] = empty_cache.glob("prepared-v1/tower-*")
    data = bytearray(entry.read_bytes())
    data[len(data) // 10 : len(data) // 5] = bytes(len(data) // 5 - len(data) // 10)
    entry.write_bytes(data)
    assert CompiledBackbone(pretrained, AUTO.dtype)(pixels).pooled.equal(first)


def test_each_instruction_set_has_its_own_tower(calibrated, empty_cache, monkeypatch):
    CompiledBackbone(find_model(calibrated), AUTO.dtype)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"another": True})
    CompiledBackbone(find_model(calibrated), AUTO.dtype)
    assert len(list(empty_cache.glob("prepared-v1/tower-*"))) == 2


def test_a_gpu_does_not_pad_one_photo_to_a_full_pass():
    gpu = Runtime(torch.device("mps"), torch.float32)
    assert [replace(gpu, collection_size=it).chunk_size for it in (1, 20, 5000)] == [1, 20, 64]


def test_openvino_does_not_load_its_telemetry(tmp_path):
    """A stand-in takes the package's place, so that a failure sends nothing either."""
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry')")

    def run(code):
        paths = os.pathsep.join(map(str, [tmp_path, ROOT]))
        environment = os.environ | {"PYTHONPATH": paths}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)

    assert run("import openvino").stderr.strip() == b"telemetry"
    assert run("import lightning_app.embedding.compiled.library").returncode == 0


def test_ctrl_c_is_an_exception_after_graphs_are_freed():
    code = """
import signal, torch
from lightning_app.embedding.compiled.library import ops, ov
from lightning_app.embedding.compiled.tower import CompiledGraph

x = ops.parameter([1], ov.Type.f32)
first, second = (CompiledGraph(ov.Model([ops.relu(x)], [x]), torch.float32) for _ in range(2))
del first, second
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
signal.raise_signal(signal.SIGINT)
"""
    process = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True)
    assert process.stderr.endswith(b"KeyboardInterrupt\n")
