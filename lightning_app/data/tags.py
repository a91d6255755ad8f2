"""The ground-truth tags of samples, as a tree and as multi-label targets."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.data.metadata import HOW_TO_NAME_CLASSES
from lightning_app.data.sources import Source
from lightning_app.errors import InputError
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.vocabulary import distinct

HOW_TO_TAG = 'give each sample a .json with "tags": [...], or sort the images into sub-folders.'


def tags_of(sample: Sample) -> tuple[str, ...] | None:
    """Return a sample's tags, or its label as the only tag if it has no tag list.

    None means that the tags are unknown. An empty tuple means that it is known to have none.
    A class index is not a tag.
    """
    if sample.tags is None and sample.label and not sample.label_is_index:
        return (sample.label,)
    return sample.tags


def tree_from_tags(source: Source, is_demo: bool) -> Tree:
    """Build a flat tree of all the tags that the source's samples have.

    The demo's tags are known to be in the default tree, so it gets that subtree instead.
    """
    source = source.deferred()
    samples = tqdm(source.read(), "Listing the tags", len(source), delay=2)
    names = distinct(sorted({name for sample in samples for name in tags_of(sample) or ()}))
    if not names and any(sample.label_is_index for sample in islice(source.read(), 100)):
        raise InputError(f"The training labels are class indices, not names: {HOW_TO_NAME_CLASSES}")
    if not names:
        raise InputError(f"No training image has a tag: {HOW_TO_TAG}")
    if is_demo:
        tree = default_tree()
        return tree.restricted_to(index for index in map(tree.find, names) if index is not None)
    return Tree(map(Tag, names))


def true_tags(tree: Tree, samples: Sequence[Sample]) -> tuple[Tensor, Tensor, set[str]]:
    """Encode the ground-truth tags of B samples over the T tags of a tree.

    Returns:
        The targets, bool [B, T], in which a tag's ancestors are also set; a mask of the samples
        whose tags are known, bool [B]; and the tag names that are not in the tree.
    """
    given = [tags_of(sample) for sample in samples]
    true = torch.zeros(len(samples), len(tree), dtype=torch.bool)
    indices = {name: tree.find(name) for names in given for name in names or ()}
    for row, names in enumerate(given):
        true[row, [index for name in names or () if (index := indices[name]) is not None]] = True
    tagged = torch.tensor([names is not None for names in given], dtype=torch.bool)
    return tree.close(true), tagged, {name for name, index in indices.items() if index is None}


def most_specific(tree: Tree, true: Tensor) -> Tensor:
    """Keep the true tags that have no true child. `true` is bool [B, T], and includes ancestors."""
    parents = torch.tensor(tree.parents, device=true.device) + 1  # Column 0 is the root.
    child_counts = torch.zeros(len(true), len(tree) + 1, device=true.device)
    return true & (child_counts.index_add(1, parents, true.float())[:, 1:] == 0)


def below_most_specific(tree: Tree, true: Tensor) -> Tensor:
    """Return a mask [B, T] of the descendants of each image's most specific tags.

    Their truth is unknown: an image that is labelled `dog` may or may not show a `beagle`.
    """
    specific, below = most_specific(tree, true), torch.zeros_like(true)
    parents, depths = torch.tensor([tree.parents, tree.depths], device=true.device)
    for depth in range(1, max(tree.depths) + 1):
        level = depths == depth
        below[:, level] = (specific | below)[:, parents[level]]
    return below
