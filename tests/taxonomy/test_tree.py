import io
import random

import pytest
import torch

from lightning_app.errors import InputError
from lightning_app.taxonomy.tree import MAX_LEVELS, Tag, Tree

TREE = Tree(
    [
        Tag("Animal"),
        Tag("food", aliases=("dish",)),
        Tag("dog", 0, "a pet", ("hound", "hot_dog"), "n02084071", ("a dog on a lead",)),
        Tag("hot-dog", 1, aliases=("hound", "frank")),
        Tag("beagle", 2, sensitive=True),
    ]
)


def test_find_prefers_a_name_to_an_alias_and_the_first_alias_to_the_second():
    found = [TREE.find(name) for name in ("Animal", " ANIMAL", "Hot Dog", "Frank", "hound", "cat")]
    assert found == [0, 0, 3, 3, 2, None]


def test_find_ignores_how_an_accent_is_encoded():
    tree = Tree([Tag("café"), Tag("the\N{COMBINING ACUTE ACCENT}")])
    assert [tree.find("Cafe\N{COMBINING ACUTE ACCENT}"), tree.find("thé")] == [0, 1]


def test_a_stored_tree_may_have_both_encodings_of_a_name():
    tree = Tree([Tag("café"), Tag("cafe\N{COMBINING ACUTE ACCENT}"), Tag("terrace", 1)])
    assert Tree.from_dict(tree.to_dict()).parents == [-1, -1, 1]


def test_paths_keep_the_spelling():
    assert TREE.path(4) == ["Animal", "dog", "beagle"]
    assert TREE.depth_first() == [0, 2, 4, 1, 3]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_close_adds_ancestors_and_keeps_the_dtype(dtype):
    chosen = torch.tensor([[0, 0, 0, 0, 1], [0, 0, 0, 1, 0]]).to(dtype)
    expected = torch.tensor([[1, 0, 1, 0, 1], [0, 1, 0, 1, 0]]).to(dtype)
    torch.testing.assert_close(TREE.close(chosen), expected)
    assert chosen.sum() == 2


@pytest.mark.parametrize("seed", range(10))
def test_subtree_max_equals_a_loop(seed):
    rng = random.Random(seed)
    tree = Tree(Tag(str(i), rng.randint(-1, i - 1)) for i in range(rng.randint(1, 40)))
    scores = torch.randn(2, 3, len(tree), generator=torch.Generator().manual_seed(seed))
    subtrees = [[i for i in range(len(tree)) if name in tree.path(i)] for name in tree.names]
    expected = torch.stack([scores[..., tags].amax(-1) for tags in subtrees], -1)
    assert torch.equal(tree.subtree_max(scores), expected)


def test_subtree_max_sends_gradients_to_the_best_tag_even_after_inference():
    with torch.inference_mode():
        TREE.subtree_max(torch.zeros(5))
    scores = torch.tensor([0.1, 0.5, 0.2, 0.3, 0.9], requires_grad=True)
    TREE.subtree_max(scores).sum().backward()
    assert scores.grad.tolist() == [0, 1, 0, 1, 3]


def test_scores_of_another_tree_are_refused():
    with pytest.raises(ValueError, match="6 columns"):
        TREE.subtree_max(torch.zeros(2, 6))


def test_restricted_to_keeps_ancestors():
    part = TREE.restricted_to([4])
    assert (part.names, part.parents) == (["Animal", "dog", "beagle"], [-1, 0, 1])
    assert part.tags[1].definition == "a pet"


def test_a_checkpoint_carries_the_tree_under_weights_only():
    checkpoint = io.BytesIO()
    torch.save(TREE.to_dict(), checkpoint)
    checkpoint.seek(0)
    assert Tree.from_dict(torch.load(checkpoint, weights_only=True)) == TREE


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([], "no tags"),
        ([Tag("dog", 1), Tag("animal")], "Tag 1: .*parents first"),
        ([Tag("hot dog"), Tag("Hot-Dog")], "Tag 2: 'Hot-Dog' repeats 'hot dog'"),
        ([Tag(" ")], "no name"),
        ([Tag(str(i), i - 1) for i in range(MAX_LEVELS + 1)], f"over {MAX_LEVELS} levels deep"),
    ],
)
def test_invalid_trees(tags, message):
    with pytest.raises(InputError, match=message):
        Tree(tags)
