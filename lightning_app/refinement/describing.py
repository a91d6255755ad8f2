"""Generate descriptions of six aspects of each tag (HiTag, appendix B.3)."""

import re
from collections.abc import Sequence

from lightning_app.language.model import LanguageModel, Question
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


def write_descriptions(model: LanguageModel, tags: Sequence[Tag]) -> list[tuple[str, ...]]:
    """Return up to six sentences per tag, omitting invalid, repeated and off-topic ones."""
    questions = [Question(_prompt(tag, aspect)) for tag in tags for aspect in ASPECTS]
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


def _prompt(tag: Tag, aspect: str) -> str:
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
