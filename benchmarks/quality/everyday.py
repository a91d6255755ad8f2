"""Whether names and tags are the words that people use: the tables of docs/results.md.

python -m benchmarks.quality.everyday DATA [--out runs/benchmarks/everyday]

DATA holds everyday/, whose photos have five captions each, coco-val/ and coco-tags.txt. Every
figure comes from the files that `imagetaxa discover` and `imagetaxa tag` write with no options.
"""

import argparse
import csv
import json
import re
from functools import cache
from pathlib import Path
from statistics import fmean

import torch
import webdataset
from nltk.stem.snowball import SnowballStemmer

from benchmarks.quality.tagging import imagetaxa, precisions
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree_files import read_tree

SINGULARS = {"men": "man", "women": "woman", "children": "child", "people": "person"}
IGNORED = {"a", "an", "the", "of", "in", "on", "at", "and", "with", "by", "to"}
# The commonest visible nouns of the captions.
NOUNS = """man dog person girl woman boy child water shirt snow ball grass bike rock field beach
player street mountain dress fence skateboard crowd building jacket wall sand park hill stick"""
MOST_TAGS = 8
PEOPLE = {"man", "woman", "boy", "girl"}
SEVERAL = (
    r"(?i)\b(men|women|boys|girls|children|kids|people|two|three|four|group|crowd|another|others?"
    r"|couple|players|friends|family)\b"
)


@cache
def stems(text):
    words = (word for word in re.findall("[a-z]+", text.lower()) if word not in IGNORED)
    return frozenset(SnowballStemmer("english").stem(SINGULARS.get(word, word)) for word in words)


def is_said(name, captions):
    return stems(name) <= stems(" ".join(captions))


def read_field(folder, field):
    """That field of each sample's JSON, by key."""
    return {
        f"{shard.name}/{sample['__key__']}": json.loads(sample["json"])[field]
        for shard in sorted(folder.glob("*.tar"))
        for sample in webdataset.WebDataset(str(shard), shardshuffle=False)
    }


def discover(images, out):
    """Each photo's name, by key, and each name's confidence."""
    imagetaxa("discover", images, "--out", out)
    with (out / "images.csv").open() as photos, (out / "categories.csv").open() as categories:
        names = {row["key"]: row["name"] for row in csv.DictReader(photos)}
        return names, {row["name"]: float(row["confidence"]) for row in csv.DictReader(categories)}


def tag(images, out):
    """Each photo's tags, best first, by key."""
    imagetaxa("tag", images, "--out", out)
    lines = map(json.loads, (out / "tags.jsonl").read_text().splitlines())
    return {line["key"]: line["tags"] for line in lines}


def tag_name(word):
    """The default tree's name for a word, such as `bicycle` for `bike`."""
    index = default_tree().find(word)
    return word if index is None else default_tree().names[index]


def plain_recall(tags, captions):
    recalls = []
    for noun in NOUNS.split():
        keys = [key for key, own in captions.items() if sum(is_said(noun, [c]) for c in own) >= 2]
        recalls.append(fmean(tag_name(noun) in (t["name"] for t in tags[key]) for key in keys))
    return fmean(recalls)


def second_person_share(tags, captions):
    """Of the photos whose captions speak of one person, the share with two or more of `PEOPLE`."""
    nouns = stems(" ".join([*PEOPLE, "child", "baby", "lady", "toddler"]))
    return fmean(
        len(PEOPLE & {tag["name"] for tag in tags[key]}) > 1
        for key, own in captions.items()
        if PEOPLE & stems(" ".join(own))
        and not any(re.search(SEVERAL, text) or len(stems(text) & nouns) > 1 for text in own)
    )


def most_specific(tags):
    above = {name for tag in tags for name in tag["path"][:-1]}
    return [tag["name"] for tag in tags if tag["name"] not in above][:MOST_TAGS]


def coco_scores(tags, truth, things):
    """Precision and F1 over all pairs of a photo and one of COCO's things."""
    given = {key: {tag["name"] for tag in own} for key, own in tags.items()}
    found = {(key, thing) for key in given for thing in things if tag_name(thing) in given[key]}
    true = {(key, thing) for key, own in truth.items() for thing in own}
    return len(found & true) / len(found), 2 * len(found & true) / (len(found) + len(true))


def print_confidence(names, confidence, captions):
    said = torch.tensor([is_said(name, captions[key]) for key, name in names.items()]).float()
    stated = torch.tensor([confidence[name] for name in names.values()])
    print("\n| confidence | photos | mean confidence | name said |\n|---|---|---|---|")
    for low, high in [(0, 0.4), (0.4, 0.6), (0.6, 0.8), (0.8, 1)]:
        rows = (low < stated) & (stated <= high)
        means = f"{stated[rows].mean():.0%} | {said[rows].mean():.0%}"
        print(f"| {low} to {high} | {rows.sum()} | {means} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/everyday"))
    options = parser.parse_args()
    data, out = options.data, options.out
    captions = read_field(data / "everyday", "captions")
    names, confidence = discover(data / "everyday", out / "discover")
    tags = tag(data / "everyday", out / "tag")
    specific = [is_said(name, captions[key]) for key in tags for name in most_specific(tags[key])]
    things, truth = read_tree(data / "coco-tags.txt").names, read_field(data / "coco-val", "tags")
    precision, f1 = coco_scores(tag(data / "coco-val", out / "coco"), truth, things)
    said = fmean(is_said(name, captions[key]) for key, name in names.items())
    figures = {
        "photos whose category's name is said": f"{said:.1%}",
        f"categories in {len(names)} photos": len(confidence),
        "plain recall": f"{plain_recall(tags, captions):.1%}",
        "most specific tags that are said": f"{fmean(specific):.1%}",
        "most specific tags a photo": f"{len(specific) / len(tags):.1f}",
        "one person, two of man, woman, boy, girl": f"{second_person_share(tags, captions):.1%}",
        "COCO's things from the default tree: F1": f"{100 * f1:.1f}",
        "their precision": f"{precision:.1%}",
        "mAP with COCO's flat list": f"{precisions(data, out / 'flat').nanmean():.1f}",
    }
    print("| figure | result |\n|---|---|")
    print(*(f"| {title} | {value} |" for title, value in figures.items()), sep="\n")
    print_confidence(names, confidence, captions)


if __name__ == "__main__":
    main()
