"""Reading a search sentence: what it asks for, what it excludes, and the user's names in it."""

import re
import unicodedata
from collections.abc import Iterable

from lightning_app.errors import InputError

# A negation reaches to the next comma or preposition: "a man without a hat on a bike".
_NEGATION = re.compile(
    r"(?:(?<!\S)(?:with|and|but|is|are) )?(?<![^ ,(])(?:no|not|without|except|excluding) (?!\d)"
    r"(?P<phrase>.+?)(?=[,;)]| (?:in|on|at|near|by|with|but|no|not|without) |$)",
    re.IGNORECASE,
)
_CONJUNCTION = re.compile(r" (?:or|nor|and)(?: |$)", re.IGNORECASE)
_QUOTED = r'["“„][^"“”]+["“”]'
_JOINER = "\n"  # Joins the words of a name or a quotation. A clean query has no line break.


def parse_sentence(text: str, names: Iterable[str]) -> tuple[str, list[str], dict[str, bool]]:
    """Split a sentence at its English negations, except inside quotes and the user's `names`.

    Returns:
        The sentence without its negations, which may be empty; the negated phrases; and for each
        name that it mentions, whether that name is wanted.
    """
    text, patterns = clean_query(text), {}
    for name in sorted(names, key=len, reverse=True):  # `Rex junior` is found before `Rex`.
        words = list(map(re.escape, re.split(r"[\s_]+", unicodedata.normalize("NFC", name))))
        text = _joined(_whole_words("[ _]".join(words)), text)
        patterns[name] = _whole_words(f"[_{_JOINER}]".join(words))
    text = _joined(_QUOTED, text)
    negated = (_CONJUNCTION.split(match["phrase"]) for match in _NEGATION.finditer(text))
    unwanted = [phrase for phrases in negated for phrase in phrases if phrase]
    wanted = _NEGATION.sub("", text).strip(" ,;") if unwanted else text
    mentioned = {
        name: is_wanted
        for phrase, is_wanted in [(wanted, True), *((it, False) for it in unwanted)]
        for name, pattern in patterns.items()
        if re.search(pattern, phrase)
    }
    return " ".join(wanted.split()), [" ".join(it.split()) for it in unwanted], mentioned


def clean_query(text: str) -> str:
    """Compose a query's accents and collapse its white space. Raise `InputError` if it is empty."""
    if any(unicodedata.category(character) == "Cs" for character in text):
        raise InputError("The query is not valid Unicode: set your terminal's encoding to UTF-8.")
    if not (words := unicodedata.normalize("NFC", text).split()):
        raise InputError('The query is empty: say what to find, such as "a dog on a beach".')
    return " ".join(words)


def _whole_words(pattern: str) -> str:
    return rf"(?i)(?<![\w{_JOINER}]){pattern}(?![\w{_JOINER}])"


def _joined(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda match: match[0].replace(" ", _JOINER), text)
