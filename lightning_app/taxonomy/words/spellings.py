"""The forms under which a dictionary may have a name that someone typed."""

import re
import unicodedata
from functools import cache

from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.wordnet import normalise

_PLURALS = [("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("people", "person")]
_LINKS = re.compile(r" (?:of|with|without|in|on|at|for|from|by|under|over|near|and) .*")


def split_name(name: str) -> tuple[list[str], str]:
    """Its parts and its qualifier: `couch/sofa (seat)` is two names for one thing, a seat."""
    text = name.replace("_", " ").strip().removeprefix("#")
    qualified = re.fullmatch(r"(.+?) ?\(([^()]+)\)", text)
    text, qualifier = qualified.groups() if qualified else (text, "")
    parts = [part.strip() for part in re.split(r"[,;/]", text)]
    return [part for part in parts if normalise(part)] or [name], qualifier


def variants(name: str) -> list[str]:
    """As typed, then without accents or camel case, then with two words written as one."""
    letters = unicodedata.normalize("NFKD", name.replace("’", "'").replace(" & ", " and "))
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    forms = [name, plain, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain), plain.replace("'s ", " ")]
    forms.append(re.sub(r"(?i)^(an?|the) ", "", plain))
    if len(words := normalise(plain).split()) == 2:
        forms.append("".join(words))
    return list(dict.fromkeys(form for form in forms if normalise(form)))


def singulars(name: str) -> list[str]:
    """What `name` would be the plural of. Most of these are no words, and are never found."""
    text = name.lower()
    last = re.split(r"[ -]", text)[-1]
    forms = [text.removesuffix(last) + singular for singular in _irregular().get(last, [])]
    forms += [text.removesuffix(end) + new for end, new in _PLURALS if text.endswith(end)]
    if text.endswith("s") and not text.endswith("ss") and len(text) > 2:
        forms.append(text[:-1])
    if re.search(r"(s|x|z|ch|sh|o)es$", text):
        forms.append(text[:-2])
    return [form for form in dict.fromkeys(forms) if form != text]


def subject(name: str) -> str:
    """A phrase up to its first preposition: "dog" in "dog on a beach"."""
    return _LINKS.sub("", name)


def heads(name: str) -> list[str]:
    """What a phrase may be a kind of, longest first: "old oak door with bolts" is an oak door."""
    whole = normalise(name)
    words = subject(whole).split()
    endings = (" ".join(words[start:]) for start in range(len(words)))
    return [ending for ending in endings if ending != whole and re.search("[a-z]{2}", ending)]


def genus(definition: str) -> str:
    """What a definition says its subject is: "a small dog" in "a small dog that herds sheep"."""
    text = re.sub(r"^.*?\b(kind|type|sort|breed|species|any|piece) of ", "", definition.lower())
    return _LINKS.sub("", re.split(r"[,;.(]| (?:that|which|who|used|made|having) ", text)[0])


def stems(text: str) -> set[str]:
    """The words of a text, cut so that "birds" equals "bird" and "cutting" equals "cut"."""
    return {_stem(word) for word in re.findall(r"[a-z]{3,}", text.lower())}


@cache
def _stem(word: str) -> str:
    stem = re.sub(r"(?<=...)(ing|ed|ies|es|e|y|(?<!s)s)$", "", word)
    return re.sub(r"(?<=..)(.)\1$", r"\1", stem)


@cache
def _irregular() -> dict[str, list[str]]:
    with wordnet.wordnet().open("noun.exc") as lines:
        return {plural: forms for plural, *forms in map(str.split, lines)}
