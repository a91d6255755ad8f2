"""Few-shot learning by class means, in closed form.

Whole-image embeddings, of width C, are centred and partly whitened. A tag's *prototype* is the mean
of its examples in that space, and images are scored by their cosine to it.

- `Prototypes` learns from labels, which also say what an image is not. Its tags compete.
- `OneTag` learns from corrections, which say nothing about an image's other tags. `propose_tag`
  applies it to a collection.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.vectors.whitening import Whitening

MAX_EXAMPLES = 5000
_SAMPLE_WEIGHT = 10.0  # Unlabelled images count as this many examples in the whitening.

# For `OneTag`. benchmarks/quality/new_tags.py measures them.
_SAMPLE_SIZE, _WHITENED_AXES = 256, 16
_CENTRING_PRIOR = 15  # images; with few more than this, the collection's mean is not trusted
_PRIOR_COSINE, _PRIOR_EXAMPLES = 0.55, 2  # between two images of a tag, and the weight of that
_THRESHOLD_SHARE = 0.9  # of the cosine that is expected between two images of the tag
_MIN_COSINE = 0.3  # the lowest threshold
_MARGIN = 0.15  # of the threshold over the lower quartile of the unlabelled candidates
_MAX_RAISED_THRESHOLD = 0.5  # The margin raises it no further, given two or more positives.
_SLOPE = 30.0  # log-odds for each unit of cosine
_CHUNK_SIZE = 512  # rows, which then stay in a CPU's cache

# For `Prototypes`.
_FOLDS = 5
_MAX_CALIBRATED = 1000  # examples, which are plenty for four weights
_MIN_SAMPLE = 10
# The weights of the cosine, the untrained score, the competition and the bias, and how far the
# examples may move each of them. The cosine's is for each example of a tag, up to five.
_PRIOR, _PRIOR_SPREAD = torch.tensor([[2.0, 6.0, 1.0, 0.0], [3.0, 2.0, 0.5, 3.0]])
_VOTE_SCALE = 10.0
_GATE_SLOPE = 6  # the log-odds that a typical positive is like some prototype
_HEDGE = 0.2  # A recognised name keeps this share of its untrained score, in case labels are wrong.
_MIN_THRESHOLD = 0.5  # as a share of a typical positive's cosine
# A typical positive's cosine and its relative spread, until the examples show otherwise.
_CENTRED, _UNCENTRED = (0.4, 0.15), (0.8, 0.04)


def propose_tag(
    embeddings: Tensor, present: Tensor, absent: Tensor, candidates: Tensor | None = None
) -> Tensor:
    """Find the images of a collection that look like those that the user gave a new tag.

    Args:
        embeddings: [N, C], of whole images, in any float dtype. They need not be normalised.
        present: [P], the rows that have the tag. One is enough.
        absent: [A], the rows that lack it. It may be empty.
        candidates: Bool [N], the images that have the tag's parent. By default, all.

    Returns:
        Float32 probabilities [N], for a threshold of 0.5. They are 1 for `present`, and 0 for
        `absent` and for images that are not candidates.
    """
    probabilities = torch.zeros(len(embeddings), device=embeddings.device)
    if not len(present):
        return probabilities
    is_candidate = torch.ones_like(probabilities).bool() if candidates is None else candidates
    present, absent = present.long(), absent.long()
    unlabelled = is_candidate.index_fill(0, torch.cat([present, absent]), False).nonzero()[:, 0]
    if len(unlabelled):
        space = collection_space(embeddings)
        groups = present, absent, _spread(unlabelled)
        tag = OneTag.fit(*(space(embeddings[rows].float()) for rows in groups))
        for rows in unlabelled.split(_CHUNK_SIZE):
            probabilities[rows] = tag(space(embeddings[rows].float()))
    probabilities[present] = 1
    return probabilities * is_candidate


def collection_space(embeddings: Tensor) -> Whitening:
    """Return the space for `OneTag`, given a collection's embeddings [N, C] or a sample of them."""
    sample = F.normalize(_spread(embeddings).float())
    # In a small collection, the tag's own images are much of the mean and of the variance.
    mean = sample.sum(0) / (len(sample) + _CENTRING_PRIOR)
    weight = _SAMPLE_WEIGHT / (len(sample) + _SAMPLE_WEIGHT * _CENTRING_PRIOR)
    space = Whitening.fit(mean, F.normalize(sample - mean) * weight**0.5)
    return Whitening(mean, space.directions[:_WHITENED_AXES])


class OneTag(NamedTuple):
    """A classifier of one tag. It takes *points*, which are unit vectors in `collection_space`."""

    present: Tensor  # [P, C], the positive examples
    absent: Tensor  # [A, C], the negative examples
    threshold: float  # on the mean cosine to the positives

    @classmethod
    def fit(cls, present: Tensor, absent: Tensor, unlabelled: Tensor) -> Self:
        """Set the threshold, given P ≥ 1 positives and points [N, C] that mostly lack the tag."""
        # Stay above the unlabelled images, or `Rex` would mean any dog.
        above_unlabelled = float((unlabelled @ present.mean(0)).quantile(0.25)) + _MARGIN
        expected, others = _PRIOR_COSINE, len(present) - 1  # a new positive's score
        if others:
            # Leave-one-out: the mean cosine between two positives. The prior only raises it.
            pair_sum = float(present.sum(0).square().sum()) - len(present)
            measured = pair_sum / (others * len(present))
            prior_share = _PRIOR_EXAMPLES / (others + _PRIOR_EXAMPLES)
            expected = measured + prior_share * max(_PRIOR_COSINE - measured, 0)
            # Most of the user's dog photos may really show Rex, so trust positives that are alike.
            above_unlabelled = min(above_unlabelled, _MAX_RAISED_THRESHOLD)
        threshold = max(_MIN_COSINE, _THRESHOLD_SHARE * expected, above_unlabelled)
        return cls(present, absent, threshold)

    def __call__(self, points: Tensor) -> Tensor:
        """Return probabilities [B] for points [B, C]. Their nearest example must be a positive."""
        above_threshold = points @ self.present.mean(0) - self.threshold
        lead = nearest_cosine(points, self.present) - nearest_cosine(points, self.absent)
        return (_SLOPE * above_threshold.minimum(lead)).sigmoid()


def nearest_cosine(points: Tensor, examples: Tensor) -> Tensor:
    """Return each point's highest cosine [B] to the examples [M, C], and at least 0."""
    return F.pad(points @ examples.T, (0, 1)).amax(1)


def _spread(rows: Tensor) -> Tensor:
    """Return up to `_SAMPLE_SIZE` evenly spaced rows."""
    count = min(len(rows), _SAMPLE_SIZE)
    return rows[torch.arange(count) * len(rows) // count]


@dataclass(frozen=True)
class Prototypes:
    """A classifier of K tags from M labelled examples, on top of the untrained tagger's scores.

    1. The whitening shrinks the directions in which a tag's examples differ, as in linear
       discriminant analysis.
    2. A tag's evidence is an image's cosine to its prototype, plus its untrained score.
    3. Tags compete, as far as the examples show them to exclude each other.
    4. An image that is far from every prototype gets none of the tags.

    The weights of steps 2 and 3 are fitted by cross-validation.
    """

    tags: Tensor  # [K], their indices in the tree
    mean: Tensor  # With `directions`, the `Whitening` of the space where cosines are measured.
    directions: Tensor
    vectors: Tensor  # [K, C], the prototypes, divided by a typical positive's cosine
    rivals: Tensor  # bool [K, K], the pairs of tags that may exclude each other
    # [K], the mean untrained score of each tag's examples. It is near 0 for a name that means
    # nothing to the text model.
    recognised: Tensor
    threshold: Tensor  # the cosine below which an image is like none of the prototypes
    weights: Tensor  # [4], of the cosine, the untrained score, the competition and the bias

    @classmethod
    def fit(
        cls, embeddings: Tensor, true: Tensor, untrained: Tensor, sample: Tensor
    ) -> tuple[Self, Tensor]:
        """Learn tags from examples, on the CPU.

        Args:
            embeddings: [M, C], the examples.
            true: Bool [M, T], over a tree's tags. The K that have an example are learned.
            untrained: [M, T], the examples' untrained scores.
            sample: [N, C], images whose tags are unknown. N may be 0.

        Returns:
            The classifier, and each example's probabilities [M, K] from the other examples. They
            are NaN for an example of a tag that has no other.
        """
        tags = true.any(0).nonzero()[:, 0]
        true, untrained = true[:, tags], untrained[:, tags]
        space, vectors = _fit_vectors(embeddings, true, sample)
        cosines, is_valid = _out_of_fold_cosines(embeddings, true, sample)

        # Measure cosines relative to a typical positive's. The threshold is two deviations lower.
        positives = cosines[true & is_valid[:, None]]
        typical, spread = _CENTRED if space.mean.any() else _UNCENTRED
        if len(positives):
            typical = max(float(positives.mean()), 0.1)
        cosines, vectors = cosines / typical, vectors / typical
        deviations = torch.cat([positives / typical - 1, torch.full([_FOLDS], spread)])
        threshold = (1 - 2 * deviations.square().mean().sqrt()).clamp(min=_MIN_THRESHOLD)

        counts = true.sum(0)
        recognised = (untrained * true).sum(0) / counts
        co_occurrence = true.T.float() @ true.float() / counts
        rivals = co_occurrence.maximum(co_occurrence.T) < 0.5
        prior = _PRIOR.clone()
        prior[0] *= counts.median().clamp(max=5)
        fitted = cls(tags, *space, vectors, rivals, recognised, threshold, prior)
        rows = is_valid.nonzero()[:: 1 + len(true) // _MAX_CALIBRATED, 0]
        fitted = fitted._calibrated(cosines[rows], untrained[rows], true[rows])
        scores = fitted._probabilities(cosines, untrained)
        return fitted, scores.masked_fill(~is_valid[:, None], torch.nan)

    @full_precision
    def __call__(self, embeddings: Tensor, untrained: Tensor) -> Tensor:
        """Return probabilities [B, K] for embeddings [B, C] and their untrained scores [B, T]."""
        cosines = Whitening(self.mean, self.directions)(embeddings) @ self.vectors.T
        return self._probabilities(cosines, untrained[:, self.tags])

    def to(self, device: torch.device) -> Self:
        """Return a copy on a device."""
        return replace(self, **{name: tensor.to(device) for name, tensor in vars(self).items()})

    def _probabilities(self, cosines: Tensor, untrained: Tensor) -> Tensor:
        # All tags share the gate, so it never changes which of them is best.
        above_threshold = cosines.amax(1) - self.threshold
        is_familiar = (_GATE_SLOPE * above_threshold / (1 - self.threshold)).sigmoid()
        gate = is_familiar.maximum((untrained * self.recognised).amax(1))
        learned = gate[:, None] * self._logits(cosines, untrained).sigmoid()
        return learned.lerp(untrained, _HEDGE * self.recognised)

    def _logits(self, cosines: Tensor, untrained: Tensor) -> Tensor:
        cosine_weight, text_weight, competition, bias = self.weights
        # The examples vote in place of a name that the text model does not recognise.
        votes = (_VOTE_SCALE * F.pad(cosines, (0, 1), value=_MIN_THRESHOLD)).softmax(1)[:, :-1]
        text = untrained + (1 - self.recognised) * votes
        evidence = cosine_weight * (cosines - _MIN_THRESHOLD) + text_weight * text
        # A log-sum-exp over each tag's rivals and a 0, which is the evidence for none of the tags.
        peak = evidence.amax(1, keepdim=True).clamp(min=0).detach()
        total = (evidence - peak).clamp(min=-60).exp() @ self.rivals.float() + (-peak).exp()
        return evidence - competition * (total.clamp(min=1e-30).log() + peak) + bias

    @torch.enable_grad()
    def _calibrated(self, cosines: Tensor, untrained: Tensor, true: Tensor) -> Self:
        """Return a copy with the most probable weights, given cross-validated cosines [M, K]."""
        if not len(true) or true.all():
            return self
        shift = torch.zeros(len(_PRIOR), requires_grad=True)
        optimizer = torch.optim.LBFGS([shift], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            trial = replace(self, weights=self.weights + _PRIOR_SPREAD * shift)
            logits = trial._logits(cosines, untrained)
            misfit = F.binary_cross_entropy_with_logits(logits, true.float(), reduction="sum")
            (total := (misfit + shift.square().sum() / 2) / len(true)).backward()
            return total

        optimizer.step(loss)
        return replace(self, weights=self.weights + _PRIOR_SPREAD * shift.detach())


def _class_means(points: Tensor, true: Tensor) -> Tensor:
    """Return each tag's mean [K, C]. Least squares separates tags that occur together."""
    tags = true.float()
    return torch.linalg.solve(tags.T @ tags + 0.01 * torch.eye(tags.shape[1]), tags.T @ points)


def _fit_vectors(embeddings: Tensor, true: Tensor, sample: Tensor) -> tuple[Whitening, Tensor]:
    """Return the space and the prototypes [K, C].

    Examples that all have the same tags are not centred, unless there are unlabelled images.
    """
    embeddings = F.normalize(embeddings)
    sample = F.normalize(sample if len(sample) >= _MIN_SAMPLE else sample[:0])
    has_contrast = len(sample) > 0 or bool((true != true[:1]).any())
    mean = torch.cat([embeddings, sample]).mean(0) * has_contrast
    points, sample = F.normalize(embeddings - mean), F.normalize(sample - mean)
    means = _class_means(points, true)
    residuals = points - true.float() @ means
    noise = torch.cat([residuals, sample * (_SAMPLE_WEIGHT / max(len(sample), 1)) ** 0.5])
    space = Whitening.fit(mean, noise / (1 + len(points) / 1000) ** 0.5)
    return space, space.whiten(means)


def _out_of_fold_cosines(embeddings: Tensor, true: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """Return each example's cosines [M, K] to the other folds' prototypes, and which are valid [M].

    An example is valid if the other folds have all its tags.
    """
    # Stratify the folds by each example's rarest tag.
    rarest = (true / true.sum(0)).argmax(1)
    folds = rarest.argsort(stable=True).argsort() % _FOLDS
    cosines, is_valid = torch.zeros(true.shape), torch.zeros(len(true), dtype=torch.bool)
    for fold in folds.unique():
        own, others = folds == fold, folds != fold
        if others.any():
            space, vectors = _fit_vectors(embeddings[others], true[others], sample)
            cosines[own] = space(embeddings[own]) @ vectors.T
            is_valid[own] = ~(true[own] & ~true[others].any(0)).any(1)
    return cosines, is_valid
