"""The tagger's parts against naive references."""

import math

import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from lightning_app.embedding.index import SHIPPED, Index
from lightning_app.embedding.regions import RegionEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.hyperbolic import cones, lorentz
from lightning_app.hyperbolic.losses import entailment_loss
from lightning_app.tagging.hitag.heads import (
    AttentionHead,
    DecoderHead,
    DistanceHead,
    GroundedHead,
    Queries,
    competition,
)
from lightning_app.tagging.hitag.model import ENTAILMENT, HiTagModel, TagTexts, Targets
from lightning_app.tagging.hitag.shortlist import edges_among, shortlist
from lightning_app.tagging.scoring import Scorer
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.descriptions import describe
from tools.tag_index import default_texts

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


def summed(queries):
    """Return the queries [B, T, D] that the model never forms."""
    return torch.einsum("bth,thd->btd", queries.weights, queries.descriptions)


def grounded(views, texts, background):
    return GroundedHead()(views, Queries.shared(texts), competition(views, background))


def perturbed(tagger):
    with torch.no_grad():
        for weight in tagger.parameters():
            weight += 0.02 * torch.randn_like(weight)
    return tagger


@pytest.mark.parametrize("geometry", ["hyperbolic", "euclidean"])
def test_aggregation_equals_equations_5_and_6(geometry):
    tagger, texts = perturbed(HiTagModel(len(TREE), WIDTH, geometry=geometry)), embed(TREE)
    images, descriptions = tagger.embed_images(units(2, 1))[1], tagger.embed_descriptions(texts)
    found, k = summed(tagger.aggregate(images, descriptions, texts.present)), tagger.curvature()
    for i, image in enumerate(images):
        for j, own in enumerate(descriptions):
            own = own[texts.present[j]]
            points = lorentz.exp_map(own, k)
            fit = lorentz.inner(lorentz.exp_map(image, k), points, k)
            weights = (fit if geometry == "hyperbolic" else own @ image).softmax(0)
            torch.testing.assert_close(found[i, j], weights @ lorentz.log_map(points, k))


def test_the_attention_head_equals_equations_16_and_17():
    head, views, queries = (
        AttentionHead(WIDTH),
        units(2, 5),
        Queries(units(4, 2), torch.rand(2, 4, 2)),
    )
    evidence = (summed(queries) @ views.mT / head.log_d.exp().sqrt()).softmax(-1) @ views
    expected = head.linear(evidence)[..., 0]
    torch.testing.assert_close(head(views, queries, units(3)), expected, atol=1e-5, rtol=0)


def test_the_decoder_equals_torchs_layers_without_their_self_attention():
    head, views, queries = DecoderHead(WIDTH), units(2, 5), Queries.shared(units(4))
    texts, memory = (F.layer_norm(it, [WIDTH]) for it in (summed(queries).repeat(2, 1, 1), views))
    for attention, feed_forward in zip(head.attention, head.feed_forward, strict=True):
        layer = torch.nn.TransformerDecoderLayer(WIDTH, 4, 1, 0, "gelu", batch_first=True)
        layer.multihead_attn, (layer.linear1, _, layer.linear2) = attention, feed_forward
        torch.nn.init.zeros_(layer.self_attn.out_proj.weight)
        texts = layer(texts, memory)
    expected = head.linear(texts)[..., 0]
    torch.testing.assert_close(head(views, queries, units(3)), expected, atol=1e-3, rtol=0)
    head(views[:0], queries, units(3)).sum().backward()  # A rank may have no image.
    assert not head.linear.weight.grad.any()


def test_queries_act_as_their_weighted_sums():
    queries, views = Queries(units(4, 3), torch.rand(2, 4, 3)), units(2, 5)
    torch.testing.assert_close(queries.dot(views), views @ summed(queries).mT)
    torch.testing.assert_close(queries.norms(), summed(queries).norm(dim=-1))
    pairs = torch.tensor([[1, 0], [3, 3]])
    torch.testing.assert_close(queries.select(*pairs), summed(queries)[*pairs])


def test_the_distance_heads_equal_the_geometry_at_full_width():
    queries, k = Queries(torch.randn(4, 2, 8) / 3, torch.rand(3, 4, 2)), torch.tensor(0.7)
    images = torch.randn(3, 8)
    tags, points = summed(queries), images[:, None]
    radii, head = points.norm(dim=-1), DistanceHead(cones=False)
    scale, cone_scale = head.log_scales.exp()
    flat = scale * (radii - (tags - points).norm(dim=-1))
    curved = lorentz.distance(lorentz.exp_map(tags, k), lorentz.exp_map(points, k), k)
    curved = scale * (radii - curved)
    outside = cones.exterior_angle(tags, points, k) - cones.half_aperture(tags, k)
    found = head(images, queries, None), head(images, queries, k)
    found += (DistanceHead(cones=True)(images, queries, k),)
    expected = flat, curved, curved + cone_scale * (math.pi / 2 - outside)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_shortlist_has_the_batchs_tags_then_trained_ones_then_the_hardest():
    directions = torch.eye(6)
    views = torch.tensor([[[0.0, 0.02, 0.08, 0.1, 0.03, 0.01]]])
    true, trained = torch.eye(6).bool()[:1], torch.eye(6).bool()[5]
    chosen, rest = shortlist(views, directions, true, trained, 2)
    assert chosen.tolist() == [0, 3, 5]
    assert rest.item() == pytest.approx(math.log(math.exp(2) + math.exp(8) + math.exp(3)))
    assert edges_among(torch.tensor([[0, 0, 3], [1, 5, 5]]), chosen).tolist() == [[0, 1], [2, 2]]
    assert shortlist(views[:0], directions, true[:0], trained, 1)[1].shape == (0, 1)


def test_a_shortlist_gives_nearly_the_gradient_of_all_the_tags():
    tree = Tree(Tag(f"tag {number}") for number in range(400))
    descriptions = F.normalize(units(400, 1) + 0.3 * units(400, 2), dim=-1)
    texts = TagTexts(descriptions, torch.ones(400, 2).bool(), units(3), torch.zeros(2, 0).long())
    tagger, views, true = HiTagModel(len(tree), WIDTH), units(4, 5), torch.eye(400)[:4].bool()
    tagger.tag_head.bias.data.fill_(-4)
    targets = Targets(true, torch.ones(4).bool(), units(0), torch.full([4], -1))
    terms = [tagger.losses(views, texts, targets, ["tag"], it)["tag"] for it in (None, 100)]
    assert [len(it) for it in terms] == [4 * 400, 4 * 104]
    exact, short = (torch.autograd.grad(it.sum(), tagger.tag_offset)[0] for it in terms)
    assert F.cosine_similarity(exact.flatten(), short.flatten(), 0) > 0.99


def test_unknown_tags_add_no_loss():
    tagger, texts, views = HiTagModel(len(TREE), WIDTH), embed(TREE), units(1, 5)
    true, unknown = torch.tensor([[[1, 0, 0, 0]], [[0, 1, 1, 0]]]).bool()
    targets = Targets(true, torch.tensor([True]), units(0), torch.tensor([-1]))
    every = tagger.losses(views, texts, targets, ["tag"])["tag"]
    known = tagger.losses(views, texts, targets._replace(unknown=unknown), ["tag"])["tag"]
    assert torch.equal(known, every[[0, 3]])


def test_the_grounded_head_by_hand():
    # The whole image and its one region are as similar to the tag as to the background.
    views = torch.tensor([[[0.1, 0.1, math.sqrt(0.98)]] * 2])
    logit = grounded(views, torch.tensor([[3.0, 0, 0]]), torch.tensor([[0.0, 1, 0]]))
    assert logit.item() == pytest.approx(10 - 0.75 * (10 + math.log(2)), abs=1e-5)


def test_one_region_is_enough_evidence():
    tag, scene, other = torch.eye(3)
    views = torch.stack([0.1 * scene + other] * 10).repeat(2, 1, 1)
    views[0, 5] = 0.12 * tag + other
    present, absent = grounded(views, tag[None], scene[None]).sigmoid()
    assert present > 0.2 and absent < 0.01


def test_a_new_tagger_gives_the_scores_of_the_frozen_text_embeddings():
    tagger, texts, views = HiTagModel(len(TREE), WIDTH), embed(TREE), units(3, 5)
    tagger.log_radius["image"].data.fill_(-9)  # so all descriptions get equal weights
    found = tagger(views, texts, tagger.embed_descriptions(texts))
    expected = grounded(views, texts.descriptions.sum(1), texts.background)
    torch.testing.assert_close(found.logit(), expected, atol=0.01, rtol=0)


def test_each_loss_has_a_term_for_each_of_its_pairs():
    tagger, texts, views = perturbed(HiTagModel(len(TREE), WIDTH)), embed(TREE), units(3, 5)
    tags = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]).bool()
    targets = Targets(tags, torch.tensor([True, True, False]), units(2), torch.tensor([1, -1, 0]))
    terms = tagger.losses(views, texts, targets, ["tag", "caption", *ENTAILMENT])
    assert terms["tag"].shape == (2 * 4,) and terms["caption"].shape == (2, 2)

    k, images = tagger.curvature(), tagger.embed_images(views)[1]
    captions = tagger.embed_captions(targets.captions)
    places = tagger.embed_descriptions(texts).sum(1) / texts.present.sum(1, keepdim=True)
    own = summed(tagger.aggregate(images, tagger.embed_descriptions(texts), texts.present))
    pairs = {
        "tag_image": (own[[0, 0, 1], [0, 1, 3]], images[[0, 0, 1]], k, 0.7),
        "caption_image": (captions[[1, 0]], images[[0, 2]], k, 0.7),
        "tag_caption": (own[0, :2], captions[1], k, 1.2),
        "parent_child": (places[0], places[1:3], k, 1.2),
    }
    for name, arguments in pairs.items():
        torch.testing.assert_close(terms[name], entailment_loss(*arguments))


def test_the_parent_child_loss_brings_children_into_their_cones():
    tagger, texts = HiTagModel(len(TREE), WIDTH), embed(TREE)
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
    tagger, views = perturbed(HiTagModel(len(TREE), WIDTH)), units(11, 5)
    tagger.trained[:2] = True
    tree = Tree(map(Tag, ["boat", "Hound", "cat"]))
    scores = Scorer(tree, embed, encode, tagger, TREE)(views)
    untrained = Scorer(tree, embed, encode)(views)
    assert torch.equal(scores[:, [0, 2]], untrained[:, [0, 2]])
    learned = tagger(views, embed(TREE), tagger.embed_descriptions(embed(TREE)))
    torch.testing.assert_close(scores[:, 1], learned[:, 1])
    assert not torch.allclose(scores[:, 1], untrained[:, 1])


def test_a_projected_backbone_scores_new_tags_with_the_trained_tagger():
    tagger, views = HiTagModel(len(TREE), WIDTH, image_width=7), torch.randn(3, 5, 7)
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
    views, pooled = encoder.forward(pixels)[0], encoder.backbone(pixels).pooled
    assert views.shape == (1, 1 + 4 * 4, pooled.shape[1])
    torch.testing.assert_close(views[:, 0], F.normalize(pooled))
    torch.testing.assert_close(views.norm(dim=-1), torch.ones(1, 17))


def test_a_siglip_region_is_its_pooling_head_on_that_cell_alone(tiny_siglip):
    encoder = RegionEncoder(tiny_siglip, Runtime(torch.device("cpu"), torch.float32))
    pixels, backbone = torch.randn(1, 3, 32, 32), encoder.backbone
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
