"""Scores the senses that `taxonomy build` picks, beside WordNet's first sense.

python benchmarks/taxonomy_senses.py [--only tuning|mixed|held-out|imagenet] [--errors]
"""

import argparse
import random
from collections.abc import Callable

from taxonomy_lists import HELD_OUT, TUNING

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.choices import choose_senses
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, wordnet_sense
from lightning_app.taxonomy.tree import Tag

# A name, and whether a sense of it is right. Names with no test are only context.
Entry = tuple[str, Callable[[Sense], bool] | None]


def written(text: str) -> list[Entry]:
    def test(labels: list[str]) -> Callable[[Sense], bool]:
        def is_right(sense: Sense) -> bool:
            words = " ".join([sense.tag.definition, *(level.tag.name for level in sense.above)])
            return any(label.strip() in words.lower() for label in labels)

        return is_right

    parts = (" ".join(entry.split()).partition("=") for entry in text.split(","))
    return [(name, test(labels.split("|")) if labels else None) for name, _, labels in parts]


def mixed(size: int, seed: int) -> list[Entry]:
    """Tags of the default tree at random, so that context is noise. The ambiguous ones count."""
    return [
        (tag.name, (lambda s, tag=tag: s.key == tag.synset) if is_ambiguous else None)
        for tag in random.Random(seed).sample(default_tree().tags, size)
        for is_ambiguous in [tag.synset and len(wordnet.senses(tag.name)) > 1]
    ]


def imagenet() -> list[Entry]:
    """ImageNet-1k's classes by their first lemma alone, from the list that timm ships."""
    from timm.data import ImageNetInfo

    return [
        (wordnet.first_lemma(wordnet.synset_by_id(true)), lambda s, true=true: s.key == true)
        for true in ImageNetInfo("imagenet-1k").label_names()
    ]


def first_sense(name: str) -> Sense | None:
    senses = wordnet.senses(name) or wordnet.senses(wordnet.wordnet().morphy(name.lower()) or name)
    return wordnet_sense(senses[0]) if senses else None


def score(entries: list[Entry], show_errors: bool) -> list[int]:
    """Labelled tags; right by first sense, in order and shuffled; wrong and listed; listed."""
    shuffled = random.Random(0).sample(entries, len(entries))
    counts = [0] * 6
    for order, column in ((entries, 2), (shuffled, 3)):
        choices = choose_senses([Tag(name) for name, _ in order])
        for (name, is_right), choice in zip(order, choices, strict=True):
            if not is_right:
                continue
            counts[column] += is_right(choice.sense)
            if order is entries:
                first, is_listed = first_sense(name), bool(choice.rivals or choice.is_guess)
                counts[0] += 1
                counts[1] += bool(first and is_right(first))
                counts[4] += is_listed and not is_right(choice.sense)
                counts[5] += is_listed
                if show_errors and not is_right(choice.sense):
                    print(f"    {name}{'?' * is_listed}: {choice.sense.tag.definition[:60]}")
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["tuning", "mixed", "held-out", "imagenet"])
    parser.add_argument("--errors", action="store_true", help="print each wrong sense")
    options = parser.parse_args()
    sets = {
        "tuning": lambda: list(map(written, TUNING.values())),
        "mixed": lambda: [mixed(size, seed) for seed, size in enumerate([20, 50, 150] * 4)],
        "held-out": lambda: list(map(written, HELD_OUT.values())),
        "imagenet": lambda: [imagenet()],
    }
    print("| lists | tags | first sense | in order | shuffled | errors listed | all listed |")
    print("|---" * 7 + "|")
    for name in [options.only] if options.only else sets:
        counts = [score(entries, options.errors) for entries in sets[name]()]
        tags, *right, caught, listed = map(sum, zip(*counts, strict=True))
        shares = " | ".join(f"{count / tags:.1%}" for count in right)
        print(f"| {name} | {tags} | {shares} | {caught} of {tags - right[1]} | {listed} |")


if __name__ == "__main__":
    main()
