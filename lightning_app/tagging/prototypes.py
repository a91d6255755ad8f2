"""Few-shot classification by class means, in closed form, on top of the untrained tagger's scores.

1. Embeddings are centred, and the directions in which a tag's examples differ are damped, as in
   linear discriminant analysis. A tag's *prototype* is the mean of its examples in that space.
2. A tag's evidence is an image's cosine to its prototype, plus its untrained score.
3. Tags compete, as far as the examples show them to exclude each other.
4. An image that is far from every prototype gets none of the tags.

The weights of steps 2 and 3 are fitted by cross-validation. There are M examples of K tags, and
their embeddings are of whole images, with width C.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.lorentz import full_precision
from lightning_app.vectors.whitening import Whitening

_FOLDS = 5
_MAX_CALIBRATED = 1000  # examples, which are plenty for four weights
_SAMPLE_WEIGHT = 10.0  # Unlabelled images count as this many examples in the whitening.
_MIN_SAMPLE = 10
# The weights of the cosine, the untrained score, the competition and the bias, and how far the
# examples may move each of them. The cosine's is for each example of a tag, up to five.
_PRIOR, _PRIOR_SPREAD = torch.tensor([[2.0, 6.0, 1.0, 0.0], [3.0, 2.0, 0.5, 3.0]])
_VOTE_SCALE = 10.0
_HEDGE = 0.2  # A recognised name keeps this share of its untrained score, in case labels are wrong.
_MIN_THRESHOLD = 0.5  # as a share of a typical positive's cosine
# A typical positive's cosine and its relative spread, until the examples show otherwise.
_CENTRED, _UNCENTRED = (0.4, 0.15), (0.8, 0.04)


@dataclass(frozen=True)
class Prototypes:
    """A classifier of K tags.

    Attributes:
        tags: [K], their indices in the tree.
        space: Where the cosines are measured.
        vectors: [K, C], the prototypes, divided by a typical positive's cosine.
        rivals: Bool [K, K], the pairs of tags that may exclude each other.
        recognised: [K], the mean untrained score of each tag's examples. It is near 0 for a name
            that means nothing to the text model.
        threshold: The cosine below which an image is like none of the prototypes.
        weights: [4], of the cosine, the untrained score, the competition and the bias.
    """

    tags: Tensor
    space: Whitening
    vectors: Tensor
    rivals: Tensor
    recognised: Tensor
    threshold: Tensor
    weights: Tensor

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
        cosines, folds = torch.zeros(true.shape), _folds(true)
        is_valid = torch.zeros(len(true), dtype=torch.bool)
        for fold in folds.unique():
            own, others = folds == fold, folds != fold
            if others.any():
                space, vectors = _fit_vectors(embeddings[others], true[others], sample)
                cosines[own] = space(embeddings[own]) @ vectors.T
                is_valid[own] = ~(true[own] & ~true[others].any(0)).any(1)
        space, vectors = _fit_vectors(embeddings, true, sample)
        positives = cosines[true & is_valid[:, None]]
        typical, spread = _CENTRED if space.mean.any() else _UNCENTRED
        if len(positives):
            typical = max(float(positives.mean()), 0.1)
        deviations = torch.cat([positives / typical - 1, torch.full([_FOLDS], spread)])
        threshold = (1 - 2 * deviations.square().mean().sqrt()).clamp(min=_MIN_THRESHOLD)
        prior = _PRIOR.clone()
        prior[0] *= true.sum(0).median().clamp(max=5)
        recognised = (untrained * true).sum(0) / true.sum(0)
        together = true.T.float() @ true.float() / true.sum(0)
        rivals = together.maximum(together.T) < 0.5
        fitted = cls(tags, space, vectors / typical, rivals, recognised, threshold, prior)
        cosines /= typical
        rows = is_valid.nonzero()[:: 1 + len(true) // _MAX_CALIBRATED, 0]
        fitted = fitted._calibrated(cosines[rows], untrained[rows], true[rows])
        scores = fitted._probabilities(cosines, untrained)
        return fitted, scores.masked_fill(~is_valid[:, None], torch.nan)

    @full_precision
    def __call__(self, embeddings: Tensor, untrained: Tensor) -> Tensor:
        """Return probabilities [B, K] for embeddings [B, C] and their untrained scores [B, T]."""
        return self._probabilities(self.space(embeddings) @ self.vectors.T, untrained[:, self.tags])

    def to_dict(self) -> dict[str, Tensor]:
        """Serialise to tensors, for `weights_only` loading."""
        return {k: v for k, v in vars(self).items() if k != "space"} | self.space._asdict()

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Load the result of `to_dict`."""
        parts = dict(stored)
        return cls(space=Whitening(parts.pop("mean"), parts.pop("directions")), **parts)

    def to(self, device: torch.device) -> Self:
        """Return a copy on a device."""
        return self.from_dict({name: tensor.to(device) for name, tensor in self.to_dict().items()})

    def _probabilities(self, cosines: Tensor, untrained: Tensor) -> Tensor:
        # All tags share the gate, so it never changes which of them is best.
        is_familiar = (6 * (cosines.amax(1) - self.threshold) / (1 - self.threshold)).sigmoid()
        gate = is_familiar.maximum((untrained * self.recognised).amax(1))
        learned = gate[:, None] * self._logits(cosines, untrained).sigmoid()
        return learned.lerp(untrained, _HEDGE * self.recognised)

    def _logits(self, cosines: Tensor, untrained: Tensor) -> Tensor:
        cosine_weight, text_weight, competition, bias = self.weights
        # The examples vote in place of a name that the text model does not recognise.
        votes = (_VOTE_SCALE * F.pad(cosines, (0, 1), value=_MIN_THRESHOLD)).softmax(1)[:, :-1]
        text = untrained + (1 - self.recognised) * votes
        evidence = cosine_weight * (cosines - _MIN_THRESHOLD) + text_weight * text
        # The 0 is the evidence for none of the tags.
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


def _folds(true: Tensor) -> Tensor:
    """Assign each example a fold [M], so that a rare tag's examples are in different folds."""
    rarest = (true / true.sum(0)).argmax(1)
    return rarest.argsort(stable=True).argsort() % _FOLDS
