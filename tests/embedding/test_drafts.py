"""Drafts of a long vocabulary, with a tiny random text tower that has a token for each letter."""

import random
import shutil
import string

import pytest
import torch
import torch.nn.functional as F

from lightning_app.discovery.method import find_method, solve
from lightning_app.discovery.options import Options
from lightning_app.discovery.problem import build_problem
from lightning_app.embedding import drafts, text_tower, weights
from lightning_app.embedding.hub import find_model
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder, text_digests
from lightning_app.hardware import IS_X86
from lightning_app.taxonomy.words.vocabulary import listed_candidates, prompt
from tests.support.problems import numbered_images
from tools import calibrate_int8

AUTO = Runtime.create(torch.device("cpu"))
pytestmark = pytest.mark.skipif(not IS_X86, reason="Only x86 drafts.")
_letters = random.Random(0)
NAMES = ["".join(_letters.choices(string.ascii_lowercase, k=5 + i % 2)) for i in range(120)]
TEXTS = [*map(prompt, NAMES), "the only text of this length"]


class Letters:
    def __init__(self, model_proto):
        pass

    def encode(self, text):
        return [3 + ord(letter) % 37 for letter in text]

    def pad_id(self):
        return 0

    def eos_id(self):
        return 1


@pytest.fixture(scope="module")
def calibrated(tiny_siglip, tmp_path_factory):
    folder = shutil.copytree(tiny_siglip, tmp_path_factory.mktemp("drafts") / "model")
    (folder / "tokenizer.model").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_tower, "SentencePieceProcessor", Letters)
        patch.setattr(weights, "CALIBRATIONS", folder.parent)
        calibrate_int8.write_text_calibration(find_model(str(folder)), NAMES)
        yield str(folder)


@pytest.fixture
def encoder(calibrated, empty_cache, monkeypatch):
    monkeypatch.setattr(drafts, "MIN_TEXTS", 100)
    return TextEncoder(calibrated, AUTO)


def stored_as_exact(encoder, texts):
    return [row is not None for row in encoder.cache.get(text_digests(texts))]


def test_drafts_follow_the_differences_between_texts(encoder):
    found, expected = drafts.DraftedTexts(encoder, TEXTS).vectors[:120:2], encoder(TEXTS[:120:2])
    mean = expected.mean(0)
    assert F.cosine_similarity(found - mean, expected - mean).mean() > 0.95


def test_exact_embeddings_are_preferred_and_drafts_are_never_stored_as_exact(encoder):
    first = encoder(TEXTS[:2])
    drafted = drafts.DraftedTexts(encoder, TEXTS)
    assert drafted.vectors[:2].equal(first)
    assert drafted.is_exact.nonzero()[:, 0].tolist() == [0, 1]
    assert stored_as_exact(encoder, TEXTS) == drafted.is_exact.tolist()
    later = encoder(TEXTS[5:6])
    assert drafts.DraftedTexts(encoder, TEXTS).vectors[5:6].equal(later)


def test_a_folders_name_that_is_not_utf8_is_encoded_as_its_escape(encoder):
    drafted = drafts.DraftedTexts(encoder, ["caf\udce9", "caf\\udce9", *TEXTS]).vectors
    assert drafted[0].equal(drafted[1])
    assert encoder(["caf\udce9"]).equal(encoder(["caf\\udce9"]))


def test_a_short_list_or_another_model_is_not_drafted(encoder, tiny_clip):
    assert drafts.draft_if_faster(encoder, TEXTS[:99]) is None
    other = TextEncoder(tiny_clip, AUTO)
    assert drafts.draft_if_faster(other, TEXTS * 100) is None


def test_discovery_encodes_only_the_likely_names_and_a_rerun_none(encoder, monkeypatch):
    """Each category's images are near its name's exact embedding."""
    texts, true = TEXTS[:120], torch.tensor([7, 40, 91]).repeat_interleave(10)
    exact = F.normalize(text_tower.StreamedTextTower(encoder.pretrained, AUTO.dtype)(texts))
    noise = torch.randn(30, 32, generator=torch.Generator().manual_seed(0))
    points = F.normalize(exact[true] - exact.mean(0)) + noise / 30
    images = numbered_images(points, points)

    def discover():
        labels = [NAMES[7]] + [None] * 29
        problem = build_problem(images, labels, listed_candidates(NAMES), encoder, may_draft=True)
        found = solve(problem, find_method("default"), Options(3))
        return problem.lexicon.vectors, found.titles(problem.lexicon)

    vectors, names = discover()
    stored = stored_as_exact(encoder, texts)
    assert all(stored[NAMES.index(name)] for name in names)
    assert sum(stored) < 40
    monkeypatch.setattr(encoder.cache, "put", None)  # Encoding any text now fails.
    again, same_names = discover()
    assert again.equal(vectors) and same_names == names
