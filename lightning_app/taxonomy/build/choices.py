"""Chooses the sense of each tag in a list, from its pins, its name, the other tags and images."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_app.errors import InputError
from lightning_app.taxonomy.build.candidates import (
    LAST_WORD,
    Scores,
    by_last_word,
    described,
    named,
)
from lightning_app.taxonomy.build.context import agreement, chances, in_context
from lightning_app.taxonomy.build.sense_images import Similarity, with_images
from lightning_app.taxonomy.build.yago import yago_senses
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.senses import Sense, everyday_sense, find_synset, kind_of, wordnet_sense
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.spellings import split_name

_PIN = re.compile(r"n\d+|\S+\.n\.\d+")
# What agreeing with each of these adds to a score.
_OWN_WORDS, _CAPITALS, _PARENT, _MODIFIERS = 12.0, 8.0, 4.0, 1.5
_SURE, _POSSIBLE = 0.8, 0.1
_SUBJECT_SHARE, _SUBJECT_TAGS = 0.95, 10
_NOTHING = "nothing"


@dataclass(frozen=True)
class Choice:
    sense: Sense
    rivals: tuple[Sense, ...] = ()  # Other senses that are too likely to pass over in silence.

    @property
    def is_guess(self) -> bool:
        """No source has the tag itself."""
        return self.sense.source not in {"default tree", "WordNet", "YAGO"}


def own_definition(tag: Tag) -> str:
    """In a text file, a pin stands in the definition's place."""
    return "" if _PIN.fullmatch(tag.definition) else tag.definition


def choose_senses(
    tags: Sequence[Tag],
    settled: Sequence[Sense] = (),
    yago: Sequence[Path] = (),
    similarity: Similarity | None = None,
) -> list[Choice]:
    """A choice for each tag. `settled` are the senses of a tree that the tags will join."""
    names = [split_name(tag.name)[0][0] for tag in tags]
    pins = list(map(_pinned, tags))
    known = [
        pin or named([*split_name(tag.name)[0], *tag.aliases])
        for tag, pin in zip(tags, pins, strict=True)
    ]
    lacking = [tag.name for tag, scores in zip(tags, known, strict=True) if not scores]
    from_yago = yago_senses(yago, lacking) if yago else {}
    capitals_matter = sum(map(str.islower, names)) > len(names) / 2
    priors = []
    for tag, name, pin, scores in zip(tags, names, pins, known, strict=True):
        scores = scores or from_yago.get(tag.name) or by_last_word(tag.name, name)
        parent = tags[tag.parent].name if tag.parent >= 0 else ""
        priors.append(pin or _hinted(_as_described(tag, scores), tag, parent, capitals_matter))
    judged = in_context(priors, settled)
    if similarity:
        judged = with_images(names, judged, similarity)
    choices = [_choice(tag.name, each) for tag, each in zip(tags, judged, strict=True)]
    subject = _subject([*settled, *(choice.sense for choice in choices if not choice.is_guess)])
    return [
        _within(subject, tag.name, each)
        if subject and choice.sense.source in {LAST_WORD, _NOTHING}
        else choice
        for tag, each, choice in zip(tags, judged, choices, strict=True)
    ]


def _pinned(tag: Tag) -> Scores:
    """The sense that its id gives, or the default tree's if it has that tag's very definition."""
    pin, everyday = tag.synset or tag.definition, default_tree(sensitive=True)
    if not _PIN.fullmatch(pin):
        index = everyday.find(tag.name)
        if index is not None and everyday.tags[index].definition == pin:
            return {everyday_sense(index): 0.0}
        return {}
    if not (synset := find_synset(pin)):
        raise InputError(
            f"{tag.name!r} has the sense {pin}, which is no noun of WordNet 3.0: "
            "give an id such as n02084071, or none."
        )
    return {wordnet_sense(synset): 0.0}


def _as_described(tag: Tag, scores: Scores) -> Scores:
    """WordNet has no jaguar that is a car, so "jaguar (car)" is a kind of its qualifier."""
    text = split_name(tag.name)[1] or tag.definition
    if not text or any(agreement(text, scores).values()):
        return scores
    kinds = described(tag.name, text)
    top = next((sense.top.key for sense in chances(kinds)), None)
    return {s: score for s, score in scores.items() if s.top.key == top} or kinds or scores


def _hinted(scores: Scores, tag: Tag, parent: str, capitals_matter: bool) -> Scores:
    """The scores with what the user's own words say. They outweigh the other tags."""
    if len(scores) < 2:
        return scores
    (name, *_), qualifier = split_name(tag.name)
    heads = {s: next(h for h in s.above if h.is_heading) for s in scores if s.source == LAST_WORD}
    modifiers = agreement(name.rpartition(" ")[0], heads.values())
    by_words = agreement(f"{qualifier} {tag.definition}", scores)
    by_parent = agreement(parent, scores)
    is_proper = capitals_matter and not name.islower()  # "Turkey" among words in lower case
    return {
        sense: score
        + _OWN_WORDS * by_words[sense]
        + _PARENT * by_parent[sense]
        + _MODIFIERS * (modifiers[heads[sense]] if sense in heads else 0)
        + _CAPITALS * (is_proper and sense.tag.name == name)
        for sense, score in scores.items()
        if by_words[sense] >= max(by_words.values()) / 2
    }


def _choice(name: str, scores: Scores) -> Choice:
    if not scores:
        return Choice(Sense(Tag(name), (), False, _NOTHING))
    (sense, _), *others = chances(scores).items()
    # A rival beside the sense, or below it, is not worth anyone's time.
    rivals = [(s, p) for s, p in others if _place(s) != _place(sense) and sense not in s.above]
    if sum(p for _, p in rivals) <= 1 - _SURE:
        return Choice(sense)
    return Choice(sense, tuple(s for i, (s, p) in enumerate(rivals[:3]) if p >= _POSSIBLE or not i))


def _place(sense: Sense) -> str:
    return (sense.heading or sense).key


def _subject(senses: Sequence[Sense]) -> Sense | None:
    """The lowest level that nearly every known tag is under, as in a list of birds."""
    counts = Counter(level.key for sense in senses for level in (sense, *sense.above))
    shared = (
        level
        for sense in senses
        for level in sense.above
        if level.is_everyday and counts[level.key] >= _SUBJECT_SHARE * len(senses) >= _SUBJECT_TAGS
    )
    return min(shared, key=lambda level: (counts[level.key], -len(level.above)), default=None)


def _within(subject: Sense, name: str, scores: Scores) -> Choice:
    """Among birds, an unknown name is a bird, even if it ends in "emerald"."""
    inside = {s: scores[s] for s in scores if any(level.key == subject.key for level in s.above)}
    return _choice(name, inside or {kind_of(name, subject, "the other tags"): 0.0})
