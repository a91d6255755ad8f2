"""Names for clusters, from their mean images."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lightning_app.discovery.kmeans import cluster_means
from lightning_app.discovery.matching import NAMELESS, match_names
from lightning_app.discovery.problem import Problem, best_matches
from lightning_app.discovery.tuning import Tuning

_SHORTLIST = 16
_CONTESTED, _MARGIN = 4, 0.01  # At most this many names, this close to the best, are reranked.
_RIVAL = 0.03  # A name this close to the right one, on labelled images, is its rival.
_MOST_RERANKED = 400  # Each costs a few texts, and the text tower does 10 to 25 a second on a CPU.


@dataclass
class Shortlist:
    """Each cluster's likeliest names, best first."""

    names: Tensor  # [K, S]
    scores: Tensor  # [K, S]

    def __post_init__(self) -> None:
        self.scores, order = self.scores.sort(dim=1, descending=True, stable=True)
        self.names = self.names.gather(1, order)


class Namer:
    """Scores names against images. A name that fits the whole collection tells nothing apart."""

    def __init__(self, problem: Problem, tuning: Tuning) -> None:
        self.problem = problem
        self.lexicon = problem.lexicon
        self.tuning = tuning
        self.offset = tuning.centring * problem.images.mean

    def means(self, clusters: Tensor, rows: Tensor | None = None) -> Tensor:
        """[K, D], for the clusters of the images in `rows`."""
        images = self.problem.images if rows is None else self.problem.images[rows]
        return cluster_means(images, clusters, int(clusters.max()) + 1) - self.offset

    def scores(self, means: Tensor, names: Tensor) -> Tensor:
        """[K, C], for means [K, D] and names [C]."""
        return means @ self.lexicon.vectors[names].T + self._priors(names)

    def own_scores(self, means: Tensor, names: Tensor) -> Tensor:
        """[K, S], for means [K, D] that each have their own names [K, S]."""
        return torch.einsum("kd,ksd->ks", means, self.lexicon.vectors[names]) + self._priors(names)

    def evidence(self, names: Tensor, rows: Tensor) -> Tensor:
        """[R, K]: what the clusters' name vectors [K, D] say of where these images belong."""
        return (self.tuning.text * (self.problem.images[rows] - self.offset)) @ names.T

    def shortlist(self, means: Tensor, length: int = _SHORTLIST) -> Shortlist:
        names = best_matches(means, self.lexicon.vectors, length)
        return Shortlist(names, self.own_scores(means, names))

    def rerank(self, means: Tensor, shortlist: Shortlist, sizes: Tensor) -> Shortlist:
        """Try close rivals in two more wordings, bare and with a definition, largest cluster first.

        One wording is a noisy measure of a name, and cannot tell a name's senses apart.
        """
        contested = shortlist.scores >= shortlist.scores[:, :1] - _MARGIN
        contested[:, _CONTESTED:] = False
        contested[: self.problem.known] = False
        contested &= contested.sum(1, keepdim=True) > 1
        order = sizes.argsort(descending=True, stable=True)
        contested[order[contested[order].sum(1).cumsum(0) > _MOST_RERANKED]] = False
        if not (self.tuning.rerank and contested.any()):
            return shortlist
        names, queries = shortlist.names[contested], means[contested.nonzero()[:, 0]]
        usual = (queries * self.lexicon.vectors[names]).sum(1)
        bare = self.lexicon.encode([self.lexicon.names[name].lower() for name in names.tolist()])
        change = (queries * bare.to(queries)).sum(1) - usual
        if self.lexicon.from_wordnet:
            senses = self.lexicon.best_senses(names.tolist(), queries)
            defined = zip(senses, usual.tolist(), strict=True)
            change += usual.new_tensor([sense[1] - old if sense else 0 for sense, old in defined])
        else:
            change *= 2
        changes = torch.zeros_like(shortlist.scores).masked_scatter(contested, change)
        # The wordings differ in their level, which must not favour the names that were not tried.
        level = changes.sum(1, keepdim=True) / contested.sum(1, keepdim=True).clamp(min=1)
        scores = shortlist.scores + self.tuning.rerank * (changes - level) * contested
        return Shortlist(shortlist.names, scores)

    def assign(self, means: Tensor, shortlist: Shortlist, sizes: Tensor) -> Tensor:
        """[K]: a different name for each cluster. The labelled clusters keep their own."""
        known, k = self.problem.known, len(means)
        clusters = torch.arange(k, device=means.device)[:, None].expand_as(shortlist.names)
        offered = (clusters >= known) & (shortlist.names >= known)
        weights = (shortlist.scores + 2) * sizes[:, None]
        names = match_names(clusters[offered], shortlist.names[offered], weights[offered], k)
        names[:known] = clusters[:known, 0]
        for cluster in (names == NAMELESS).nonzero()[:, 0]:  # Its whole shortlist was taken.
            cosines = self.lexicon.vectors @ means[cluster]
            names[cluster] = cosines.index_fill(0, names[names != NAMELESS], -torch.inf).argmax()
        return names

    def _priors(self, names: Tensor) -> Tensor:
        distinct, places = names.unique(return_inverse=True)
        priors = self.tuning.prior * self.lexicon.priors(distinct)
        if self.problem.known:  # A name that rivals a labelled class's own is known to mislead.
            fits = self._labelled @ self.lexicon.vectors[distinct].T
            own = (self._labelled * self.lexicon.vectors[: self.problem.known]).sum(1, keepdim=True)
            priors -= self.tuning.misleading * (fits - own + _RIVAL).amax(0).clamp(min=0)
        return priors[places]

    @cached_property
    def _labelled(self) -> Tensor:
        """[L, D], the labelled classes' means."""
        rows = ~self.problem.free
        return self.means(self.problem.labels[rows], rows)
