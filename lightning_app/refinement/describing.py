"""Has a model describe each tag from six sides (HiTag, appendix B.3)."""

import re
from collections.abc import Sequence

from lightning_app.language.model import LanguageModel, Question
from lightning_app.taxonomy.tree import Tag
from lightning_app.taxonomy.words.spellings import split_name, stems
from lightning_app.taxonomy.words.vocabulary import distinct

# A question for each, as small models cannot keep to a list.
SIDES = (
    "what {} looks like",
    "the usual colors of {}",
    "the shape and parts of {}",
    "how to recognize {} in a photo",
    "where {} is usually seen",
    "a typical photo of {}",
)
_SENTENCE = re.compile(r"[\s*\"]*(\w.*?[.!])(?:[\s*\"]|$)")
_CHATTER = re.compile(r"\b(I|[Ss]orry|Sure|AI|sentence)\b|[<>{}?]|://")
_FEWEST_WORDS, _MOST_WORDS = 4, 45  # The text tower reads 64 tokens.


def write_descriptions(model: LanguageModel, tags: Sequence[Tag]) -> list[tuple[str, ...]]:
    """Up to six sentences for each tag. Any that fails, repeats or strays is left out."""
    questions = [Question(_prompt(tag, side)) for tag in tags for side in SIDES]
    answers = model.write(questions, _sentence, 56)
    groups = (answers[start : start + len(SIDES)] for start in range(0, len(answers), len(SIDES)))
    return [
        tuple(distinct(each for each in sentences if each and _is_about(each, tag)))
        for tag, sentences in zip(tags, groups, strict=True)
    ]


def _is_about(sentence: str, tag: Tag) -> bool:
    """A sentence stands for its tag when images are scored, so it must name it."""
    return any(
        words <= stems(sentence) if (words := stems(name)) else name.lower() in sentence.lower()
        for name in split_name(tag.name)[0]
    )


def _prompt(tag: Tag, side: str) -> str:
    name = f'"{tag.name}"'
    meaning = f"{name} means: {tag.definition}.\n" if tag.definition else ""
    return f"{meaning}Describe {side.format(name)}, in one short sentence that names it."


def _sentence(reply: str) -> str:
    if not (first := _SENTENCE.match(reply)):
        raise ValueError("it has no whole sentence")
    sentence = first[1].replace('"', "").replace("*", "")
    words = sentence.split()
    if not _FEWEST_WORDS <= len(words) <= _MOST_WORDS or len(set(words)) < len(words) / 2:
        raise ValueError("it is too short, too long or repetitive")
    if _CHATTER.search(sentence) or not sentence.isprintable():
        raise ValueError("it is not a description")
    return sentence
