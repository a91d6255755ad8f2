"""The encoders, the embedding cache and the name indexes, with tiny random models."""

import pickle
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lightning_app.data.images import Sample
from lightning_app.embedding import index, stage
from lightning_app.embedding.backbones import TextTower, load_backbone
from lightning_app.embedding.cache import EmbeddingCache
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.embedding.threads import in_threads
from lightning_app.errors import InputError
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.words.vocabulary import prompt
from tests.support.encoding import AUTO, CPU, FLOAT32, embed


@pytest.fixture
def samples(picture):
    return [Sample(str(i), picture("teal", i)) for i in range(6)]


@pytest.mark.parametrize("model", ["tiny_siglip", "tiny_clip"])
def test_image_and_text_embeddings_equal_those_of_transformers(request, model, samples):
    from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

    folder = request.getfixturevalue(model)
    reference = AutoModel.from_pretrained(folder)
    images = AutoImageProcessor.from_pretrained(folder)([s.decode() for s in samples])
    tokens = AutoTokenizer.from_pretrained(folder)(
        ["a cat", "the long name"], padding="max_length", max_length=64, return_tensors="pt"
    )
    expected = reference(tokens.input_ids, torch.as_tensor(np.stack(images.pixel_values)))
    texts = TextEncoder(folder, FLOAT32)(["A Cat", "the long name"])
    found = F.normalize(embed(ImageEncoder(folder, FLOAT32), samples).float())
    torch.testing.assert_close(texts, expected.text_embeds, atol=1e-3, rtol=0)
    torch.testing.assert_close(found, expected.image_embeds, atol=1e-3, rtol=0)


def test_dino_gives_its_class_token_and_not_a_random_pooler(tiny_dino, samples):
    from transformers import ViTModel

    encoder = ImageEncoder(tiny_dino, FLOAT32)
    pixels = encoder.preprocess(samples[0].decode())[None]
    expected = ViTModel.from_pretrained(tiny_dino)(pixels).last_hidden_state[:, 0]
    torch.testing.assert_close(embed(encoder, samples[:1]).float(), expected, atol=3e-3, rtol=0)


def test_a_timm_backbone_gives_its_pooled_features_and_tokens(tiny_timm, samples):
    encoder = ImageEncoder(tiny_timm, FLOAT32)
    pixels = encoder.preprocess(samples[0].decode())[None]
    pooled, tokens = encoder.backbone(pixels)
    assert tokens.shape == (1, 16, 32)
    torch.testing.assert_close(pooled, encoder.backbone.tower(pixels))
    torch.testing.assert_close(pooled, tokens.mean(1))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_embedding_does_not_depend_on_its_batch(tiny_siglip, samples, empty_cache, precision):
    together = embed(ImageEncoder(tiny_siglip, Runtime.create(CPU, precision)), samples)
    shutil.rmtree(empty_cache)
    encoder = ImageEncoder(tiny_siglip, Runtime.create(CPU, precision))
    assert torch.cat([embed(encoder, [sample]) for sample in samples]).equal(together)


def test_only_new_content_is_encoded(tiny_dino, samples, empty_cache, monkeypatch):
    first = embed(ImageEncoder(tiny_dino, AUTO), samples[:4])
    again = ImageEncoder(tiny_dino, AUTO)
    monkeypatch.setattr(Runtime, "submit", counting := Mock(wraps=AUTO.submit))
    assert embed(again, [Sample("renamed", s.data) for s in samples[:4]]).equal(first)
    assert "backbone" not in vars(again)
    assert embed(again, samples[::-1])[2:].equal(first.flip(0))
    assert [len(call.args[1]) for call in counting.call_args_list] == [2]
    assert "backbone" not in vars(pickle.loads(pickle.dumps(again)))


def test_cached_embeddings_do_not_keep_a_workers_shared_memory(tiny_dino, samples):
    encoder = ImageEncoder(tiny_dino, AUTO)
    embed(encoder, samples)
    inputs = stage._Collate({"": encoder}, keep_bytes=False)(samples)[1][""]
    inputs.cached.share_memory_()
    assert not encoder.submit(inputs)().is_shared()


def test_the_cache_key_depends_on_weights_preprocessing_and_precision(
    tiny_dino, tiny_clip, tmp_path
):
    def cache_of(folder, precision="float32"):
        return ImageEncoder(str(folder), Runtime.create(CPU, precision)).cache.path

    moved, resized, retrained = (shutil.copytree(tiny_dino, tmp_path / name) for name in "abc")
    settings = resized / "preprocessor_config.json"
    settings.write_text(settings.read_text().replace("32", "48"))
    shutil.copy(Path(tiny_clip, "model.safetensors"), retrained)
    assert cache_of(moved) == cache_of(tiny_dino)
    assert len({*map(cache_of, [moved, resized, retrained]), cache_of(moved, "bfloat16")}) == 4


def test_concurrent_cache_writers_lose_nothing(empty_cache):
    def write(start):
        for i in range(start, start + 20):
            EmbeddingCache("shared").put([bytes([i])], torch.full((1, 3), i))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [0, 10, 20, 30]))
    rows = EmbeddingCache("shared").get([bytes([i]) for i in range(51)])
    assert [int(row[0]) for row in rows[:50]] == list(range(50))
    assert rows[50] is None


def test_a_write_that_fails_midway_leaves_nothing(empty_cache):
    cache = EmbeddingCache("interrupted")
    with pytest.raises(ValueError, match="zip"):
        cache.put([b"a", b"b", b"c"], torch.ones(2, 3))
    assert cache.get([b"a", b"b"]) == [None, None]


def test_the_error_for_a_damaged_cache_names_its_file(empty_cache):
    cache = EmbeddingCache("damaged")
    cache.get([])
    cache.path.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"damaged\.sqlite.*delete"):
        cache.get([b"a"])


def test_interrupted_text_encoding_resumes(tiny_siglip, empty_cache, monkeypatch):
    texts = [f"name {i}" for i in range(300)]
    encoder = TextEncoder(tiny_siglip, AUTO)
    forward, seen = TextTower.forward, []

    def stops_once(tower, batch):
        seen.append(batch)
        if len(seen) == 2:
            raise KeyboardInterrupt
        return forward(tower, batch)

    monkeypatch.setattr(TextTower, "forward", stops_once)
    with pytest.raises(KeyboardInterrupt):
        encoder(texts)
    assert len(encoder(texts)) == 300
    assert [text for batch in seen[2:] for text in batch] == texts[128:]


def test_models_that_cannot_be_used_are_explained(tmp_path, tiny_dino):
    with pytest.raises(InputError, match="Cannot get the model /no/such/folder"):
        find_model("/no/such/folder")
    with pytest.raises(InputError, match=r"lacks config\.json"):
        find_model(str(tmp_path))
    with pytest.raises(InputError, match="no text encoder"):
        TextEncoder(tiny_dino, AUTO)(["cat"])
    cut = shutil.copytree(tiny_dino, tmp_path / "cut")
    (cut / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="Cannot load the model"):
        ImageEncoder(str(cut), AUTO).load()


@pytest.mark.parametrize("count", [1, 5, 4000])
def test_an_index_is_small_and_accurate(tmp_path, count):
    generator = torch.Generator().manual_seed(0)
    vectors = F.normalize(torch.randn(count, 64, generator=generator) / torch.arange(1, 65) + 0.2)
    texts = [f"é\n{i}" for i in range(count)]
    index.write_index(tmp_path / "i.npz", "digest", texts, vectors)
    read = index.Index(tmp_path / "i.npz")
    assert (read.weights_digest, read.texts()) == ("digest", texts)
    assert (read.vectors(range(count)) * vectors).sum(1).min() > 0.997
    assert (tmp_path / "i.npz").stat().st_size < 20_000 + count * 64 * 4.3 / 8


def test_sample_images_reduce_an_indexs_score_error(tmp_path):
    generator = torch.Generator().manual_seed(0)
    vectors, images = (F.normalize(torch.randn(n, 64, generator=generator)) for n in (500, 4))
    errors = []
    for given in (None, images):
        index.write_index(tmp_path / "i.npz", "digest", list(map(str, range(500))), vectors, given)
        errors.append(
            ((index.Index(tmp_path / "i.npz").vectors(range(500)) - vectors) @ images.T).std()
        )
    assert errors[1] < errors[0] / 3


def test_a_shipped_index_is_used_only_with_its_own_model(
    imagetaxa, tmp_path, tiny_siglip, tiny_clip, monkeypatch
):
    (tmp_path / "names.txt").write_text("cat\ndog\nfish\n")
    imagetaxa(
        *("vocabulary", "build", "--vocabulary", "names.txt"),
        *("--vision-language", tiny_siglip, "--out", "shipped/names.npz"),
    )
    monkeypatch.setattr(index, "SHIPPED", tmp_path / "shipped")
    texts = [prompt("fish"), "something else", prompt("cat")]
    for model, encoded in [(tiny_siglip, [1]), (tiny_clip, [0, 1, 2])]:
        monkeypatch.setenv("IMAGETAXA_CACHE", str(tmp_path / Path(model).name))
        encoder = TextEncoder(model, AUTO)
        vectors = index.embed_texts(encoder, texts)
        with closing(sqlite3.connect(encoder.cache.path)) as db:
            assert db.execute("SELECT count(*) FROM embeddings").fetchone() == (len(encoded),)
        torch.testing.assert_close(vectors, encoder(texts), atol=0.02, rtol=0)


def test_the_shipped_index_holds_all_of_wordnet():
    path = index.SHIPPED / "wordnet-siglip2-base.npz"
    assert index.Index(path).texts() == [prompt(name) for name in wordnet.names()]
    assert path.stat().st_size < 25e6


@pytest.mark.parametrize("model", ["tiny_siglip", "tiny_clip", "tiny_dino", "tiny_timm"])
@pytest.mark.skipif(AUTO.dtype != torch.bfloat16, reason="Only a CPU with bfloat16 fuses models.")
def test_a_fused_model_computes_what_the_plain_one_does(model, request):
    pretrained = find_model(request.getfixturevalue(model))
    torch.manual_seed(0)
    cases = [(load_backbone(pretrained), torch.randn(3, 3, 32, 32).bfloat16())]
    if "text_config" in pretrained.config:
        cases.append((TextTower(pretrained), ["a", "a longer name"]))
    for tower, inputs in cases:
        for weight in tower.parameters():  # Initial weights barely use attention or GELU.
            weight.data += torch.randn_like(weight) / 5
        with torch.no_grad():
            plain = tower.bfloat16().eval()(inputs)[0].float()
            fused = AUTO.prepare(tower)(inputs)[0].float()
        assert (fused - plain).norm() < 0.03 * plain.norm()


def test_in_threads_keeps_the_order_and_restores_the_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        found = in_threads(lambda n: (n, torch.get_num_threads()), range(9), 2)
        assert found == [(n, 2) for n in range(9)]
        assert in_threads(lambda _: torch.get_num_threads(), [0], 1) == [4]
    finally:
        torch.set_num_threads(before)
