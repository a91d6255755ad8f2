"""A task on which a hierarchy should matter: dogs, mini-imagenet and COCO under WordNet."""

import json
import random
import tarfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.papers.tagging_ablation import SENSES
from lightning_app.data.sources import open_source
from lightning_app.embedding.stage import embed
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tag, Tree

SHOTS, UNSEEN_SHARE, COARSE_SHARE = 5, 0.15, 0.4
POOL, VALIDATION = 8, 4  # images of each class; the rest are for the test
COCO_VALIDATION = 300


@dataclass(eq=False)
class Images:
    views: Tensor  # float16 [N, V, D]
    true: Tensor  # bool [N, T], with ancestors
    labels: list[list[int]]  # the tags as they were given
    single: Tensor  # bool [N]; from a set that has one class for each image

    def __getitem__(self, rows: list[int]) -> "Images":
        labels = [self.labels[row] for row in rows]
        return Images(self.views[rows], self.true[rows], labels, self.single[rows])


@dataclass(eq=False)
class Task:
    tree: Tree
    pool: Images
    validation: Images
    test: Images

    @property
    def leaves(self) -> list[int]:
        return sorted(set(range(len(self.tree))) - set(self.tree.parents))

    def training(self, seed: int) -> tuple[Images, list[int]]:
        """Return a few images of each class, some with a coarser label, and the unseen leaves."""
        rng, parents = random.Random(seed), self.tree.parents
        counts = Counter(tag for labels in self.pool.labels for tag in labels)
        rare = [leaf for leaf in self.leaves if counts[leaf] < len(self.pool.labels) / 20]
        unseen = rng.sample(rare, round(UNSEEN_SHARE * len(self.leaves)))
        rows, taken = [], Counter()
        for row in rng.sample(range(len(self.pool.labels)), len(self.pool.labels)):
            labels = self.pool.labels[row]
            if not set(labels) & set(unseen) and any(taken[tag] < SHOTS for tag in labels):
                rows.append(row)
                taken.update(labels)
        images = self.pool[rows]
        true = torch.zeros_like(images.true)
        for row, labels in enumerate(images.labels):
            for tag in labels:
                for _ in range(rng.randint(1, 3) if rng.random() < COARSE_SHARE else 0):
                    tag = parents[tag] if parents[tag] >= 0 else tag
                true[row, tag] = True
        return replace(images, true=self.tree.close(true)), unseen


def wordnet_tree(synsets: set[str]) -> Tree:
    """Join the synsets by their longest paths, without the root or links that do not branch."""
    parent, todo = {}, list(synsets)
    for synset in todo:
        above = wordnet.synset_by_id(synset).hypernyms()
        if above and synset not in parent:
            parent[synset] = wordnet.synset_id(
                max(above, key=lambda s: (s.max_depth(), s.offset()))
            )
            todo.append(parent[synset])
    children = Counter(parent.values())
    kept = [it for it in parent if it in synsets or children[it] > 1]
    kept.sort(key=lambda it: (wordnet.synset_by_id(it).max_depth(), it))
    kept = [it for it in kept if wordnet.synset_by_id(it).max_depth() > 2]  # `object` and the like
    known = {tag.synset: tag for tag in default_tree().tags}
    tags: list[Tag] = []
    for synset in kept:
        above, sense = parent[synset], wordnet.synset_by_id(synset)
        while above in parent and above not in kept:
            above = parent[above]
        tag = known.get(synset) or Tag(wordnet.first_lemma(sense), definition=wordnet.gloss(sense))
        if any(wordnet.normalise(tag.name) == wordnet.normalise(it.name) for it in tags):
            tag = replace(tag, name=f"{tag.name} ({wordnet.first_lemma(sense.hypernyms()[0])})")
        index = kept.index(above) if above in kept else -1
        tags.append(Tag(tag.name, index, tag.definition, synset=synset))
    return Tree(tags)


def coco_synset(name: str) -> str:
    """The sense of a COCO tag in the default tree, or else that of its nearest ancestor."""
    tags = default_tree().tags
    tag = tags[default_tree().find(SENSES.get(name, name))]
    while tag.synset is None:
        tag = tags[tag.parent]
    return tag.synset


def load_task(data: Path, encoders: TaggerEncoders) -> Task:
    views, synsets, parts, single = [], [], [], []
    for name in ("dogs", "mini-imagenet", "coco-train", "coco-val"):
        counts = Counter()
        senses = {} if name.startswith("coco") else _senses(data / name)
        for batch in embed(open_source(str(data / name)), {"views": encoders.image}):
            views.append(batch.embeddings["views"])
            for sample in batch.samples:
                counts[sample.label] += 1
                single.append(bool(senses))
                if senses:
                    synsets.append([senses[sample.label]])
                    count = counts[sample.label]
                    parts.append((count > POOL) + (count > POOL + VALIDATION))
                else:
                    synsets.append([coco_synset(tag) for tag in sample.tags])
                    parts.append(2 if name == "coco-val" else counts[None] <= COCO_VALIDATION)
    tree = wordnet_tree({synset for own in synsets for synset in own})
    index = {tag.synset: number for number, tag in enumerate(tree.tags)}
    labels = [[index[synset] for synset in own] for own in synsets]
    true = torch.zeros(len(labels), len(tree), dtype=torch.bool)
    for row, own in enumerate(labels):
        true[row, own] = True
    images = Images(torch.cat(views), tree.close(true), labels, torch.tensor(single))
    splits = ([row for row, part in enumerate(parts) if part == wanted] for wanted in range(3))
    return Task(tree, *(images[rows] for rows in splits))


def _senses(folder: Path) -> dict[str, str]:
    """Each label's synset, from the shards' .json files."""
    found = {}
    for shard in sorted(folder.glob("*.tar")):
        with tarfile.open(shard) as archive:
            for member in archive:
                if member.name.endswith(".json"):
                    fields = json.load(archive.extractfile(member))
                    found[fields["label"]] = fields["synset"]
    return found
