"""Names for clusters, from their mean images."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lightning_app.discovery.kmeans import cluster_means
from lightning_app.discovery.levels import disagreement, hedge
from lightning_app.discovery.matching import NAMELESS, match_names
from lightning_app.discovery.phrases import QUALIFIERS, offer_phrases
from lightning_app.discovery.plain import PlainLexicon
from lightning_app.discovery.problem import Problem, best_matches
from lightning_app.discovery.tuning import Tuning

_SHORTLIST, _ENTRY_WORDS = 16, 12
_SEARCHED = 3  # times a shortlist's length, since some of the best matches may be ruled out
_CONTESTED, _MARGIN = 4, 0.01  # At most this many names, this close to the best, are reranked.
_RULED_OUT = -0.02  # the prior, in clustering, of a name that no category may have
_RIVAL = 0.03  # A name this close to the right one, on labelled images, is its rival.
_MOST_RERANKED = 400  # Each costs a few texts, and the text tower does 10 to 25 a second on a CPU.


@dataclass
class Shortlist:
    """Each cluster's likeliest names, best first. A name that is ruled out scores -inf."""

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
        self.offset = tuning.centring * problem.embeddings.mean

    def means(self, clusters: Tensor, rows: Tensor | None = None) -> Tensor:
        """[K, D], for the clusters of the images in `rows`."""
        images = self.problem.embeddings if rows is None else self.problem.embeddings[rows]
        return cluster_means(images, clusters, int(clusters.max()) + 1) - self.offset

    def affinities(self, images: Tensor, names: Tensor) -> Tensor:
        """[N, C], for images [N, D] and names [C]. A ruled-out name still shows likeness."""
        priors = self._priors(names).nan_to_num(neginf=_RULED_OUT)
        return images @ self.lexicon.vectors[names].T + priors

    def own_scores(self, means: Tensor, names: Tensor) -> Tensor:
        """[K, S], for means [K, D] that each have their own names [K, S]."""
        return torch.einsum("kd,ksd->ks", means, self.lexicon.vectors[names]) + self._priors(names)

    def evidence(self, names: Tensor, rows: Tensor) -> Tensor:
        """[R, K]: what the clusters' name vectors [K, D] say of where these images belong."""
        return (self.tuning.text * (self.problem.embeddings[rows] - self.offset)) @ names.T

    def shortlist(self, means: Tensor, length: int = _SHORTLIST) -> Shortlist:
        """The names that best match the means [K, D]."""
        names = best_matches(means, self.lexicon.vectors, length)
        return Shortlist(names, self.own_scores(means, names))

    def candidates(self, clusters: Tensor) -> Shortlist:
        """Each cluster's shortlist. Plain names are hedged, as `levels` describes."""
        means, lexicon = self.means(clusters), self.lexicon
        if not isinstance(lexicon, PlainLexicon):
            return self.shortlist(means)
        entry = clusters.new_tensor(list(lexicon.entry_words))
        words = entry[best_matches(means, lexicon.vectors[entry], _ENTRY_WORDS)]
        wide = self.shortlist(means, _SEARCHED * _SHORTLIST)
        others = Shortlist(
            wide.names, wide.scores.where(~torch.isin(wide.names, entry), -torch.inf)
        )
        names = torch.cat([others.names[:, :_SHORTLIST], words], 1)
        scores = torch.cat([others.scores[:, :_SHORTLIST], self.own_scores(means, words)], 1)
        allowed = lexicon.vectors[names.where(scores.isfinite(), words[:, :1])]
        spread = disagreement(self.problem.embeddings, self.offset, clusters, allowed)
        return Shortlist(names, hedge(lexicon, means, names, scores, clusters.bincount(), spread))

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
        offered = (clusters >= known) & (shortlist.names >= known) & shortlist.scores.isfinite()
        weights = (shortlist.scores + 2) * sizes[:, None]
        names = match_names(clusters[offered], shortlist.names[offered], weights[offered], k)
        names[:known] = clusters[:known, 0]
        for cluster in (names == NAMELESS).nonzero()[:, 0]:  # Its whole shortlist was taken.
            ranked = (self.lexicon.vectors @ means[cluster]).argsort(descending=True, stable=True)
            spare = ranked[~torch.isin(ranked, names)].split(1)
            names[cluster] = next((it for it in spare if self._priors(it).isfinite()), spare[0])
        return names

    def assign_phrases(
        self, means: Tensor, shortlist: Shortlist, sizes: Tensor
    ) -> tuple[Tensor, list[str]]:
        """As `assign`, but clusters may share their best name and differ in their qualifiers."""
        if not isinstance(self.lexicon, PlainLexicon):
            return self.assign(means, shortlist, sizes), []
        # A phrase is numbered as a name past the vocabulary's end.
        count, subjects = len(self.lexicon.names), shortlist.names[:, :1]
        qualifiers, costs = offer_phrases(self.lexicon, means, subjects[:, 0])
        names = torch.cat([shortlist.names, subjects + count * qualifiers], 1)
        scores = torch.cat([shortlist.scores, shortlist.scores[:, :1] - costs], 1)
        chosen = self.assign(means, Shortlist(names, scores), sizes)
        return chosen % count, [QUALIFIERS[number] for number in (chosen // count).tolist()]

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
        rows = ~self.problem.unlabelled
        return self.means(self.problem.labels[rows], rows)
