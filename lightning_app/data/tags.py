"""The tags that samples carry, and their place in a tree."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.errors import InputError
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree
from lightning_app.taxonomy.words.vocabulary import distinct

HOW_TO_TAG = 'give each sample a .json with "tags": [...], or sort the images into sub-folders.'


def tags_of(sample: Sample) -> tuple[str, ...] | None:
    """Its tags, or else its label. `None` is unknown, where an empty tuple is known to be none."""
    return (sample.label,) if sample.tags is None and sample.label else sample.tags


def tree_of(source: Source, is_demo: bool) -> Tree:
    """The images' own tags as a plain list. Only the demo's senses are known, and so its tree."""
    samples = tqdm(source.read(), "Listing the tags", len(source), delay=2)
    names = distinct(sorted({name for sample in samples for name in tags_of(sample) or ()}))
    if not names:
        raise InputError(f"No training image has a tag: {HOW_TO_TAG}")
    if is_demo:
        tree = default_tree()
        return tree.restricted_to(index for index in map(tree.find, names) if index is not None)
    return Tree(map(Tag, names))


def true_tags(tree: Tree, samples: Sequence[Sample]) -> tuple[Tensor, Tensor, set[str]]:
    """Bool [B, T] closed under ancestors, whose tags are known [B], and names the tree lacks."""
    given = [tags_of(sample) for sample in samples]
    true = torch.zeros(len(samples), len(tree), dtype=torch.bool)
    places = {name: tree.find(name) for names in given for name in names or ()}
    for row, names in enumerate(given):
        true[row, [place for name in names or () if (place := places[name]) is not None]] = True
    tagged = torch.tensor([names is not None for names in given], dtype=torch.bool)
    return tree.close(true), tagged, {name for name, place in places.items() if place is None}
