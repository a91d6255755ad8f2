"""Find parents for names that are not in the default tree, WordNet or YAGO.

Even a small model can define a word, although it cannot pick from a list or follow a format. So the
model is asked for a definition, and the category named there becomes the parent.
"""

import re
from collections.abc import Sequence

from lightning_app.language.model import LanguageModel, Question
from lightning_app.taxonomy.build.candidates import senses_from_description
from lightning_app.taxonomy.senses import Sense, kind_of

SOURCE = "the language model"
_IS_A = re.compile(r" (?:is|are) (?:an? |the )?(?:(?:type|kind|breed|species|brand) of )?(.+)")
_CLAUSE = re.compile(
    r"[,;.(]| (?:that|which|who|or|and|[a-z]+(?:ed|ing|own) (?:of|by|to|in|for))\b"
)
_NOT_A_THING = re.compile(r"\b(not|no|unknown|term|word|phrase|name|acronym|abbreviation)\b")


def place_names(model: LanguageModel, names: Sequence[str]) -> list[Sense | None]:
    """Return a sense for each name under the parent that the model suggests, or None."""
    questions = [
        Question(f'What kind of thing is "{name}"? Answer in one short sentence.') for name in names
    ]
    return [
        parent and kind_of(name, parent, SOURCE)
        for name, parent in zip(names, model.write(questions, _parse_parent, 32), strict=True)
    ]


def _parse_parent(definition: str) -> Sense:
    """Extract the parent from a definition: "dog" from "A cavapoo is a breed of small dog".

    Raise ValueError unless the parent is a visible thing and is not sensitive.
    """
    if not (match := _IS_A.search(definition.lower())):
        raise ValueError("it is not a definition")
    phrase = _CLAUSE.split(match[1])[0]
    scores = {} if _NOT_A_THING.search(phrase) else senses_from_description("", phrase)
    parents = {sense.ancestors[0]: score for sense, score in scores.items()}
    parent = max(parents, key=parents.__getitem__, default=None)
    if not parent or not any(level.in_default_tree for level in (parent, *parent.ancestors)):
        raise ValueError("it does not name a visible thing")
    if parent.tag.sensitive:
        raise ValueError("it names a sensitive category")
    return parent
