"""The tagger's parts against naive references."""

import math

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lightning_app.embedding.index import SHIPPED, Index
from lightning_app.embedding.regions import RegionEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.hyperbolic import lorentz
from lightning_app.hyperbolic.losses import entailment_loss
from lightning_app.tagging.heads import AttentionHead, GroundedHead
from lightning_app.tagging.model import ENTAILMENT, Tagger, TagTexts, Targets
from lightning_app.tagging.scoring import Scorer
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.descriptions import default_texts, describe

TREE = Tree([Tag("animal"), Tag("dog", 0, aliases=("hound",)), Tag("cat", 0), Tag("car")])
WIDTH = 256


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def units(*shape):
    """Return random unit vectors with cosines near 0.1, like a real model's images and texts."""
    return F.normalize(1 + 3 * torch.randn(*shape, WIDTH), dim=-1)


def embed(tree):
    """Return fake text embeddings that depend only on the names. The first tag has only one."""
    with torch.random.fork_rng():
        rows = []
        for name in [*tree.names, "background"]:
            torch.manual_seed(sum(name.encode()))
            rows.append(units(3))
    present = torch.ones(len(tree), 3, dtype=torch.bool)
    present[0, 1:] = False
    edges = [(parent, child) for child, parent in enumerate(tree.parents) if parent >= 0]
    edges = torch.tensor(edges, dtype=torch.long).view(-1, 2).T
    return TagTexts(torch.stack(rows[:-1]) * present[..., None], present, rows[-1], edges)


def encode(texts):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return units(len(texts))


def perturbed(tagger):
    with torch.no_grad():
        for weight in tagger.parameters():
            weight += 0.02 * torch.randn_like(weight)
    return tagger


@pytest.mark.parametrize("geometry", ["hyperbolic", "euclidean"])
def test_aggregation_equals_equations_5_and_6(geometry):
    tagger, texts = perturbed(Tagger(len(TREE), WIDTH, geometry=geometry)), embed(TREE)
    images, descriptions = tagger.embed_images(units(2, 1))[1], tagger.embed_descriptions(texts)
    found, k = tagger.aggregate(images, descriptions, texts.present), tagger.curvature()
    for i, image in enumerate(images):
        for j, own in enumerate(descriptions):
            own = own[texts.present[j]]
            points = lorentz.exp_map(own, k)
            fit = lorentz.inner(lorentz.exp_map(image, k), points, k)
            weights = (fit if geometry == "hyperbolic" else own @ image).softmax(0)
            torch.testing.assert_close(found[i, j], weights @ lorentz.log_map(points, k))


def test_the_attention_head_equals_equations_16_and_17():
    head, views, queries = AttentionHead(WIDTH), units(2, 5), units(2, 4)
    evidence = (queries @ views.mT / head.log_d.exp().sqrt()).softmax(-1) @ views
    expected = head.linear(evidence)[..., 0]
    torch.testing.assert_close(head(views, queries, units(3)), expected, atol=1e-5, rtol=0)


def test_the_grounded_head_by_hand():
    # The whole image and its one region are as similar to the tag as to the background.
    views = torch.tensor([[[0.1, 0.1, math.sqrt(0.98)]] * 2])
    logit = GroundedHead()(views, torch.tensor([[3.0, 0, 0]]), torch.tensor([[0.0, 1, 0]]))
    assert logit.item() == pytest.approx(10 - 0.75 * (10 + math.log(2)), abs=1e-5)


def test_one_region_is_enough_evidence():
    tag, scene, other = torch.eye(3)
    views = torch.stack([0.1 * scene + other] * 10).repeat(2, 1, 1)
    views[0, 5] = 0.12 * tag + other
    present, absent = GroundedHead()(views, tag[None], scene[None]).sigmoid()
    assert present > 0.2 and absent < 0.01


def test_a_new_tagger_gives_the_scores_of_the_frozen_text_embeddings():
    tagger, texts, views = Tagger(len(TREE), WIDTH), embed(TREE), units(3, 5)
    tagger.log_radius["image"].data.fill_(-9)  # so all descriptions get equal weights
    found = tagger(views, texts, tagger.embed_descriptions(texts))
    expected = GroundedHead()(views, texts.descriptions.sum(1), texts.background)
    torch.testing.assert_close(found.logit(), expected, atol=0.01, rtol=0)


def test_each_loss_has_a_term_for_each_of_its_pairs():
    tagger, texts, views = perturbed(Tagger(len(TREE), WIDTH)), embed(TREE), units(3, 5)
    tags = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]).bool()
    targets = Targets(tags, torch.tensor([True, True, False]), units(2), torch.tensor([1, -1, 0]))
    terms = tagger.losses(views, texts, targets, ["tag", "caption", *ENTAILMENT])
    assert terms["tag"].shape == (2, 4) and terms["caption"].shape == (2, 2)

    k, images = tagger.curvature(), tagger.embed_images(views)[1]
    captions, places = tagger.embed_captions(targets.captions), tagger.embed_tags(texts)
    own = tagger.aggregate(images, tagger.embed_descriptions(texts), texts.present)
    pairs = {
        "tag_image": (own[[0, 0, 1], [0, 1, 3]], images[[0, 0, 1]], k, 0.7),
        "caption_image": (captions[[1, 0]], images[[0, 2]], k, 0.7),
        "tag_caption": (own[0, :2], captions[1], k, 1.2),
        "parent_child": (places[0], places[1:3], k, 1.2),
    }
    for name, arguments in pairs.items():
        torch.testing.assert_close(terms[name], entailment_loss(*arguments))


def test_the_parent_child_loss_brings_children_into_their_cones():
    tagger, texts = Tagger(len(TREE), WIDTH), embed(TREE)
    none = Targets(torch.zeros(1, 4).bool(), torch.tensor([False]), units(0), torch.tensor([-1]))
    optimizer, history = torch.optim.Adam(tagger.parameters(), 0.01), []
    for _ in range(40):
        loss = tagger.losses(units(1, 2), texts, none, ["parent_child"])["parent_child"].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    assert history[0] > 0.1 and history[-1] == 0


def test_tags_that_were_never_trained_keep_their_untrained_scores():
    tagger, views = perturbed(Tagger(len(TREE), WIDTH)), units(11, 5)
    tagger.trained[:2] = True
    tree = Tree(map(Tag, ["boat", "Hound", "cat"]))
    scores = Scorer(tree, embed, encode, tagger, TREE)(views)
    untrained = Scorer(tree, embed, encode)(views)
    assert torch.equal(scores[:, [0, 2]], untrained[:, [0, 2]])
    learned = tagger(views, embed(TREE), tagger.embed_descriptions(embed(TREE)))
    torch.testing.assert_close(scores[:, 1], learned[:, 1])
    assert not torch.allclose(scores[:, 1], untrained[:, 1])


def test_a_projected_backbone_scores_new_tags_with_the_trained_tagger():
    tagger, views = Tagger(len(TREE), WIDTH, image_width=7), torch.randn(3, 5, 7)
    tree = Tree([Tag("vehicle"), Tag("boat", 0), Tag("car", 0)])
    scores = Scorer(tree, embed, encode, tagger, TREE, in_text_space=False)(views)
    assert scores.shape == (3, 3) and scores[:, 1].unique().numel() == 3
    assert (scores[:, :1] >= scores).all()


@pytest.mark.parametrize("model", ["tiny_siglip", "tiny_clip", "tiny_dino", "tiny_timm"])
def test_the_first_view_is_the_whole_image(model, request):
    encoder = RegionEncoder(
        request.getfixturevalue(model), Runtime(torch.device("cpu"), torch.float32)
    )
    pixels = encoder.preprocess(Image.effect_noise((40, 40), 60).convert("RGB"))[None]
    views, pooled = encoder.forward(pixels)[0], encoder.backbone.backbone(pixels).pooled
    assert views.shape == (1, 1 + 4 * 4, pooled.shape[1])
    torch.testing.assert_close(views[:, 0], F.normalize(pooled))
    torch.testing.assert_close(views.norm(dim=-1), torch.ones(1, 17))


def test_a_siglip_region_is_its_pooling_head_on_that_cell_alone(tiny_siglip):
    encoder = RegionEncoder(tiny_siglip, Runtime(torch.device("cpu"), torch.float32))
    pixels, backbone = torch.randn(1, 3, 32, 32), encoder.backbone.backbone
    expected = backbone.tower.head(backbone(pixels).tokens.transpose(0, 1))
    torch.testing.assert_close(encoder.forward(pixels)[0][0, 1:], F.normalize(expected))


def test_the_texts_that_describe_a_tag():
    tag = Tag("Sea_Lion", definition="a large seal; it barks", descriptions=("whiskers",))
    assert describe(tag) == ["a photo of a sea lion.", "sea lion: a large seal", "whiskers"]
    assert describe(tag, entry_level=True)[-1] == "sea lion"
    assert describe(Tag("cat")) == ["a photo of a cat.", "cat"]


def test_the_default_tree_needs_no_text_encoding():
    """If this fails, run `python tools/tag_index.py`."""
    shipped = {text for path in SHIPPED.glob("*.npz") for text in Index(path).texts()}
    assert default_texts() <= shipped
