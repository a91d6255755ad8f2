"""The written-out image towers, their int8 approximation and its cache, with tiny random models."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lightning_app.data.images import Sample
from lightning_app.embedding import int8, quantised
from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.fused import pack
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.processor import read_plain_processor
from lightning_app.embedding.regions import RegionCachingEncoder, RegionEncoder, Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.transformer import Linear
from lightning_app.embedding.vit import load_image_tower
from tests.support.encoding import embed
from tests.support.tiny_models import SQUARE, VISION, save

CPU = torch.device("cpu")
AUTO = Runtime.create(CPU)
EXACT = Runtime(CPU, AUTO.dtype)
needs_int8 = pytest.mark.skipif(not AUTO.int8, reason="int8 needs an x86 processor with AVX2.")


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
    monkeypatch.setattr(quantised, "CALIBRATIONS", tmp_path / "calibrations")
    encoder = ImageEncoder(model, EXACT)
    pixels = torch.stack([encoder.preprocess(sample.decode()) for sample in samples])
    quantised.write_calibration(encoder.pretrained, pixels)
    return model


@torch.no_grad()
def test_a_written_out_tower_equals_that_of_transformers(model):
    pixels, pretrained = random(3, 3, 32, 32), find_model(model)
    expected = Regions(load_backbone(pretrained)).pooled_and_views(pixels)
    tower = load_image_tower(pretrained)
    torch.testing.assert_close(Regions(tower).pooled_and_views(pixels), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(tower(pixels).pooled, expected[0], atol=1e-4, rtol=0)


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


@needs_int8
def test_int8_is_close_to_the_exact_model_and_is_never_stored_as_exact(calibrated, samples):
    found = embed(RegionEncoder(calibrated, AUTO), samples).float()
    pooled = embed(ImageEncoder(calibrated, AUTO), samples).float()
    for encoder in (RegionEncoder(calibrated, EXACT), ImageEncoder(calibrated, EXACT)):
        assert encoder.cache.get([sample.digest() for sample in samples]) == [None] * 6
    expected = embed(RegionEncoder(calibrated, EXACT), samples).float()
    assert not found.equal(expected)
    assert (found * expected).sum(2).mean() > 0.98
    assert F.cosine_similarity(pooled, expected[:, 0]).min() > 0.98


@needs_int8
def test_int8_does_not_depend_on_the_batch_or_the_command(calibrated, samples, empty_cache):
    together = embed(RegionCachingEncoder(calibrated, AUTO), samples)
    shutil.rmtree(empty_cache)
    encoder = ImageEncoder(calibrated, AUTO)
    with torch.autocast("cpu"), torch.inference_mode():
        assert encoder.backbone  # It may be loaded within a training step.
    assert torch.cat([embed(encoder, [sample]) for sample in samples]).equal(together)


@needs_int8
def test_exact_embeddings_in_the_cache_are_preferred(calibrated, samples, monkeypatch):
    approximate = embed(ImageEncoder(calibrated, AUTO), samples[:4])
    exact = embed(ImageEncoder(calibrated, EXACT), samples[2:])
    monkeypatch.delattr(Runtime, "submit")
    encoder = ImageEncoder(calibrated, AUTO)
    assert embed(encoder, samples).equal(torch.cat([approximate[:2], exact]))
    assert encoder.space == ImageEncoder(calibrated, EXACT).space


@needs_int8
def test_only_a_calibrated_model_with_automatic_precision_is_approximated(calibrated, tiny_clip):
    assert ImageEncoder(calibrated, AUTO).runtime.int8
    assert not ImageEncoder(calibrated, AUTO, variant="fine-tuned").runtime.int8
    assert not ImageEncoder(tiny_clip, AUTO).runtime.int8
    assert not any(Runtime.create(CPU, name).int8 for name in ("float32", "bfloat16"))
    assert not Runtime.create(torch.device("mps")).int8


@needs_int8
def test_a_huge_token_does_not_spoil_the_others():
    linear, x = Linear(random(16, 64), random(16)), random(5, 64).flip(0)
    x[0] *= 1000
    quantised_linear = int8._Int8Weight(linear, torch.zeros(64), random(64).div(5).exp())
    errors = quantised_linear.in_token_ranges(128)(x.clone()) - linear(x)
    assert (errors.norm(dim=1) < 0.03 * linear(x).norm(dim=1)).all()


@needs_int8
def test_adjacent_products_fit_in_16_bits(monkeypatch):
    monkeypatch.setattr(torch.ops.onednn, "qlinear_prepack", prepack := Mock())
    int8._Int8Weight(Linear(random(500, 8), random(500)), torch.zeros(8), torch.ones(8))
    codes = prepack.call_args.args[0].int().unflatten(1, (-1, 2))
    for extreme in (codes.clamp(min=0), codes.clamp(max=0)):
        assert 30_000 < 255 * extreme.sum(2).abs().max() < 2**15


@needs_int8
@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
@pytest.mark.parametrize("gelu", ["", "none", "tanh"])
@pytest.mark.parametrize("shape", [(7, 8), (3, 7, 8)])
def test_a_packed_layer_has_torchs_gelu(capability, gelu, shape, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    linear, x = Linear(random(40, 8), random(40), gelu), random(*shape) * 3
    torch.testing.assert_close(pack(linear, torch.float32)(x), linear(x), atol=2e-5, rtol=1e-5)
