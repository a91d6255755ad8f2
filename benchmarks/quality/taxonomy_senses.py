"""Measure the sense accuracy of `taxonomy build`, with WordNet's first sense as a baseline.

python -m benchmarks.quality.taxonomy_senses [--only tuning|mixed|held-out|imagenet] [--errors]
"""

import argparse
import random
from collections.abc import Callable

from benchmarks.quality.taxonomy_lists import HELD_OUT, TUNING
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.build.choices import choose_senses
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, wordnet_sense
from lightning_app.taxonomy.tree import Tag

# A name, and a function that checks a sense for it. Names with no function only provide context.
Entry = tuple[str, Callable[[Sense], bool] | None]


def parse_list(text: str) -> list[Entry]:
    """Parse a list from taxonomy_lists.py into entries."""

    def test(labels: list[str]) -> Callable[[Sense], bool]:
        def is_right(sense: Sense) -> bool:
            words = " ".join([sense.tag.definition, *(level.tag.name for level in sense.ancestors)])
            return any(label.strip() in words.lower() for label in labels)

        return is_right

    parts = (" ".join(entry.split()).partition("=") for entry in text.split(","))
    return [(name, test(labels.split("|")) if labels else None) for name, _, labels in parts]


def random_list(size: int, seed: int) -> list[Entry]:
    """Sample default-tree tags at random, so context is noise. Only ambiguous names are scored."""
    return [
        (tag.name, (lambda s, tag=tag: s.key == tag.synset) if is_ambiguous else None)
        for tag in random.Random(seed).sample(default_tree().tags, size)
        for is_ambiguous in [tag.synset and len(wordnet.senses(tag.name)) > 1]
    ]


def imagenet() -> list[Entry]:
    """Return the ImageNet-1k classes (from timm), each named by its first lemma only."""
    from timm.data import ImageNetInfo

    return [
        (wordnet.first_lemma(wordnet.synset_by_id(true)), lambda s, true=true: s.key == true)
        for true in ImageNetInfo("imagenet-1k").label_names()
    ]


def first_sense(name: str) -> Sense | None:
    """Return the baseline: WordNet's most frequent sense of the name or of its base form."""
    senses = wordnet.senses(name) or wordnet.senses(wordnet.wordnet().morphy(name.lower()) or name)
    return wordnet_sense(senses[0]) if senses else None


def score(entries: list[Entry], show_errors: bool) -> list[int]:
    """Evaluate one list.

    Returns:
        Six counts: labelled tags; correct with the first sense; correct in list order; correct when
        shuffled; wrong and listed for review; listed for review.
    """
    shuffled = random.Random(0).sample(entries, len(entries))
    counts = [0] * 6
    for order, column in ((entries, 2), (shuffled, 3)):
        choices = choose_senses([Tag(name) for name, _ in order])
        for (name, is_right), choice in zip(order, choices, strict=True):
            if not is_right:
                continue
            counts[column] += is_right(choice.sense)
            if order is entries:
                first, is_listed = first_sense(name), bool(choice.alternatives or choice.is_guess)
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
        "tuning": lambda: list(map(parse_list, TUNING.values())),
        "mixed": lambda: [random_list(size, seed) for seed, size in enumerate([20, 50, 150] * 4)],
        "held-out": lambda: list(map(parse_list, HELD_OUT.values())),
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
