"""Tiny random models of the real architectures, and pictures for them."""

import io
import string

import numpy as np
import pytest
import torch
from PIL import Image

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
TOWER |= {"num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


@pytest.fixture(scope="session")
def picture():
    """Makes an image file's bytes: a flat colour with a little seeded noise."""

    def make(colour, seed=0, format="PNG"):
        noise = np.random.default_rng(seed).integers(-12, 12, (40, 48, 3))
        pixels = (np.asarray(Image.new("RGB", (48, 40), colour)) + noise).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), format)
        return buffer.getvalue()

    return make


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def letter_tokenizer():
    """Return a tokenizer with one token for each letter and digit."""
    from tokenizers import Tokenizer, models, processors
    from transformers import PreTrainedTokenizerFast

    tokens = ["<pad>", "<eos>", "<unk>", *string.ascii_lowercase, *string.digits, " "]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <eos>", special_tokens=[("<eos>", 1)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    )


def text_config():
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    return TOWER | ids | {"vocab_size": 40, "max_position_embeddings": 64}


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(text_config=text_config(), vision_config=VISION))
    processor = SiglipImageProcessor(size=SQUARE)
    return save(tmp_path_factory.mktemp("siglip"), model, processor, letter_tokenizer())


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel

    torch.manual_seed(0)
    config = CLIPConfig(text_config=text_config(), vision_config=VISION, projection_dim=24)
    processor = CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    return save(tmp_path_factory.mktemp("clip"), CLIPModel(config), processor, letter_tokenizer())


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    """A ViT without a pooler, like the published DINO models."""
    from transformers import ViTConfig, ViTImageProcessor, ViTModel

    torch.manual_seed(0)
    model = ViTModel(ViTConfig(**VISION), add_pooling_layer=False)
    return save(tmp_path_factory.mktemp("dino"), model, ViTImageProcessor(size=SQUARE))


@pytest.fixture(scope="session")
def tiny_timm(tmp_path_factory):
    """A Swin in the layout of timm's models on the hub."""
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    shape = {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": (1, 1)}
    shape |= {"num_heads": (1, 2)}
    model = timm.create_model(
        "swin_tiny_patch4_window7_224", pretrained_cfg_overlay={"input_size": (3, 32, 32)}, **shape
    )
    folder = tmp_path_factory.mktemp("timm")
    save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return str(folder)
