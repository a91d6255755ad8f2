"""Word sense disambiguation: chooses each category's WordNet sense from its images."""

from functools import cache

from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.discovery.lexicon import Lexicon
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.words import entry_level
from lightning_app.taxonomy.words.depictable import is_depictable
from lightning_app.taxonomy.words.spellings import singulars
from lightning_app.taxonomy.words.vocabulary import prompt

_MAX_DISAMBIGUATED = 200  # Each costs a few texts. Smaller categories take the likeliest sense.
_MAX_SENSES = 5
# Priors, in units of the cosine similarity between an image and a text.
_LISTED_PRIOR = 0.015  # for the sense that the default tree gives the name
_FIRST_SENSE_PRIOR = 0.005  # for WordNet's first sense
_UNDEPICTABLE_PRIOR = -0.015  # for a sense that no photo can show
_PROPER_NOUN_PRIOR = -0.015  # for a proper noun
_MAX_DEFICIT = 0.028  # by which a label's sense may score below the best entry-level word


def choose_senses(lexicon: Lexicon, names: list[int], means: Tensor) -> list[Synset | None]:
    """Choose a WordNet sense for each category's name.

    Args:
        lexicon: The vocabulary.
        names: The K categories' names, as indices into it, the largest category first.
        means: [K, D], the categories' mean image embeddings.

    Returns:
        Each name's sense. None for a name outside WordNet, and for a label that no sense matches.
    """
    is_users = [name < lexicon.known or not lexicon.from_wordnet for name in names]
    options = [
        list(_priors(lexicon.names[name], lexicon.sensitive)) if users else lexicon.senses(name)
        for name, users in zip(names, is_users, strict=True)
    ]
    senses = [next(iter(choices), None) for choices in options]
    # A label is checked even if it has only one sense, since it may be a pet's name. Other names
    # were chosen because they match their images.
    ambiguous = [
        row for row, choices in enumerate(options) if len(choices) > (names[row] >= lexicon.known)
    ]
    ambiguous = ambiguous[:_MAX_DISAMBIGUATED]
    rows = [row for row in ambiguous if not is_users[row]]
    best = lexicon.best_senses([names[row] for row in rows], means[rows])
    for row, match in zip(rows, best, strict=True):
        senses[row] = match[0] if match else None
    if rows := [row for row in ambiguous if is_users[row]]:
        chosen = _users_senses(lexicon, [names[row] for row in rows], means[rows])
        for row, sense in zip(rows, chosen, strict=True):
            senses[row] = sense
    return senses


def _users_senses(lexicon: Lexicon, names: list[int], means: Tensor) -> list[Synset | None]:
    """Choose a sense for each user-given name. A label gets None if no sense matches its images."""
    priors = [_priors(lexicon.names[name], lexicon.sensitive) for name in names]
    texts = [text for prior in priors for sense in prior for text in _texts(sense)]
    vectors = lexicon.encode(texts).to(means).unflatten(0, (-1, 2)).mean(1)
    floors = [-1.0] * len(names)
    if lexicon.known:
        words = [prompt(word.tag.name) for word in entry_level.entry_words().values()]
        floors = ((means @ lexicon.encode(words).to(means).T).amax(1) - _MAX_DEFICIT).tolist()
    chosen: list[Synset | None] = []
    parts = vectors.split(list(map(len, priors)))
    for name, prior, part, mean, floor in zip(names, priors, parts, means, floors, strict=True):
        similarities = dict(zip(prior, (part @ mean).tolist(), strict=True))
        scores = {sense: similarity + prior[sense] for sense, similarity in similarities.items()}
        best = max(scores, key=scores.__getitem__)
        chosen.append(best if name >= lexicon.known or scores[best] >= floor else None)
    return chosen


def _texts(sense: Synset) -> tuple[str, str]:
    """Return two prompts for a sense. Both use its first lemma: `bicycle`, and not `bike`."""
    lemma = wordnet.first_lemma(sense)
    return prompt(lemma), prompt(f"{lemma}, {sense.definition().partition(';')[0]}")


@cache
def _priors(name: str, sensitive: bool) -> dict[Synset, float]:
    """Return the likeliest senses of a name or its singular, best first, with their priors."""
    senses = [sense for form in (name, *singulars(name)) for sense in wordnet.senses(form)]
    node = entry_level.find(name)
    listed = None if node is None else default_tree(sensitive=True).tags[node].synset
    priors = {
        sense: _LISTED_PRIOR * (wordnet.synset_id(sense) == listed)
        + _FIRST_SENSE_PRIOR * (sense == senses[0])
        + _UNDEPICTABLE_PRIOR * (not is_depictable(sense, sensitive=False))
        + _PROPER_NOUN_PRIOR * bool(sense.instance_hypernyms())
        for sense in senses
        if sensitive or not is_sensitive(sense)
    }
    return dict(sorted(priors.items(), key=lambda item: -item[1])[:_MAX_SENSES])
