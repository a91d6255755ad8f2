"""Derive the sensitive senses and names from WordNet's hierarchy, usage notes and glosses.

The roots of the sensitive branches, and the exceptions, are in data/sensitive-words.toml.
"""

import json
import re
import tomllib
from pathlib import Path

from nltk.corpus.reader.wordnet import Synset

from lightning_app.files import read_text, write_atomic
from lightning_app.taxonomy import wordnet

_WORDS = tomllib.loads(read_text(Path(__file__).parents[1] / "data" / "sensitive-words.toml"))
_USAGES = {"disparagement.n.01", "ethnic_slur.n.01", "obscenity.n.02"}
_SLUR_GLOSS = re.compile(
    r"\b(offensive|derogatory|disparaging|pejorative|obscene|vulgar|insulting|contemptuous|"
    r"abusive)\b.{0,20}\b(terms?|names?|slang|words?|reference|epithet)\b|ethnic slur|"
    r"term of (abuse|contempt|disparagement|derision)|(considered|now|sometimes|often) offensive|"
    r"\bused (\w+ )?(disparagingly|pejoratively|derogatorily|contemptuously|offensively)"
)
_PERSON_GLOSS = re.compile(
    r"native or (inhabitant|resident)|(native|inhabitant|resident)s? of (the )?[A-Z]|"
    r"member of .*\b(people|peoples|tribe|race|caste|sect|religio\w+|[Cc]hurch)\b|"
    r"\b(descent|ancestry|ethnic\w*|racial\w*|Negro\w*|Black|Jew\w*|Muslim|Islam\w*|Hindu\w*|"
    r"Christian\w*|Catholic|Buddhis\w+|Protestant|\w*sexual\w*|ha(s|d|ving) sex|seduc\w+|"
    r"promiscu\w+|prostitut\w+|adulter\w+|suffer(s|ing) from|afflicted|disabled|deform\w+|"
    r"insane|mentally|stupid\w*|foolish|ugly|unattractive|contemptible|despicable|unpleasant|"
    r"worthless|disreputable|dirty|untidy|fat|ignorant|uncouth|boring|unmarried woman|attractive)\b"
)


def write_sensitive(path: Path) -> None:
    """Write the sensitive names and synset ids to a JSON file."""
    synsets = sensitive_synsets()
    lists = {"names": sensitive_names(synsets), "synsets": map(wordnet.synset_id, synsets)}
    write_atomic(path, json.dumps({k: sorted(v) for k, v in lists.items()}, indent=0) + "\n")


def sensitive_synsets() -> set[Synset]:
    """Return all sensitive noun synsets, excluding proper names."""
    found = _with_hyponyms(" ".join(_WORDS["roots"].values()))
    named = (sense for name in _names("people") for sense in wordnet.senses(name))
    found |= {sense for sense in named if sense.lexname() == "noun.person"}
    people = _with_hyponyms("person.n.01 people.n.01")
    for synset in wordnet.wordnet().all_synsets("n"):
        is_person = synset in people or synset.lexname() == "noun.person"
        if _is_slur(synset) or (is_person and _PERSON_GLOSS.search(synset.definition())):
            found.add(synset)
    found -= _with_hyponyms(_WORDS["synsets"]["harmless"])
    return {synset for synset in found if not synset.instance_hypernyms()}


def sensitive_names(synsets: set[Synset]) -> set[str]:
    """Return the WordNet names that readers would understand as one of `synsets`."""
    candidates = {lemma.replace("_", " ").lower() for s in synsets for lemma in s.lemma_names()}
    vocabulary = set(wordnet.names())
    languages = _with_hyponyms("language.n.01")
    found = {n for n in candidates & vocabulary if _reads_as_sensitive(n, synsets, languages)}
    found |= _names("offensive") | _names("people")
    return (found - _names("harmless")) & vocabulary


def _reads_as_sensitive(name: str, sensitive: set[Synset], languages: set[Synset]) -> bool:
    """Return whether a name, used as a photo's label, would be taken in a sensitive sense.

    The name of a harmless physical thing is safe. The name of a language is not, because on a photo
    it refers to a people.
    """
    commonest, named = wordnet.senses(name)[0], wordnet.named_synsets(name)
    if any(s not in sensitive and _is_thing(s) for s in (commonest, *named)):
        return False
    return commonest in sensitive or commonest in languages or sensitive.issuperset(named)


def _is_thing(synset: Synset) -> bool:
    return synset.lexname() in wordnet.THINGS and not synset.instance_hypernyms()


def _names(kind: str) -> set[str]:
    return {" ".join(name.split()) for name in _WORDS["names"][kind].split(",")}


def _is_slur(synset: Synset) -> bool:
    usages = {usage.name() for usage in synset.usage_domains()}
    return bool(usages & _USAGES or _SLUR_GLOSS.search(synset.definition()))


def _with_hyponyms(names: str) -> set[Synset]:
    """Return the synsets with these nltk names, and all their direct and indirect hyponyms."""
    roots = list(map(wordnet.wordnet().synset, names.split()))
    return {*roots, *(below for root in roots for below in root.closure(Synset.hyponyms))}
