"""Spelling variants, singulars and head words, for looking up a typed name in a dictionary."""

import re
import unicodedata
from functools import cache

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.wordnet import normalise

_PLURALS = [("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("people", "person")]
_TRAILING_PHRASE = re.compile(r" (?:of|with|without|in|on|at|for|from|by|under|over|near|and) .*")


def split_name(name: str) -> tuple[list[str], str]:
    """Split a name into synonyms and a qualifier (empty if there is none).

    For example, "couch/sofa (seat)" gives (["couch", "sofa"], "seat").
    """
    text = name.replace("_", " ").strip().removeprefix("#")
    qualified = re.fullmatch(r"(.+?) ?\(([^()]+)\)", text)
    text, qualifier = qualified.groups() if qualified else (text, "")
    parts = [part.strip() for part in re.split(r"[,;/]", text)]
    return [part for part in parts if normalise(part)] or [name], qualifier


def variants(name: str) -> list[str]:
    """Return the spellings of `name` to look up, in order of preference.

    The name as typed comes first. The others drop accents, camel case, a possessive or an article,
    or join two words into one.
    """
    letters = unicodedata.normalize("NFKD", name.replace("’", "'").replace(" & ", " and "))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    forms = [name, plain, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain), plain.replace("'s ", " ")]
    forms.append(re.sub(r"(?i)^(an?|the) ", "", plain))
    if len(words := normalise(plain).split()) == 2:
        forms.append("".join(words))
    return list(dict.fromkeys(form for form in forms if normalise(form)))


def singulars(name: str) -> list[str]:
    """Return candidate singular forms of `name`. Most are not real words and match nothing."""
    text = name.lower()
    last = re.split(r"[ -]", text)[-1]
    forms = [text.removesuffix(last) + singular for singular in _irregular_plurals().get(last, [])]
    forms += [text.removesuffix(end) + new for end, new in _PLURALS if text.endswith(end)]
    if text.endswith("s") and not text.endswith("ss") and len(text) > 2:
        forms.append(text[:-1])
    if re.search(r"(s|x|z|ch|sh|o)es$", text):
        forms.append(text[:-2])
    return [form for form in dict.fromkeys(forms) if form != text]


def subject(name: str) -> str:
    """Return a phrase up to its first preposition or "and": "dog" for "dog on a beach"."""
    return _TRAILING_PHRASE.sub("", name)


def heads(name: str) -> list[str]:
    """Return the endings of a phrase's subject, longest first, excluding the phrase itself.

    For example, "old oak door with bolts" gives "old oak door", "oak door" and "door".
    """
    whole = normalise(name)
    words = subject(whole).split()
    endings = (" ".join(words[start:]) for start in range(len(words)))
    return [ending for ending in endings if ending != whole and re.search("[a-z]{2}", ending)]


def genus(definition: str) -> str:
    """Return the category that a definition names: "a dog" for "a dog that herds sheep"."""
    text = re.sub(r"^.*?\b(kind|type|sort|breed|species|any|piece) of ", "", definition.lower())
    return subject(re.split(r"[,;.(]| (?:that|which|who|used|made|having) ", text)[0])


def stems(text: str) -> set[str]:
    """Return the stems of a text's words, so that "birds" matches "bird" and "cutting" "cut"."""
    return {_stem(word) for word in re.findall(r"[a-z]{3,}", text.lower())}


@cache
def _stem(word: str) -> str:
    """Remove a common suffix, then undouble the last letter: "cutting", "cutt", "cut"."""
    stem = re.sub(r"(?<=...)(ing|ed|ies|es|e|y|(?<!s)s)$", "", word)
    return re.sub(r"(?<=..)(.)\1$", r"\1", stem)


@cache
def _irregular_plurals() -> dict[str, list[str]]:
    """Map each irregular plural in WordNet to its singular forms."""
    with wordnet.wordnet().open("noun.exc") as lines:
        return {plural: forms for plural, *forms in map(str.split, lines)}
