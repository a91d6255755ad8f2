"""open_clip, NaFlex and SigLIP 1 models against their own libraries, with tiny random weights."""

import csv
import io
import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from lightning_app.data.images import Sample
from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.features import pool_cells
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.preprocess import Preprocess
from lightning_app.embedding.regions import RegionEncoder, Regions
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from tests.support.encoding import CPU, FLOAT32, embed
from tests.support.tiny_models import TOWER, VISION, letter_tokenizer, save, text_config

TEXTS = ["A Cat", "the long name"]
TEXT = {"context_length": 16, "width": 16, "heads": 2, "layers": 1}
VIT = {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 16, "layers": 2}
# The architectures, each with its number of regions.
OPEN_CLIP = {
    "vit": (VIT, 16),  # as BioCLIP
    "convolutional": ({"timm_model_name": "test_convnext", "image_size": 64}, 4),  # as MobileCLIP
    "attention pool": ({"timm_model_name": "test_vit3", "timm_pool": "map", "image_size": 160}, 49),
    "class token": ({"timm_model_name": "test_vit", "timm_pool": "token", "image_size": 160}, 1),
    "resnet": ({"image_size": 32, "layers": [1, 1, 1, 1], "width": 4}, 1),
}


def save_open_clip(folder, architecture):
    import open_clip

    model = {"embed_dim": 24, "vision_cfg": OPEN_CLIP[architecture][0], "text_cfg": TEXT}
    config = {"model_cfg": model}
    if architecture != "vit":
        model["custom_text"] = True
        config["preprocess_cfg"] = {"mean": [0, 0, 0], "std": [1, 1, 1]}
        config["preprocess_cfg"] |= {"interpolation": "bilinear", "resize_mode": "squash"}
    if architecture == "attention pool":
        model["text_cfg"] = TEXT | {"hf_tokenizer_name": "in/the-folder", "vocab_size": 40}
        model["text_cfg"] |= {"pool_type": "last", "tokenizer_kwargs": {"clean": "canonicalize"}}
        letter_tokenizer().save_pretrained(folder)
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weights = open_clip.create_model(f"local-dir:{folder}").state_dict()
    if architecture == "vit":
        torch.save(weights, folder / "open_clip_pytorch_model.bin")
    else:
        save_file(weights, folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.fixture(scope="module")
def tiny_open_clip(tmp_path_factory):
    return save_open_clip(tmp_path_factory.mktemp("open_clip"), "vit")


@pytest.fixture(scope="module")
def tiny_naflex(tmp_path_factory):
    from transformers import Siglip2Config, Siglip2ImageProcessor, Siglip2Model

    torch.manual_seed(0)
    vision = TOWER | {"patch_size": 8, "num_patches": 16}
    model = Siglip2Model(Siglip2Config(text_config=text_config(), vision_config=vision))
    processor = Siglip2ImageProcessor(patch_size=8, max_num_patches=64)
    return save(tmp_path_factory.mktemp("naflex"), model, processor, letter_tokenizer())


@pytest.fixture
def samples(picture):
    return [Sample(colour, picture(colour)) for colour in ("teal", "red")]


def assert_same_direction(found, expected, atol=1e-3):
    found, expected = (F.normalize(vectors.float(), dim=-1) for vectors in (found, expected))
    torch.testing.assert_close(found, expected, atol=atol, rtol=0)


@pytest.mark.parametrize("architecture", OPEN_CLIP)
def test_embeddings_equal_those_of_open_clip(architecture, samples, tmp_path):
    import open_clip

    folder = save_open_clip(tmp_path, architecture)
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    pixels = torch.stack([transform(sample.decode()) for sample in samples])
    images = model.eval().encode_image(pixels)
    texts = model.encode_text(open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS))

    encoder = pickle.loads(pickle.dumps(ImageEncoder(folder, FLOAT32)))
    preprocess = pickle.loads(pickle.dumps(encoder.preprocess))
    torch.testing.assert_close(preprocess(samples[0].decode()), pixels[0])
    assert_same_direction(embed(encoder, samples), images)
    for precision, atol in [("float32", 1e-3), ("bfloat16", 0.05)]:
        runtime = Runtime.create(CPU, precision)
        views = embed(RegionEncoder(folder, runtime), samples)
        assert views.shape == (2, 1 + OPEN_CLIP[architecture][1], 24)
        assert_same_direction(views[:, 0], images, atol)
        assert_same_direction(TextEncoder(folder, runtime)(TEXTS), texts, atol)


def test_an_open_clip_region_is_a_patch_that_attends_only_to_itself(tiny_open_clip):
    regions, inputs = Regions(load_backbone(find_model(tiny_open_clip))).eval(), []
    tower = regions.backbone.tower
    last = tower.transformer.resblocks[-1]
    last.ln_1.register_forward_hook(lambda *hook: inputs.append(hook[2]))
    views = regions(torch.randn(1, 3, 32, 32))
    alone = last.attention(inputs[0][0, 1:, None])[:, 0]
    assert_same_direction(views[0, 1:], tower.ln_post(alone) @ tower.proj, 1e-5)


def test_a_special_token_does_not_cut_a_name_short(tiny_open_clip):
    cat, dog = TextEncoder(tiny_open_clip, FLOAT32)(["<end_of_text> cat", "<end_of_text> dog"])
    assert not cat.allclose(dog)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("open_clip_pytorch_model.bin", "cut short", "Cannot load"),
        ("open_clip_config.json", "{", "Cannot load"),
        ("open_clip_config.json", '{"model_cfg": {"trust_remote_code": true}}', "its own code"),
    ],
)
def test_an_unusable_open_clip_model_is_explained(tiny_open_clip, tmp_path, file, content, message):
    folder = shutil.copytree(tiny_open_clip, tmp_path / "model")
    (folder / file).write_text(content)
    with pytest.raises(InputError, match=message):
        load_backbone(find_model(str(folder)))


def test_naflex_equals_transformers_on_a_square_image(tiny_naflex, samples):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    image = samples[0].decode().crop((0, 0, 40, 40))
    image.save(file := io.BytesIO(), "PNG")
    inputs = AutoImageProcessor.from_pretrained(tiny_naflex)(image, return_tensors="pt")
    tokenizer = AutoTokenizer.from_pretrained(tiny_naflex)
    tokens = tokenizer(["a cat"], padding="max_length", max_length=64, return_tensors="pt")
    expected = AutoModel.from_pretrained(tiny_naflex)(tokens.input_ids, **inputs)
    views = embed(RegionEncoder(tiny_naflex, FLOAT32), [Sample("", file.getvalue()), *samples])
    assert views.shape == (3, 50, 32)
    assert_same_direction(views[:1, 0], expected.image_embeds)
    assert_same_direction(TextEncoder(tiny_naflex, FLOAT32)(["A Cat"]), expected.text_embeds)


def test_siglip_1_reads_its_sentencepiece_model(tiny_siglip, tmp_path):
    import sentencepiece
    from transformers import AutoModel, SiglipTokenizer

    folder = shutil.copytree(tiny_siglip, tmp_path / "m", ignore=shutil.ignore_patterns("token*"))
    with (tmp_path / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=map(str.lower, TEXTS), model_writer=file, model_type="char"
        )
    tokenizer = SiglipTokenizer(str(tmp_path / "spiece.model"))
    tokenizer.save_pretrained(folder)
    tokens = tokenizer(TEXTS, padding="max_length", max_length=64, return_tensors="pt").input_ids
    expected = AutoModel.from_pretrained(folder).text_model(tokens).pooler_output
    assert_same_direction(TextEncoder(str(folder), FLOAT32)(TEXTS), expected)


def test_a_text_tower_without_a_pooler_equals_transformers(tmp_path):
    from transformers import ChineseCLIPConfig, ChineseCLIPModel

    torch.manual_seed(0)
    config = ChineseCLIPConfig(text_config=text_config(), vision_config=VISION, projection_dim=24)
    model, tokenizer = ChineseCLIPModel(config).eval(), letter_tokenizer()
    tokens = tokenizer(["a cat"], return_tensors="pt").input_ids
    expected = model(tokens, torch.zeros(1, 3, 32, 32)).text_embeds
    encoder = TextEncoder(save(tmp_path, model, tokenizer), FLOAT32)
    assert_same_direction(encoder(TEXTS)[:1], expected)


def test_a_chat_model_is_refused_as_a_text_encoder(tmp_path):
    from transformers import LlavaConfig, LlavaForConditionalGeneration

    text, vision = {"model_type": "llama"} | text_config(), {"model_type": "clip_vision_model"}
    config = LlavaConfig(text_config=text, vision_config=vision | VISION)
    folder = save(tmp_path, LlavaForConditionalGeneration(config), letter_tokenizer())
    with pytest.raises(InputError, match="no text encoder"):
        TextEncoder(folder, FLOAT32)(TEXTS)


def test_a_model_that_takes_tiles_is_refused(tiny_dino, tmp_path):
    from transformers import Idefics3ImageProcessor

    processor = Idefics3ImageProcessor(do_image_splitting=False)
    folder = save(shutil.copytree(tiny_dino, tmp_path / "m"), processor)
    with pytest.raises(InputError, match="tiles or patches"):
        Preprocess(find_model(folder))


@pytest.mark.parametrize("model", ["tiny_open_clip", "tiny_naflex"])
def test_discover_and_tag_run(model, request, imagetaxa, picture):
    folder = request.getfixturevalue(model)
    Path("photos").mkdir()
    for number, colour in enumerate(["red", "blue"] * 3):
        Path(f"photos/{number}.png").write_bytes(picture(colour, number))
    Path("names.txt").write_text("cat\ndog\nfish\n")
    options = ["photos", f"--model.vision_language={folder}", "--trainer.accelerator=cpu"]
    imagetaxa(
        *("discover", *options, f"--model.self_supervised={folder}"),
        *("--k=2", "--vocabulary=names.txt", "--out=found"),
    )
    names = [
        row["name"] for row in csv.DictReader(io.StringIO(Path("found/images.csv").read_text()))
    ]
    assert names == names[:2] * 3 and len(set(names)) == 2
    imagetaxa("tag", *options, "--tree=names.txt", "--threshold=0", "--out=tagged")
    rows = map(json.loads, Path("tagged/tags.jsonl").read_text().splitlines())
    assert [len(row["tags"]) for row in rows] == [3] * 6


@pytest.mark.parametrize("side", [4, 7, 8, 14, 16, 24, 27])
def test_cells_equal_adaptive_pooling_and_need_it_only_where_it_divides(side, monkeypatch):
    tokens = torch.randn(2, 1 + side**2, 5, generator=torch.Generator().manual_seed(side))
    grid = tokens[:, 1:].mT.unflatten(2, (side, side))
    expected = F.adaptive_avg_pool2d(grid, min(side, 7)).flatten(2).mT
    divides = side % min(side, 7) == 0
    if not divides:
        monkeypatch.delattr(F, "adaptive_avg_pool2d")
    torch.testing.assert_close(pool_cells(tokens), expected, atol=0 if divides else 1e-6, rtol=0)


def test_preprocessing_is_pickled_without_a_devices_tensors(tiny_dino):
    preprocess = Preprocess(find_model(tiny_dino))
    pixels = torch.ones(3, 32, 32, dtype=torch.uint8)
    assert preprocess.normalise(pixels.to("meta")).is_meta
    pickled = pickle.dumps(preprocess)
    assert b"meta" not in pickled
    assert pickle.loads(pickled).normalise(pixels).equal(preprocess.normalise(pixels))
