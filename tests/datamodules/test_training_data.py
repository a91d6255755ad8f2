"""Training batches: each sample once per epoch, equal steps on all ranks, and resuming."""

import random

import pytest
import torch
from torch.utils.data import DataLoader

from lightning_app.data.base import SelectedImages
from lightning_app.data.batches import EpochShare
from lightning_app.data.folder import ImageFolder
from lightning_app.data.held_out import choose_held_out, survey
from lightning_app.data.images import Sample
from lightning_app.data.tags import below_most_specific, most_specific, true_tags
from lightning_app.taxonomy.tree import Tag, Tree


class Keys(ImageFolder):
    def fetch(self, keys):
        return map(Sample, keys)


def source(size):
    return Keys(None, [str(number) for number in range(size)])


def keys(batch):
    return [sample.key for sample in batch]


def test_ranks_take_equal_steps_and_share_every_sample_once():
    rng = random.Random(0)
    for _ in range(200):
        size, batch, ranks = rng.randint(1, 90), rng.randint(1, 17), rng.randint(1, 9)
        shares = [EpochShare(source(size), batch, rank, ranks, 0, 5) for rank in range(ranks)]
        steps = [list(map(keys, share)) for share in shares]
        assert {len(own) for own in steps} == {len(shares[0])} == {-(-size // (batch * ranks))}
        assert max(len(step) for own in steps for step in own) <= batch
        assert sorted(key for own in steps for step in own for key in step) == sorted(
            source(size).keys
        )


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_a_step_holds_the_same_samples_on_any_number_of_ranks(ranks):
    alone = [sorted(keys(step)) for step in EpochShare(source(101), 24, 0, 1, 0)]
    shares = [EpochShare(source(101), 24 // ranks, rank, ranks, 0) for rank in range(ranks)]
    joined = [[sample for own in step for sample in own] for step in zip(*shares, strict=True)]
    assert [sorted(keys(step)) for step in joined] == alone


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_resumes_at_any_step(workers):
    def epoch(start, seed=1):
        share = EpochShare(source(45), 4, 0, 1, workers, seed, start)
        return list(DataLoader(share, None, num_workers=workers, collate_fn=keys))

    whole = epoch(0)
    assert sorted(key for step in whole for key in step) == sorted(source(45).keys)
    assert epoch(0, seed=2) != whole
    for start in (3, 4, len(whole) - 1):
        assert epoch(start) == whole[start:]


def test_true_tags_include_ancestors_and_distinguish_unknown_from_absent():
    tree = Tree([Tag("animal"), Tag("dog", 0, aliases=("hound",)), Tag("car")])
    samples = [
        Sample("a", tags=("Hound", "moon")),
        Sample("b", label="car"),
        Sample("c", label="car", tags=()),
        Sample("d"),
    ]
    true, tagged, unknown = true_tags(tree, samples)
    assert true.int().tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert (tagged.tolist(), unknown) == ([True, True, True, False], {"moon"})


def test_a_label_says_nothing_about_the_tags_below_it():
    tree = Tree([Tag("animal"), Tag("dog", 0), Tag("cat", 0), Tag("pug", 1), Tag("car")])
    true = torch.tensor([[1, 0, 0, 0, 1], [1, 1, 0, 0, 0], [1, 1, 0, 1, 0]]).bool()
    assert most_specific(tree, true).nonzero().tolist() == [[0, 0], [0, 4], [1, 1], [2, 3]]
    assert below_most_specific(tree, true).nonzero().tolist() == [[0, 1], [0, 2], [0, 3], [1, 3]]


def test_held_out_images_leave_each_tag_two_to_train_on():
    tags = {"a": ("rare", "dog"), "b": ("rare",)} | {str(n): ("dog",) for n in range(8)}
    assert choose_held_out(tags, 0.3) == ["0", "1", "2"]
    assert choose_held_out(tags, 0.9) == list("0123456")


def test_held_out_images_are_in_no_training_batch():
    held_out = frozenset({"3", "17", "29"})
    shares = [EpochShare(source(30), 4, rank, 2, held_out=held_out) for rank in range(2)]
    steps = [list(map(keys, share)) for share in shares]
    assert [len(own) for own in steps] == [4, 4]
    seen = sorted(key for own in steps for step in own for key in step)
    assert seen == sorted(set(source(30).keys) - held_out)


def test_a_survey_of_a_large_source_reads_a_spread_of_it():
    large = source(20_000)
    found = survey(SelectedImages(large, large.keys, dict.fromkeys(large.keys[::2], "even")))
    assert not found.is_complete and len(found.tags) + len(found.unlabelled) == 10_000
    assert all(int(key) % 2 == 0 for key in found.tags) and max(map(int, found.tags)) > 19_000
