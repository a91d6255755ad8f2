"""A stratified train/validation split that never separates a group of very similar images."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

TRAIN, VALIDATION = "train", "validation"


def stratified_split(
    classes: Mapping[str, Collection[str]], groups: Mapping[str, str], fraction: float, seed: int
) -> dict[str, str]:
    """Assign each image to `TRAIN` or `VALIDATION`.

    Classes are split one at a time, the rarest first, as in iterative stratification. A class that
    has two or more groups gets at least one on each side, unless rarer classes of the same images
    have already placed them all. A class with one group stays in `TRAIN`.

    `classes` and `groups` are by key. A group's ID is the key of one of its images. Images with no
    class are split as one more class. The result does not depend on the order of `classes`.
    """
    sizes: dict[str, Counter[str]] = defaultdict(Counter)  # by class, its images in each group
    for key, names in classes.items():
        for name in names or [""]:
            sizes[name][groups.get(key, key)] += 1
    sides: dict[str, str] = {}
    for name in sorted(sizes, key=lambda name: (len(sizes[name]), name)):
        sides |= _split_class(sizes[name], sides, fraction, seed)
    return {key: sides[groups.get(key, key)] for key in classes}


def _split_class(
    sizes: Counter[str], sides: Mapping[str, str], fraction: float, seed: int
) -> dict[str, str]:
    """Return the sides of a class's groups that are not yet in `sides`. Both are by group."""
    shortfall = fraction * sizes.total()  # the images that validation still needs
    shortfall -= sum(size for group, size in sizes.items() if sides.get(group) == VALIDATION)
    shuffled = sorted((it for it in sizes if it not in sides), key=lambda it: _hash(seed, it))
    chosen = dict.fromkeys(shuffled, TRAIN)
    for group in shuffled:
        if sizes[group] <= 2 * shortfall:  # It brings validation closer to the wanted size.
            chosen[group] = VALIDATION
            shortfall -= sizes[group]
    # If one side has none of the class, move the smallest group there.
    used = {chosen.get(group) or sides[group] for group in sizes}
    if chosen and TRAIN not in used:
        chosen[min(chosen, key=sizes.__getitem__)] = TRAIN
    elif chosen and VALIDATION not in used and len(sizes) > 1:
        chosen[min(chosen, key=sizes.__getitem__)] = VALIDATION
    return chosen


def _hash(seed: int, key: str) -> bytes:
    """Return a sort key that shuffles in the same way on every machine and version of Python."""
    return hashlib.sha256(f"{seed}/{key}".encode(errors="surrogatepass")).digest()
