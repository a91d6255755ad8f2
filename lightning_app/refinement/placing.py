"""Finds a parent for a name that no source has.

Even a small model defines a word well, where it cannot pick from a list or keep to a format. So it
is asked for a definition, and the parent is what that says the thing is.
"""

import re
from collections.abc import Sequence

from lightning_app.language.model import LanguageModel, Question
from lightning_app.taxonomy.build.candidates import described
from lightning_app.taxonomy.senses import Sense, kind_of

SOURCE = "the language model"
_IS_A = re.compile(r" (?:is|are) (?:an? |the )?(?:(?:type|kind|breed|species|brand) of )?(.+)")
_CLAUSE = re.compile(
    r"[,;.(]| (?:that|which|who|or|and|[a-z]+(?:ed|ing|own) (?:of|by|to|in|for))\b"
)
_NOT_A_THING = re.compile(r"\b(not|no|unknown|term|word|phrase|name|acronym|abbreviation)\b")


def place(model: LanguageModel, names: Sequence[str]) -> list[Sense | None]:
    questions = [
        Question(f'What kind of thing is "{name}"? Answer in one short sentence.') for name in names
    ]
    return [
        parent and kind_of(name, parent, SOURCE)
        for name, parent in zip(names, model.write(questions, _parent, 32), strict=True)
    ]


def _parent(definition: str) -> Sense:
    """The dog in "A cavapoo is a breed of small dog that…"."""
    if not (said := _IS_A.search(definition.lower())):
        raise ValueError("it is not a definition")
    phrase = _CLAUSE.split(said[1])[0]
    scores = {} if _NOT_A_THING.search(phrase) else described("", phrase)
    parents = {sense.above[0]: score for sense, score in scores.items()}
    parent = max(parents, key=parents.__getitem__, default=None)
    if not parent or not any(level.is_everyday for level in (parent, *parent.above)):
        raise ValueError("it names no visible thing")
    if parent.tag.sensitive:
        raise ValueError("it names a sensitive kind")
    return parent
