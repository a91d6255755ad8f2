"""The questions that a language model is asked about tags, and how its answers are validated."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lightning_app.language.model import LanguageModel, Question
from lightning_app.taxonomy.build.candidates import senses_from_description
from lightning_app.taxonomy.senses import Sense, kind_of
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.spellings import split_name, stems
from lightning_app.taxonomy.words.vocabulary import distinct

# Each aspect is a separate question, because small models cannot follow a list of instructions.
ASPECTS = (
    "what {} looks like",
    "the usual colors of {}",
    "the shape and parts of {}",
    "how to recognize {} in a photo",
    "where {} is usually seen",
    "a typical photo of {}",
)
_SENTENCE = re.compile(r"[\s*\"]*(\w.*?[.!])(?:[\s*\"]|$)")
_NOT_A_DESCRIPTION = re.compile(r"\b(I|[Ss]orry|Sure|AI|sentence)\b|[<>{}?]|://")
_MIN_WORDS, _MAX_WORDS = 4, 45  # The text tower reads 64 tokens.
_IS_A = re.compile(r" (?:is|are) (?:an? |the )?(?:(?:type|kind|breed|species|brand) of )?(.+)")
_CLAUSE = re.compile(
    r"[,;.(]| (?:that|which|who|or|and|[a-z]+(?:ed|ing|own) (?:of|by|to|in|for))\b"
)
_NOT_A_THING = re.compile(r"\b(not|no|unknown|term|word|phrase|name|acronym|abbreviation)\b")


class Edge(NamedTuple):
    """A child-parent link to check, by tag name."""

    child: str
    parent: str
    neighbours: Sequence[str] = ()  # nearby tags in the user's list, to show the child's sense


# Small models say yes to every edge. A model is trusted only if it answers at least
# `MIN_CORRECT` of these correctly.
KNOWN_EDGES = {
    Edge("trout", "fish"): True,
    Edge("tulip", "tree"): False,
    Edge("canoe", "boat"): True,
    Edge("dolphin", "fish"): False,
    Edge("sleeve", "garment part"): True,
    Edge("violin", "furniture"): False,
    Edge("cheddar", "dairy product"): True,
    Edge("sea horse", "horse"): False,
    Edge("crane", "bird", ("heron", "stork", "egret")): True,
    Edge("crane", "bird", ("bulldozer", "forklift", "excavator")): False,
}
MIN_CORRECT = 9


def check_edges(model: LanguageModel, edges: Sequence[Edge]) -> list[bool | None]:
    """Return whether the model accepts each edge, or None where it gave no valid answer."""
    probabilities = model.confirm([Question(_edge_prompt(edge)) for edge in edges])
    return [None if probability is None else probability >= 0.5 for probability in probabilities]


def _edge_prompt(edge: Edge) -> str:
    beside = f" It is listed beside {', '.join(edge.neighbours)}." if edge.neighbours else ""
    return (
        f'A photo library has the tag "{edge.child}".{beside} '
        f'Does it belong in the category "{edge.parent}"?'
    )


def place_names(model: LanguageModel, names: Sequence[str]) -> list[Sense | None]:
    """Return a sense for each name under the parent that the model suggests, or None.

    Even a small model can define a word, although it cannot pick from a list or follow a format. So
    the model is asked for a definition, and the category named there becomes the parent.
    """
    questions = [
        Question(f'What kind of thing is "{name}"? Answer in one short sentence.') for name in names
    ]
    return [
        parent and kind_of(name, parent, "the language model")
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


def write_descriptions(model: LanguageModel, tags: Sequence[Tag]) -> list[tuple[str, ...]]:
    """Return up to six distinct, valid sentences about each tag (HiTag, appendix B.3)."""
    questions = [Question(_description_prompt(tag, aspect)) for tag in tags for aspect in ASPECTS]
    answers = model.write(questions, _parse_sentence, 56)
    groups = (
        answers[start : start + len(ASPECTS)] for start in range(0, len(answers), len(ASPECTS))
    )
    return [
        tuple(distinct(each for each in sentences if each and _mentions_tag(each, tag)))
        for tag, sentences in zip(tags, groups, strict=True)
    ]


def _mentions_tag(sentence: str, tag: Tag) -> bool:
    """Return whether the sentence names the tag. It must, as it represents the tag in scoring."""
    return any(
        words <= stems(sentence) if (words := stems(name)) else name.lower() in sentence.lower()
        for name in split_name(tag.name)[0]
    )


def _description_prompt(tag: Tag, aspect: str) -> str:
    name = f'"{tag.name}"'
    meaning = f"{name} means: {tag.definition}.\n" if tag.definition else ""
    return f"{meaning}Describe {aspect.format(name)}, in one short sentence that names it."


def _parse_sentence(reply: str) -> str:
    """Return the reply's first sentence. Raise ValueError if it is not a usable description."""
    if not (first := _SENTENCE.match(reply)):
        raise ValueError("it has no complete sentence")
    sentence = first[1].replace('"', "").replace("*", "")
    words = sentence.split()
    if not _MIN_WORDS <= len(words) <= _MAX_WORDS or len(set(words)) < len(words) / 2:
        raise ValueError("it is too short, too long or repetitive")
    if _NOT_A_DESCRIPTION.search(sentence) or not sentence.isprintable():
        raise ValueError("it is not a description")
    return sentence
