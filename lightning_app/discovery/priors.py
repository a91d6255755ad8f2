"""The prior of each name, which depends on what kind of collection it is.

The means of small groups of similar images stand in for the categories, which are not known yet.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.naming import SHORTLIST_LENGTH, Namer
from lightning_app.discovery.problem import Lexicon, Problem
from lightning_app.discovery.space import choose_sample
from lightning_app.discovery.tuning import DEFAULT_MARGIN, MARGINS, Tuning
from lightning_app.embedding.drafts import MIN_TEXTS, DraftedTexts
from lightning_app.taxonomy import wordnet
from lightning_app.taxonomy.words.vocabulary import OTHER
from lightning_app.vectors.copies import find_originals
from lightning_app.vectors.kmeans import cluster_means
from lightning_app.vectors.neighbours import best_matches
from lightning_app.vectors.rows import in_chunks

_MAX_GROUPS = 256  # that the kind of collection is judged by
_IMAGES_PER_NEIGHBOUR = 25  # In a smaller collection, even the nearest images may be unrelated.
_LISTS_OF_THINGS = {"living", "product", "dish"}  # WordNet has many more, so they get no advantage.


def fit_priors(problem: Problem, tuning: Tuning, seed: int) -> None:
    """Set the lexicon's priors, and encode its likeliest drafts exactly, both in place."""
    lexicon, offset = problem.lexicon, Namer(problem, tuning).offset
    candidates, priors = lexicon.candidates, lexicon.priors
    priors[:] = priors.new_tensor(
        [tuning.tier * it.tier + tuning.familiarity * it.familiarity for it in candidates]
    )
    if lexicon.drafts or any(it.tier for it in candidates):
        sample = problem.subset(choose_sample(problem, 0, seed))
        images = sample.embeddings[find_originals(sample.views, sample.labels).unique()]
        unit = F.normalize(images - problem.embeddings.mean)
        size = 1 + min(tuning.neighbours, len(images) // _IMAGES_PER_NEIGHBOUR)
        neighbours = best_matches(unit, unit, size)
        if lexicon.drafts:
            _encode_likely_names(lexicon.drafts, lexicon.known, images[neighbours].mean(1) - offset)
        else:
            groups = images[neighbours[:: math.ceil(len(images) / _MAX_GROUPS)]] - offset
            _adapt_to_collection(lexicon, groups, tuning)
    if lexicon.is_users and len(candidates) > MIN_TEXTS:  # So long a list has mostly rare names.
        nouns = set(map(wordnet.normalise, wordnet.wordnet().all_lemma_names("n")))
        is_noun = [wordnet.normalise(name) in nouns for name in lexicon.names]
        priors += tuning.familiarity * priors.new_tensor(is_noun)
    if problem.known:
        rows = ~problem.unlabelled
        means = cluster_means(problem.embeddings[rows], problem.labels[rows])
        # Penalise names that fit a labelled class, so that its other images keep the label.
        margins = _margins_over_labels(lexicon.vectors, means - offset)
        priors -= tuning.rival * (margins + tuning.label_margin).clamp(min=0)


def _adapt_to_collection(lexicon: Lexicon, groups: Tensor, tuning: Tuning) -> None:
    """Favour the lists that describe `groups` [G, M, D] of M similar images each.

    If similar images disagree on their names, the collection is one of mixed, everyday photos.
    Entry-level words, such as `dog` for `beagle`, are then favoured instead.
    """
    candidates, vectors, priors = lexicon.candidates, lexicon.vectors, lexicon.priors
    similarities = groups.mean(1) @ vectors.T
    best, names = (similarities + priors).topk(min(SHORTLIST_LENGTH, len(vectors)))
    each_image = groups @ vectors[names].mT + priors[names][:, None]
    disagreement = (each_image.amax(2).mean(1) - best[:, 0]).mean()
    mixing = (disagreement - tuning.mixed_from) / (tuning.mixed_to - tuning.mixed_from)
    mixing = mixing.clamp(0, 1) * (lexicon.aspect == "subject")

    # A listed name gains by the share of the groups that its list describes.
    posterior = (best / tuning.name_temperature).softmax(1)
    shares = torch.zeros_like(priors)
    for topic in {topic for it in candidates for topic in it.topics} - _LISTS_OF_THINGS:
        is_listed = priors.new_tensor([topic in it.topics for it in candidates])
        shares = shares.maximum(is_listed * (posterior * is_listed[names]).sum(1).mean())
    priors += tuning.topic * shares
    zipfs = priors.new_tensor([it.zipf for it in candidates])
    entry_priors = tuning.familiarity + tuning.entry_level + tuning.frequency * (zipfs - 4)
    priors[:] = priors.lerp(entry_priors, mixing * (zipfs > 0))
    # By colour, red cars and red apples belong together, and so do all dogs in a mixed collection.
    lexicon.is_broad[:] = ((zipfs > 0) & (mixing > 0.5)) | (lexicon.aspect != "subject")
    if lexicon.aspect != "subject":
        fallback = "photograph" if lexicon.aspect == "kind" else OTHER
        margins = priors.new_tensor([name == fallback for name in lexicon.names])
        margins *= MARGINS.get(lexicon.aspect, DEFAULT_MARGIN)
        priors[:] = (priors.median() + tuning.basic + margins).where(lexicon.is_basic, priors)

    # Of the prompts for one name, keep the one that matches some group best.
    ranked = (similarities.amax(0) + priors).argsort(stable=True).tolist()
    best_rows = {lexicon.names[row]: row for row in ranked}
    priors[[row for row in ranked if row != best_rows[lexicon.names[row]]]] = -torch.inf


def _encode_likely_names(drafts: DraftedTexts, known: int, means: Tensor) -> None:
    """Replace the drafts of the labels, and of the two best names of each of `means` [G, D].

    An exact embedding can score lower than its draft, which lets other names rise. So this repeats
    until all the best names are exact, and a rerun then has nothing to encode.
    """
    drafts.make_exact(torch.arange(known))
    while drafts.make_exact(best_matches(means, drafts.vectors, 2).flatten()):
        pass


def _margins_over_labels(vectors: Tensor, means: Tensor) -> Tensor:
    """Return the most [V] by which each name outscores a label on its class's mean, of [L, D]."""
    own = (means * vectors[: len(means)]).sum(1)
    return torch.cat([(part @ means.T - own).amax(1) for part in in_chunks(vectors, means)])
