"""The real default models, prompts and shipped indexes, on scikit-image's openly licensed photos.

The first run downloads the models. The expected words are model-written, from the photos.
"""

import io
from functools import partial
from importlib.resources import files
from itertools import product

import pytest
import torch
from PIL import Image, ImageDraw

from imagetaxa import discover, search, tag
from lightning_app.data.demo import demo_shard
from lightning_app.embedding.compiled.drafting import Drafter
from lightning_app.embedding.hub import DEFAULT_SELF_SUPERVISED, DEFAULT_VISION_LANGUAGE, find_model
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.index import SHIPPED, Index, embed_texts
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.text import TextEncoder
from lightning_app.embedding.text_tower import StreamedTextTower
from lightning_app.hardware import IS_X86
from lightning_app.tagging.zero_shot.translation import translate
from lightning_app.taxonomy.tree import Tag

AUTO = Runtime.create(torch.device("cpu"))
TAGS = {
    "astronaut.png": {"person", "woman", "flag", "spacesuit"},
    "camera.png": {"person", "man", "camera"},
    "chelsea.png": {"animal", "cat"},
    "coffee.png": {"coffee", "cup", "spoon"},
    "coins.png": {"coin"},
    "grass.png": {"grass"},
    "motorcycle_left.png": {"motorcycle"},
    "rocket.jpg": {"rocket", "tower", "sky"},
}
NAMES = {  # for the demo's eight crops of each photo, in its order
    "astronaut": {"astronaut", "spacesuit", "woman"},
    "camera": {"camera", "cameraman", "photographer", "man", "person"},
    "chelsea": {"cat", "tabby"},
    "coffee": {"coffee", "espresso", "cup"},
    "coins": {"coin"},
    "rocket": {"rocket"},
}


def photo(name):
    return Image.open(io.BytesIO((files("skimage") / "data" / name).read_bytes()))


def tags_by_photo(**options):
    found = tag(list(map(photo, TAGS)), **options).tags
    return {name: set(found["name"][found["key"] == str(row)]) for row, name in enumerate(TAGS)}


def test_the_shipped_indexes_match_the_pinned_weights():
    digests = {Index(path).weights_digest for path in SHIPPED.glob("*.npz")}
    assert digests == {find_model(DEFAULT_VISION_LANGUAGE).weights_digest}


@pytest.mark.parametrize("model", [DEFAULT_VISION_LANGUAGE, DEFAULT_SELF_SUPERVISED])
def test_int8_is_close_to_the_exact_model_on_images_it_was_not_calibrated_on(model):
    encoder = ImageEncoder(model, AUTO)
    images = [photo("gravel.png"), photo("motorcycle_right.png").rotate(30)]
    pixels = torch.stack(list(map(encoder.preprocess, images)))
    found, exact = encoder.backbone(pixels), encoder.load()(pixels)
    assert encoder.runtime.int8
    assert torch.cosine_similarity(found.pooled, exact.pooled).min() > 0.97
    assert encoder.backbone(pixels[1:]).pooled.equal(found.pooled[1:])


def test_the_default_tree_finds_plain_things_and_no_other_photos_things():
    found = tags_by_photo()
    assert sum(len(found[name] & own) for name, own in TAGS.items()) >= 16  # of 18
    for thing in ("cat", "coffee", "coin", "motorcycle", "man", "woman"):
        assert [name for name in TAGS if thing in found[name]] == [
            name for name, own in TAGS.items() if thing in own
        ]
    assert max(map(len, found.values())) <= 20


def test_tags_of_a_list_that_are_true_together_do_not_compete():
    found = tags_by_photo(tree=["person", "man", "woman", "cat", "dog"])
    assert found["astronaut.png"] == {"person", "woman"}
    assert found["camera.png"] == {"person", "man"}
    assert found["chelsea.png"] == {"cat"}
    assert not found["coffee.png"]


def test_tags_may_be_in_other_languages():
    found = tags_by_photo(tree=["Katze", "motocicleta", "コーヒー", "perro"])
    assert {name: tags for name, tags in found.items() if tags} == {
        "chelsea.png": {"Katze"},
        "motorcycle_left.png": {"motocicleta"},
        "coffee.png": {"コーヒー"},
    }


def test_a_foreign_list_scores_as_the_english_one():
    lists = ["Katze", "Frau", "Mann", "Kind", "Strand"], ["cat", "woman", "man", "child", "beach"]
    photos = list(map(photo, TAGS))
    german, english = (tag(photos, tree=it, threshold=0).tags["score"].tolist() for it in lists)
    assert german == pytest.approx(english)


@pytest.mark.parametrize(
    "names", ["Anna, Luca, Rex, Bella, Max", "ok, defect, nok", "roter Ball, Oma", "dogs, cars"]
)
def test_first_names_phrases_and_english_are_not_translated(names):
    tags = list(map(Tag, names.split(", ")))
    encode = partial(embed_texts, TextEncoder(DEFAULT_VISION_LANGUAGE, AUTO))
    assert translate(tags, encode) == tags


def test_a_chart_gets_its_kind_and_not_the_things_in_its_labels():
    chart = Image.new("RGB", (480, 360), "white")
    draw = ImageDraw.Draw(chart)
    draw.line([(40, 20), (40, 320), (460, 320)], "black")
    for step, name in enumerate(["dog", "pizza", "guitar", "horse"]):
        draw.rectangle((60 + 100 * step, 250 - 60 * step, 130 + 100 * step, 320), "steelblue")
        draw.text((65 + 100 * step, 325), name, "black", font_size=20)
        draw.text((10, 240 - 60 * step), f"{step + 1}0", "black", font_size=16)
    found = set(tag([chart]).tags["name"])
    assert "chart" in found and not found & {"animal", "food", "guitar"}


def test_a_query_finds_its_photo_in_several_languages():
    queries = {
        "a man with a camera on a tripod": "camera.png",
        "Katze": "chelsea.png",
        "una taza de café": "coffee.png",
        "pièces de monnaie": "coins.png",
        "ракета": "rocket.jpg",
        "宇宙飛行士": "astronaut.png",
    }
    photos = list(map(photo, TAGS))
    found = {query: int(search(photos, query, top=1)["key"][0]) for query in queries}
    assert {query: list(TAGS)[row] for query, row in found.items()} == queries


def test_the_streamed_text_tower_equals_transformers(empty_cache):
    texts = ["A Dog, <eos> 12 times!", "Größe: 犬が走る 😀", "a very long text " * 30]
    runtime = Runtime.create(torch.device("cpu"), "float32")
    expected = TextEncoder(DEFAULT_VISION_LANGUAGE, runtime)(texts)
    found = StreamedTextTower(find_model(DEFAULT_VISION_LANGUAGE), torch.float32)(texts)
    found /= found.norm(dim=1, keepdim=True)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)  # The cache is in float16.
    encoder = TextEncoder(DEFAULT_VISION_LANGUAGE, AUTO)
    assert encoder.is_streamed
    assert torch.cosine_similarity(encoder(texts), expected).min() > 0.998


@pytest.mark.skipif(not IS_X86, reason="Only x86 drafts.")
def test_the_shipped_calibration_drafts_names_closely():
    names = product(["red", "small", "northern", "wooden"], ["boat", "owl", "lily", "chair"])
    texts = [f"a photo of a {first} {second}." for first, second in names]
    drafts = Drafter(find_model(DEFAULT_VISION_LANGUAGE), AUTO.dtype)(texts, length=8)
    exact = TextEncoder(DEFAULT_VISION_LANGUAGE, AUTO)(texts)
    assert (drafts @ exact.T).argmax(1).tolist() == list(range(len(texts)))


def test_the_demos_categories_get_plain_names():
    names = discover(demo_shard()).images["name"].to_numpy().reshape(len(NAMES), -1)
    right = [set(own) <= accepted for own, accepted in zip(names, NAMES.values(), strict=True)]
    assert all(right)


def test_copies_of_one_photo_are_one_category():
    cat = photo("chelsea.png")
    found = discover([cat] * 50, k=5).categories
    assert found[["name", "size"]].to_numpy().tolist() == [["cat", 50]]


@pytest.mark.parametrize(
    ("name", "label", "definition"),
    [
        ("chelsea.png", "cat", "feline mammal"),
        ("motorcycle_left.png", "bike", "a motor vehicle"),
        ("coffee.png", "java", "a beverage"),
        ("chelsea.png", "Rex", ""),
        ("chelsea.png", "Princess", ""),
    ],
)
def test_a_label_takes_the_sense_that_its_photo_shows(name, label, definition):
    [found] = discover([photo(name)], labels={0: label}).categories["definition"]
    assert found.startswith(definition)
    assert bool(found) == bool(definition)
