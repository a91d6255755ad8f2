"""Choosing the labelled images that a fit validates on."""

from collections import Counter
from collections.abc import Mapping
from itertools import chain, islice
from typing import NamedTuple

from tqdm import tqdm

from lightning_app.data.sources import Source
from lightning_app.data.tags import tags_of
from lightning_app.files import fingerprint

MAX_HELD_OUT = 1000
_MAX_SURVEYED, _SURVEYED_PARTS = 10_000, 100
_MIN_TRAINING_IMAGES = 2  # of each tag


class Survey(NamedTuple):
    """A collection's images: all of them or, of a large one, a spread of 10,000."""

    tags: dict[str, tuple[str, ...]]  # by key, for the images whose tags are known
    unlabelled: list[str]  # the keys of the others
    is_complete: bool


def survey(source: Source) -> Survey:
    """List a source's images and their tags, in an order that depends only on their keys."""
    source = source.deferred()
    samples, is_complete = source.read(), len(source) <= _MAX_SURVEYED
    if not is_complete:
        parts = (source.read(part, _SURVEYED_PARTS, 0) for part in range(_SURVEYED_PARTS))
        samples = chain.from_iterable(islice(it, _MAX_SURVEYED // _SURVEYED_PARTS) for it in parts)
    samples = iter(tqdm(samples, "Listing the images", min(len(source), _MAX_SURVEYED), delay=2))
    found = {sample.key: tags_of(sample) for sample in samples if sample.error is None}
    keys = sorted(found, key=fingerprint)
    tags = {key: names for key in keys if (names := found[key]) is not None}
    return Survey(tags, [key for key in keys if key not in tags], is_complete)


def choose_held_out(tags: Mapping[str, tuple[str, ...]], share: float) -> list[str]:
    """Return the first `share` of the keys, skipping those that a tag needs for training."""
    count = min(round(share * len(tags)), MAX_HELD_OUT)
    in_training = Counter(chain(*tags.values()))  # the number of images of each tag
    chosen: list[str] = []
    for key, names in tags.items():
        if len(chosen) < count and all(in_training[tag] > _MIN_TRAINING_IMAGES for tag in names):
            chosen.append(key)
            in_training.subtract(names)
    return chosen
