"""`discover` with K unknown, on many kinds of collection: tables of docs/results.md.

python -m benchmarks.quality.names DATA [domains] [aspects] [fast]

DATA holds each set as a folder of shards, and bird-names.txt.
"""

import argparse
from pathlib import Path
from statistics import fmean

import pandas as pd

import imagetaxa
from benchmarks.quality.discovery_sets import embed
from benchmarks.quality.everyday import is_said, read_field
from lightning_app.metrics.discovery import score_discovery
from lightning_app.taxonomy.wordnet import normalise

DOMAINS = ["scenes", "food", "aerial", "groceries", "actions", "leaves", "textures", "defects"]
ASPECTS = {"scenes": "place", "aerial": "place", "actions": "activity", "textures": "texture"}
# Model-written: the words by which a caption says where a photo was taken.
PLACES = {
    "beach": "beach shore seashore",
    "snow": "snow snowy",
    "swimming pool": "pool",
    "street": "street sidewalk city",
    "field": "field grass grassy lawn",
    "mountain": "mountain cliff",
    "forest": "forest woods",
    "lake": "lake river pond",
}


def discover(images, **settings):
    """Each image's name and its confidence, in the order of `images`."""
    found = imagetaxa.discover(images.embeddings, features=images.features, **settings)
    table = found.images.set_index(found.images.key.astype(int)).sort_index()
    return table.assign(confidence=table.name.map(found.categories.set_index("name").confidence))


def print_row(title, names, truth):
    figures = score_discovery(list(names), list(truth))
    cells = [f"{100 * figures[name]:.1f}" for name in ("ACC", "Similarity", "sACC")]
    print(f"| {title} | {len(set(truth))} | {len(set(names))} | {' | '.join(cells)} |", flush=True)
    return figures


def domains(data):
    """Then the confidence, against the share of images whose name is the true one."""
    figures, outcomes = [], []
    for name in [*DOMAINS, "imagenette", "mini-imagenet", "dogs", "birds"]:
        vocabulary = data / "bird-names.txt" if name == "birds" else None
        found = discover(images := embed(str(data / name)), vocabulary=vocabulary)
        figures.append(print_row(name, found.name, images.truth))
        is_right = found.name.map(normalise) == list(map(normalise, images.truth))
        outcomes.append(found.assign(right=is_right))
    means = (100 * fmean(it[name] for it in figures[:8]) for name in ("ACC", "Similarity", "sACC"))
    print("| domain sets' mean | | | {:.1f} | {:.1f} | {:.1f} |".format(*means))
    table = pd.concat(outcomes)
    bands = table.groupby(pd.cut(table.confidence, [-1, 0.4, 0.6, 0.8, 1]), observed=True)
    print(bands[["confidence", "right"]].mean().assign(images=bands.size()).round(2))


def aspects(data):
    for name, aspect in ASPECTS.items():
        images = embed(str(data / name))
        print_row(f"{name}, by {aspect}", discover(images, by=aspect).name, images.truth)
    everyday, captions = embed(str(data / "everyday")), read_field(data / "everyday", "captions")
    places = {row: own for row, key in enumerate(everyday.keys) if (own := place_of(captions[key]))}
    images, truth = everyday.subset(pd.Index(places).to_numpy(copy=True)), places.values()
    print_row("places, by subject", discover(images).name, truth)
    print_row("places, by place", discover(images, by="place").name, truth)
    print_row("places, with their list", discover(images, vocabulary=list(PLACES)).name, truth)


def place_of(captions):
    """The place that two or more captions say, if there is only one."""
    agreed = [
        place
        for place, words in PLACES.items()
        if sum(any(is_said(word, [it]) for word in words.split()) for it in captions) >= 2
    ]
    return agreed[0] if len(agreed) == 1 else None


def fast(data):
    for name in ("mini-imagenet", "dogs"):
        images = embed(str(data / name))
        names = imagetaxa.discover(data / name, fast=True).images.set_index("key").name
        print_row(f"{name}, fast", names[list(images.keys)], images.truth)


def main():
    tables = {table.__name__: table for table in (domains, aspects, fast)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    options = parser.parse_args()
    for name in options.tables:
        print("\n| set | classes | K | ACC | similarity | sACC |\n" + "|---" * 6 + "|")
        tables[name](options.data)


if __name__ == "__main__":
    main()
