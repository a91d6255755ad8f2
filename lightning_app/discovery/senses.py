"""Word sense disambiguation: chooses each category's WordNet sense from its images."""

from functools import cache

from nltk.corpus.reader.wordnet import Synset
from torch import Tensor

from lightning_app.discovery.problem import Lexicon
from lightning_app.discovery.tuning import Tuning
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.sensitive import is_sensitive
from lightning_app.taxonomy.words import entry_level
from lightning_app.taxonomy.words.depictable import is_depictable
from lightning_app.taxonomy.words.spellings import singulars
from lightning_app.taxonomy.words.vocabulary import prompt

_MAX_DISAMBIGUATED = 200  # Each costs a few texts. Smaller categories take the likeliest sense.
_MAX_SENSES = 4


def choose_senses(
    lexicon: Lexicon, names: list[int], means: Tensor, tuning: Tuning
) -> list[Synset | None]:
    """Choose the sense of each name whose lemma and definition best match its images.

    `names` are those of K categories, the largest first, and `means` [K, D] are their centred mean
    embeddings. The sense is None for a name outside WordNet, and for a label that no sense matches.
    """
    options = [_options(lexicon, name) for name in names]
    senses = [next(iter(ranks), None) for ranks in options]
    # A label is checked even if it has only one sense, since it may be a pet's name. Other names
    # were chosen because they match their images.
    min_senses = [1 if name < lexicon.known else 2 for name in names]
    rows = [row for row, ranks in enumerate(options) if len(ranks) >= min_senses[row]]
    if not (rows := rows[:_MAX_DISAMBIGUATED]):
        return senses
    texts = [text for row in rows for sense in options[row] for text in _texts(sense)]
    vectors = lexicon.encode(texts).to(means).unflatten(0, (-1, 2)).mean(1)
    if lexicon.known:
        words = [prompt(word.tag.name) for word in entry_level.entry_words().values()]
        thresholds = (means @ lexicon.encode(words).to(means).T).amax(1) - tuning.label_margin
    for row, part in zip(rows, vectors.split([len(options[row]) for row in rows]), strict=True):
        priors = tuning.usual_sense * means.new_tensor(list(options[row].values()))
        score, best = (part @ means[row] + priors).max(0)
        fits = names[row] >= lexicon.known or score >= thresholds[row]
        senses[row] = list(options[row])[best] if fits else None
    return senses


def prompts(lexicon: Lexicon, name: int) -> tuple[str, str]:
    """Return two more texts for a name: the bare name, and a prompt with its usual definition.

    A name with no such definition is returned twice.
    """
    candidate = lexicon.candidates[name]
    senses = [] if lexicon.is_users or candidate.template else list(_options(lexicon, name))
    defined = prompt(f"{candidate.text}, {_meaning(senses[0])}") if senses else candidate.text
    return candidate.text, defined


def _options(lexicon: Lexicon, name: int) -> dict[Synset, float]:
    """Return a name's possible senses. Those of the default method's names must be depictable."""
    candidate = lexicon.candidates[name]
    ranks = {} if candidate.definition else _ranks(candidate.name, lexicon.sensitive)
    if name >= lexicon.known and (candidate.tier or candidate.familiarity):
        return {it: rank for it, rank in ranks.items() if is_depictable(it, lexicon.sensitive)}
    return ranks


def _texts(sense: Synset) -> tuple[str, str]:
    """Return two prompts for a sense. Both use its first lemma: `bicycle`, and not `bike`."""
    lemma = wordnet.first_lemma(sense)
    return prompt(lemma), prompt(f"{lemma}, {_meaning(sense)}")


def _meaning(sense: Synset) -> str:
    return sense.definition().partition(";")[0]


@cache
def _ranks(name: str, sensitive: bool) -> dict[Synset, float]:
    """Return how usual each of the likeliest senses of a name or its singular is, best first."""
    senses = wordnet.senses(name) + [it for form in singulars(name) for it in wordnet.senses(form)]
    node = entry_level.find(name)
    listed = None if node is None else default_tree(sensitive=True).tags[node].synset
    ranks = {
        sense: (wordnet.synset_id(sense) == listed)
        + (sense == senses[0]) / 3
        - (not is_depictable(sense, sensitive=False))
        - bool(sense.instance_hypernyms())
        for sense in senses
        if sensitive or not is_sensitive(sense)
    }
    return dict(sorted(ranks.items(), key=lambda item: -item[1])[:_MAX_SENSES])
