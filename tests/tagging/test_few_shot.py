"""Proposing a new tag from a few examples."""

import pytest
import torch
import torch.nn.functional as F

from lightning_app.tagging.few_shot import propose_tag

NONE = torch.tensor([])


def library(sizes, seed=0):
    """Return embeddings, and their groups: 0 to 2 are single dogs, and the rest are no dogs."""
    groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    noise = torch.randn(len(groups), 256, generator=torch.Generator().manual_seed(seed))
    embeddings = F.one_hot(groups, 256) + 0.03 * noise
    embeddings[:, -1] += 2  # what all photos share
    embeddings[:, -2] += groups < 3  # what all dogs share
    return embeddings, groups


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_new_tag_goes_to_one_dog_and_not_to_every_dog(count, seed):
    embeddings, groups = library([20, 30, 30] + [40] * 15, seed)
    proposed = propose_tag(embeddings, torch.arange(count), NONE, groups < 3) >= 0.5
    assert proposed.equal(groups == 0)


@pytest.mark.parametrize("sizes", [[4, 3, 3], [4, 0, 0, 3, 3], [30, 0, 0, 50, 50]])
def test_a_small_library_or_one_with_a_single_dog(sizes):
    embeddings, groups = library(sizes)
    assert (propose_tag(embeddings, torch.arange(2), NONE, groups < 3) >= 0.5).equal(groups == 0)


def test_examples_that_have_nothing_in_common_propose_nothing():
    embeddings, _ = library([20] * 15)
    present = torch.arange(60, 300, 40)
    assert (propose_tag(embeddings, present, NONE) >= 0.5).nonzero()[:, 0].equal(present)


def test_a_removed_tag_is_not_proposed_on_similar_images():
    embeddings, groups = library([20, 20, 0] + [40] * 5)
    embeddings[:40, :2] *= 0.22  # The two dogs now look almost the same.
    before = propose_tag(embeddings, torch.arange(3), NONE) >= 0.5
    after = propose_tag(embeddings, torch.arange(3), torch.tensor([20, 21])) >= 0.5
    assert before[groups == 1].sum() >= 10 and after[groups == 1].sum() <= 2
    assert after[groups == 0].sum() >= 18


def test_decisions_and_candidates_are_exact_in_any_dtype_and_scale():
    embeddings, _ = library([10, 10, 10, 30])
    decisions = torch.arange(3), torch.tensor([3]), torch.arange(60) != 4
    found = propose_tag(embeddings, *decisions)
    assert found[:5].tolist() == [1, 1, 1, 0, 0]
    for other in (100 * embeddings).half(), embeddings.double():
        torch.testing.assert_close(propose_tag(other, *decisions), found, atol=0.01, rtol=0)
    assert not propose_tag(embeddings, NONE, NONE).any()
    assert propose_tag(embeddings[:1], torch.arange(1), NONE).tolist() == [1]
