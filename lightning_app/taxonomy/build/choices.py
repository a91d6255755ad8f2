"""Choose a sense for each tag in a list, from its name, the other tags and optional images.

The user can pin (fix) a tag's sense with a WordNet id or an nltk name such as dog.n.01.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.taxonomy.build.candidates import (
    FROM_LAST_WORD,
    Scores,
    senses_from_description,
    senses_from_last_words,
    senses_from_names,
)
from lightning_app.taxonomy.build.context import agreement, probabilities, rescore_with_context
from lightning_app.taxonomy.build.sense_images import Similarity, rescore_with_images
from lightning_app.taxonomy.build.yago import yago_senses
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, default_sense, kind_of, wordnet_sense
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.wordnet import find_synset
from lightning_app.taxonomy.words.spellings import split_name

_PIN = re.compile(r"n\d+|\S+\.n\.\d+")
# Score weights for matching the user's definition, capitalisation, parent and modifier words.
_DEFINITION_WEIGHT, _CAPITALS_WEIGHT, _PARENT_WEIGHT, _MODIFIER_WEIGHT = 12.0, 8.0, 4.0, 1.5
_CONFIDENT_PROBABILITY = 0.8  # Below this, a choice is listed for review.
_MIN_ALTERNATIVE_PROBABILITY = 0.1
# A list has a common subject if this fraction of its tags, and this many, share an ancestor.
_MIN_SUBJECT_FRACTION, _MIN_SUBJECT_TAGS = 0.95, 10
_NO_SOURCE = "nothing"


@dataclass(frozen=True)
class Choice:
    """The sense chosen for a tag, and the alternatives that are likely enough to report."""

    sense: Sense
    alternatives: tuple[Sense, ...] = ()

    @property
    def is_guess(self) -> bool:
        """Whether the name was not found in the default tree, WordNet or YAGO."""
        return self.sense.source not in {"default tree", "WordNet", "YAGO"}


def own_definition(tag: Tag) -> str:
    """Return the tag's definition, or "" if that field holds a pinned sense id instead."""
    return "" if _PIN.fullmatch(tag.definition) else tag.definition


def choose_senses(
    tags: Sequence[Tag],
    existing: Sequence[Sense] = (),
    yago: Sequence[Path] = (),
    similarity: Similarity | None = None,
) -> list[Choice]:
    """Choose a sense for each tag, with `existing` senses as context. See `grow` for the rest."""
    names = [split_name(tag.name)[0][0] for tag in tags]
    pins = list(map(_pinned_sense, tags))
    known = [
        pin or senses_from_names([*split_name(tag.name)[0], *tag.aliases])
        for tag, pin in zip(tags, pins, strict=True)
    ]
    unknown = [tag.name for tag, scores in zip(tags, known, strict=True) if not scores]
    from_yago = yago_senses(yago, unknown) if yago else {}
    capitals_matter = sum(map(str.islower, names)) > len(names) / 2
    priors = []
    for tag, name, pin, scores in zip(tags, names, pins, known, strict=True):
        scores = scores or from_yago.get(tag.name) or senses_from_last_words(tag.name, name)
        parent = tags[tag.parent].name if tag.parent >= 0 else ""
        if not pin:
            scores = _apply_hints(_match_description(tag, scores), tag, parent, capitals_matter)
        priors.append(scores)
    rescored = rescore_with_context(priors, existing)
    if similarity:
        rescored = rescore_with_images(names, rescored, similarity)
    choices = [_choose(tag.name, each) for tag, each in zip(tags, rescored, strict=True)]
    found = [choice.sense for choice in choices if not choice.is_guess]
    subject = _common_subject([*existing, *found])
    return [
        _choose_within(subject, tag.name, each)
        if subject and choice.sense.source in {FROM_LAST_WORD, _NO_SOURCE}
        else choice
        for tag, each, choice in zip(tags, rescored, choices, strict=True)
    ]


def _pinned_sense(tag: Tag) -> Scores:
    """Return the tag's pinned sense as its only candidate, or nothing if it is not pinned.

    A tag with the same name and definition as a default-tree tag is pinned to that tag's sense.
    """
    pin, default = tag.synset or tag.definition, default_tree(sensitive=True)
    if not _PIN.fullmatch(pin):
        index = default.find(tag.name)
        if index is not None and default.tags[index].definition == pin:
            return {default_sense(index): 0.0}
        return {}
    if not (synset := find_synset(pin)):
        raise InputError(
            f"{tag.name!r} has the sense {pin}, which is not a WordNet 3.0 noun: "
            "give an id such as n02084071, or remove it."
        )
    return {wordnet_sense(synset): 0.0}


def _match_description(tag: Tag, scores: Scores) -> Scores:
    """Replace the candidate senses if none of them matches the tag's qualifier or definition.

    Candidates under the same top-level category as the description are kept. If there are none, the
    description gives the parent: "jaguar (car)", which WordNet lacks, becomes a kind of car.
    """
    text = split_name(tag.name)[1] or tag.definition
    if not text or any(agreement(text, scores).values()):
        return scores
    kinds = senses_from_description(tag.name, text)
    top = next((sense.top.key for sense in probabilities(kinds)), None)
    return {s: score for s, score in scores.items() if s.top.key == top} or kinds or scores


def _apply_hints(scores: Scores, tag: Tag, parent: str, capitals_matter: bool) -> Scores:
    """Rescore senses by the tag's qualifier, definition, parent, modifiers and capitalisation.

    These hints come from the user, so they outweigh the context of the other tags. Senses that
    match the definition less than half as well as the best one are dropped.
    """
    if len(scores) < 2:
        return scores
    (name, *_), qualifier = split_name(tag.name)
    heads = {s: s.heading for s in scores if s.source == FROM_LAST_WORD and s.heading}
    modifiers = agreement(name.rpartition(" ")[0], heads.values())
    by_words = agreement(f"{qualifier} {tag.definition}", scores)
    by_parent = agreement(parent, scores)
    is_proper = capitals_matter and not name.islower()  # "Turkey" among words in lower case
    return {
        sense: score
        + _DEFINITION_WEIGHT * by_words[sense]
        + _PARENT_WEIGHT * by_parent[sense]
        + _MODIFIER_WEIGHT * (modifiers[heads[sense]] if sense in heads else 0)
        + _CAPITALS_WEIGHT * (is_proper and sense.tag.name == name)
        for sense, score in scores.items()
        if by_words[sense] >= max(by_words.values()) / 2
    }


def _choose(name: str, scores: Scores) -> Choice:
    """Pick the best sense, with up to three alternatives if the choice is uncertain."""
    if not scores:
        return Choice(Sense(Tag(name), (), False, _NO_SOURCE))
    (sense, _), *others = probabilities(scores).items()
    # Siblings and descendants of the chosen sense are too similar to be worth a review.
    heading = _heading_key(sense)
    alternatives = [
        (s, p) for s, p in others if _heading_key(s) != heading and sense not in s.ancestors
    ]
    if sum(p for _, p in alternatives) <= 1 - _CONFIDENT_PROBABILITY:
        return Choice(sense)
    (best, _), *rest = alternatives[:3]
    return Choice(sense, (best, *(s for s, p in rest if p >= _MIN_ALTERNATIVE_PROBABILITY)))


def _heading_key(sense: Sense) -> str:
    return (sense.heading or sense).key


def _common_subject(senses: Sequence[Sense]) -> Sense | None:
    """Return the deepest ancestor shared by nearly all senses ("bird" in a bird list), or None."""
    needed = _MIN_SUBJECT_FRACTION * len(senses)
    if needed < _MIN_SUBJECT_TAGS:
        return None
    counts = Counter(level.key for sense in senses for level in (sense, *sense.ancestors))
    levels = (level for sense in senses for level in sense.ancestors if level.in_default_tree)
    shared = (level for level in levels if counts[level.key] >= needed)
    return min(shared, key=lambda level: (counts[level.key], -len(level.ancestors)), default=None)


def _choose_within(subject: Sense, name: str, scores: Scores) -> Choice:
    """Choose a sense below `subject`. In a bird list, even an unknown "... emerald" is a bird."""
    inside = {s: scores[s] for s in scores if subject.key in (it.key for it in s.ancestors)}
    return _choose(name, inside or {kind_of(name, subject, "the other tags"): 0.0})
