"""Scoring and assignment of names to clusters, from the clusters' mean image embeddings.

N is the number of images, K of clusters, and S of names on a shortlist. D is the embedding width. A
name is an index into the vocabulary. Its score is its cosine similarity to the images plus its
prior.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lightning_app.discovery.levels import disagreement, prefer_entry_level
from lightning_app.discovery.matching import NAMELESS, match_names
from lightning_app.discovery.phrases import QUALIFIERS, propose_phrases
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.problem import Problem
from lightning_app.discovery.tuning import Tuning
from lightning_app.vectors.kmeans import cluster_means
from lightning_app.vectors.neighbours import best_matches

_SHORTLIST_LENGTH = 16
_SHORTLIST_ENTRY_WORDS = 12  # entry-level words, such as `dog`, that are added to a shortlist
_SEARCH_FACTOR = 3  # Search this many times the shortlist's length, as some names may be excluded.
_MAX_RERANKED_PER_CLUSTER = 4
_RERANK_MARGIN = 0.01  # Only names this close to the best are reranked.
_EXCLUDED_PRIOR = -0.02  # replaces an excluded name's prior of -inf when it is a clustering feature
_MISLEADING_MARGIN = 0.03  # A name that scores this close to a label, on its images, is penalised.
_MAX_RERANKED = 400  # Each needs a few texts, and a CPU encodes 10 to 25 texts a second.


@dataclass
class Shortlist:
    """Each cluster's likeliest names, sorted best first. An excluded name scores -inf."""

    names: Tensor  # [K, S]
    scores: Tensor  # [K, S]

    def __post_init__(self) -> None:
        self.scores, order = self.scores.sort(dim=1, descending=True, stable=True)
        self.names = self.names.gather(1, order)


class Namer:
    """Scores the vocabulary's names against images, and assigns names to clusters.

    Embeddings are centred by subtracting `offset`, a share of the collection's mean, because a name
    that matches every image does not distinguish the clusters.
    """

    def __init__(self, problem: Problem, tuning: Tuning) -> None:
        self.problem = problem
        self.lexicon = problem.lexicon
        self.tuning = tuning
        self.offset = tuning.centring * problem.embeddings.mean

    def for_clustering(self) -> "Namer":
        """Return the namer that moves images between clusters, which uses any `estimates`."""
        if (estimates := self.problem.estimates) is None:
            return self
        return Namer(replace(self.problem, embeddings=estimates, estimates=None), self.tuning)

    def means(self, clusters: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return the centred mean embedding [K, D] of each cluster.

        `clusters` holds the cluster of every image or, if `rows` is given, of those images only.
        """
        images = self.problem.embeddings if rows is None else self.problem.embeddings[rows]
        return cluster_means(images, clusters, int(clusters.max()) + 1) - self.offset

    def affinities(self, images: Tensor, names: Tensor) -> Tensor:
        """Score centred embeddings [N, D] against names [C], giving clustering features [N, C].

        An excluded name gets a finite prior, since it still shows which images are similar.
        """
        priors = self._priors(names).nan_to_num(neginf=_EXCLUDED_PRIOR)
        return images @ self.lexicon.vectors[names].T + priors

    def score_names(self, means: Tensor, names: Tensor) -> Tensor:
        """Score each cluster's mean [K, D] against its own names [K, S], giving [K, S]."""
        return torch.einsum("kd,ksd->ks", means, self.lexicon.vectors[names]) + self._priors(names)

    def text_scores(self, vectors: Tensor, rows: Tensor) -> Tensor:
        """Return weighted similarities [R, K] of the images in `rows` to name vectors [K, D]."""
        return (self.tuning.text * (self.problem.embeddings[rows] - self.offset)) @ vectors.T

    def shortlist(self, means: Tensor, length: int = _SHORTLIST_LENGTH) -> Shortlist:
        """Return the `length` names that are most similar to each of the means [K, D]."""
        # Successive steps often ask about the same clusters, and the search is slow.
        last = self.lexicon.last_search
        if not (last and last["length"] == length and last["means"].equal(means)):
            names = best_matches(means, self.lexicon.vectors, length)
            last.update(length=length, means=means, names=names)
        return Shortlist(last["names"], self.score_names(means, last["names"]))

    def candidates(self, clusters: Tensor) -> Shortlist:
        """Return the shortlist of each cluster in `clusters` [N].

        With a `PlainLexicon`, it includes entry-level words, which get an advantage over more
        specific names.
        """
        means, lexicon = self.means(clusters), self.lexicon
        if not isinstance(lexicon, PlainLexicon):
            return self.shortlist(means)
        entry = clusters.new_tensor(list(lexicon.entry_words))
        words = entry[best_matches(means, lexicon.vectors[entry], _SHORTLIST_ENTRY_WORDS)]
        wide = self.shortlist(means, _SEARCH_FACTOR * _SHORTLIST_LENGTH)
        others = Shortlist(
            wide.names, wide.scores.where(~torch.isin(wide.names, entry), -torch.inf)
        )
        names = torch.cat([others.names[:, :_SHORTLIST_LENGTH], words], 1)
        word_scores = self.score_names(means, words)
        scores = torch.cat([others.scores[:, :_SHORTLIST_LENGTH], word_scores], 1)
        allowed = lexicon.vectors[names.where(scores.isfinite(), words[:, :1])]
        disagreements = disagreement(self.problem.embeddings, self.offset, clusters, allowed)
        scores = prefer_entry_level(
            lexicon, means, names, scores, clusters.bincount(), disagreements
        )
        return Shortlist(names, scores)

    def rerank(self, means: Tensor, shortlist: Shortlist, sizes: Tensor) -> Shortlist:
        """Rescore names that are close to the best with two more prompts.

        One prompt is a noisy measure of a name, and cannot distinguish its senses. The extra
        prompts are the bare name and, for WordNet's names, the name with a definition.

        Args:
            means: [K, D], the clusters' mean embeddings.
            shortlist: Their candidate names.
            sizes: [K], their numbers of images. If too many names are close, only the largest
                clusters are reranked.
        """
        close = shortlist.scores >= shortlist.scores[:, :1] - _RERANK_MARGIN
        close[:, _MAX_RERANKED_PER_CLUSTER:] = False
        close[: self.problem.known] = False
        close &= close.sum(1, keepdim=True) > 1
        order = sizes.argsort(descending=True, stable=True)
        close[order[close[order].sum(1).cumsum(0) > _MAX_RERANKED]] = False
        if not (self.tuning.rerank and close.any()):
            return shortlist
        names, queries = shortlist.names[close], means[close.nonzero()[:, 0]]
        baseline = (queries * self.lexicon.vectors[names]).sum(1)
        bare = self.lexicon.encode([self.lexicon.names[name].lower() for name in names.tolist()])
        change = (queries * bare.to(queries)).sum(1) - baseline
        if self.lexicon.from_wordnet:
            senses = self.lexicon.best_senses(names.tolist(), queries)
            defined = zip(senses, baseline.tolist(), strict=True)
            gains = [sense[1] - old if sense else 0 for sense, old in defined]
            change += baseline.new_tensor(gains)
        else:
            change *= 2
        changes = torch.zeros_like(shortlist.scores).masked_scatter(close, change)
        # Prompts differ in their mean similarity. Remove that shift, so that it does not favour the
        # names that were not reranked.
        mean_change = changes.sum(1, keepdim=True) / close.sum(1, keepdim=True).clamp(min=1)
        scores = shortlist.scores + self.tuning.rerank * (changes - mean_change) * close
        return Shortlist(shortlist.names, scores)

    def assign(self, means: Tensor, shortlist: Shortlist, sizes: Tensor) -> Tensor:
        """Give each cluster a different name [K], by linear assignment weighted by `sizes` [K].

        Labelled clusters keep their labels. A cluster whose whole shortlist went to others gets the
        unused name that is most similar to its mean in `means` [K, D].
        """
        known, k = self.problem.known, len(means)
        clusters = torch.arange(k, device=means.device)[:, None].expand_as(shortlist.names)
        allowed = (clusters >= known) & (shortlist.names >= known) & shortlist.scores.isfinite()
        weights = (shortlist.scores + 2) * sizes[:, None]
        names = match_names(clusters[allowed], shortlist.names[allowed], weights[allowed], k)
        names[:known] = clusters[:known, 0]
        for cluster in (names == NAMELESS).nonzero()[:, 0]:
            ranked = (self.lexicon.vectors @ means[cluster]).argsort(descending=True, stable=True)
            unused = ranked[~torch.isin(ranked, names)].split(1)
            usable = (name for name in unused if self._priors(name).isfinite())
            names[cluster] = next(usable, unused[0])
        return names

    def assign_phrases(
        self, means: Tensor, shortlist: Shortlist, sizes: Tensor
    ) -> tuple[Tensor, list[str]]:
        """Name the clusters as `assign` does, but let them share a name with different qualifiers.

        Returns:
            The names [K], and each cluster's qualifier, such as "on a beach" or "". The list is
            empty unless the vocabulary is a `PlainLexicon`.
        """
        if not isinstance(self.lexicon, PlainLexicon):
            return self.assign(means, shortlist, sizes), []
        # Number a phrase as name + vocabulary size × qualifier, so `assign` treats it as a name.
        count, subjects = len(self.lexicon.names), shortlist.names[:, :1]
        qualifiers, costs = propose_phrases(self.lexicon, means, subjects[:, 0])
        names = torch.cat([shortlist.names, subjects + count * qualifiers], 1)
        scores = torch.cat([shortlist.scores, shortlist.scores[:, :1] - costs], 1)
        chosen = self.assign(means, Shortlist(names, scores), sizes)
        return chosen % count, [QUALIFIERS[number] for number in (chosen // count).tolist()]

    def _priors(self, names: Tensor) -> Tensor:
        """Return the weighted prior of each name, in the shape of `names`."""
        distinct, inverse = names.unique(return_inverse=True)
        priors = self.tuning.prior * self.lexicon.priors(distinct)
        # Penalise names that match a labelled class about as well as its label does.
        if known := self.problem.known:
            similarities = self._labelled_means @ self.lexicon.vectors[distinct].T
            own = (self._labelled_means * self.lexicon.vectors[:known]).sum(1, keepdim=True)
            excess = (similarities - own + _MISLEADING_MARGIN).amax(0).clamp(min=0)
            priors -= self.tuning.misleading * excess
        return priors[inverse]

    @cached_property
    def _labelled_means(self) -> Tensor:
        """The labelled classes' centred mean embeddings [L, D]."""
        rows = ~self.problem.unlabelled
        return self.means(self.problem.labels[rows], rows)
