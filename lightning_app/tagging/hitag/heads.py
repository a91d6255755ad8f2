"""Alignment heads, which score how well each text matches each image, as logits [B, T].

They take each image's *views* as unit vectors [B, V, D]: the whole image, then its regions.
Log∘Exp is the identity, so the text queries are tangents at the origin.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.hyperbolic import lorentz
from lightning_app.hyperbolic.cones import half_aperture, polar_exterior_angle

LOGIT_SCALE = 100  # About the logit scale that CLIP and SigLIP learn.
_MAX_COSINE = 1 - 1e-6  # Square roots then have finite gradients.


class Queries(NamedTuple):
    """T texts for each of B images, each a weighted sum of its H descriptions (equation 6).

    The sums take [B, T, D], so only the decoder forms them.
    """

    descriptions: Tensor  # [T, H, D]
    weights: Tensor  # [B, T, H], or [1, T, H] if all images share them

    @classmethod
    def shared(cls, texts: Tensor) -> Self:
        """Make queries from texts [T, D] that are the same for every image."""
        return cls(texts[:, None], texts.new_ones(1, len(texts), 1))

    def dot(self, views: Tensor) -> Tensor:
        """Return the dot products [B, V, T] of each image's views [B, V, D] and its queries."""
        pairs = zip(self.descriptions.unbind(1), self.weights.unbind(2), strict=True)
        first, *others = (views @ texts.T * weights[:, None] for texts, weights in pairs)
        return sum(others, first)  # Starting from 0 would copy the first.

    def norms(self) -> Tensor:
        """Return the queries' lengths [B, T]: √(wᵀGw), with the descriptions' Gram matrix G."""
        gram = self.descriptions @ self.descriptions.mT
        weights = self.weights.permute(1, 2, 0)  # [T, H, B]
        return (gram @ weights * weights).sum(1).T.clamp(min=1e-30).sqrt()

    def select(self, images: Tensor, texts: Tensor) -> Tensor:
        """Return the queries [P, D] of P pairs of an image's index and a text's."""
        return (self.weights[images, texts, :, None] * self.descriptions[texts]).sum(1)


def competition(views: Tensor, texts: Tensor) -> Tensor:
    """Return the log-sum-exp [B, V] of the scaled similarities between views and texts [N, D]."""
    return (LOGIT_SCALE * views @ texts.T).logsumexp(-1)


class GroundedHead(nn.Module):
    """Scores each text on the whole image and on its best regions. It works without training.

    In each view, a share of the log-sum-exp over all the texts and a fixed set of background texts
    is subtracted. So a view supports a text only if no other text matches it better.
    """

    def __init__(self) -> None:
        super().__init__()
        # Each has one value for the whole image, and one for the regions.
        self.competition = nn.Parameter(torch.tensor([0.75, 0.75]))
        self.weight = nn.Parameter(torch.tensor([0.3, 0.7]))
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.5)))
        self.bias = nn.Parameter(torch.tensor(0.0))

    def forward(self, views: Tensor, queries: Queries, background: Tensor) -> Tensor:
        """Return logits [B, T] for views [B, V, D] and the background's `competition` [B, V]."""
        weights = LOGIT_SCALE * queries.weights / queries.norms()[..., None]
        similarities = Queries(queries.descriptions, weights).dot(views)
        normaliser = torch.logaddexp(similarities.logsumexp(-1), background)[..., None]
        whole = similarities[:, 0] - self.competition[0] * normaliser[:, 0]
        regions = similarities[:, 1:] - self.competition[1] * normaliser[:, 1:]
        temperature = self.log_temperature.exp()
        best = temperature * (regions / temperature).logsumexp(1)
        return self.weight[0] * whole + self.weight[1] * best + self.bias


class AttentionHead(nn.Module):
    """The paper's tag-image attention (equations 16 and 17), with a learned constant d.

    The linear layer W is applied to the values before the attention, which gives the same result.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_d = nn.Parameter(torch.tensor(-2 * math.log(LOGIT_SCALE)))
        self.linear = nn.Linear(width, 1)

    def forward(self, views: Tensor, queries: Queries, background: Tensor) -> Tensor:
        """Return logits [B, T] for views [B, V, D]. `background` is not used."""
        attention = (queries.dot(views) * (-self.log_d / 2).exp()).softmax(1)
        return (attention * self.linear(views)).sum(1)


class DecoderHead(nn.Module):
    """The head that HiTag's authors trained: a two-layer transformer decoder, from RAM.

    It has no self-attention, so a text's logit does not depend on the other texts.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        heads = math.gcd(width, 4)
        self.attention, self.feed_forward = nn.ModuleList(), nn.ModuleList()
        for _ in range(2):
            self.attention.append(nn.MultiheadAttention(width, heads, batch_first=True))
            layers = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            self.feed_forward.append(nn.Sequential(*layers))
        self.linear = nn.Linear(width, 1)

    def forward(self, views: Tensor, queries: Queries, background: Tensor) -> Tensor:
        """Return logits [B, T] for views [B, V, D]. `background` is not used."""
        norm = partial(F.layer_norm, normalized_shape=views.shape[-1:])
        texts = torch.einsum("bth,thd->btd", queries.weights, queries.descriptions)
        texts, views = norm(texts).expand(views.shape[0], -1, -1), norm(views)
        for attention, feed_forward in zip(self.attention, self.feed_forward, strict=True):
            texts = norm(texts + attention(texts, views, views, need_weights=False)[0])
            texts = norm(texts + feed_forward(texts))
        return self.linear(texts)[..., 0]


class DistanceHead(nn.Module):
    """Scores each text by its distance from the whole image and, with `cones`, by its cone too.

    Unlike the other heads, it depends on how far each text and image lies from the origin.
    """

    def __init__(self, cones: bool) -> None:
        super().__init__()
        self.cones = cones
        self.log_scales = nn.Parameter(torch.tensor([4.0, 0.5]).log())  # of distances and angles
        self.bias = nn.Parameter(torch.tensor(0.0))

    def forward(self, images: Tensor, queries: Queries, k: Tensor | None) -> Tensor:
        """Return logits [B, T] for tangents [B, D]. Without a curvature `k`, space is Euclidean."""
        text_norms, image_norms = queries.norms(), lorentz.norm(images)[:, None]
        cosine = queries.dot(images[:, None])[:, 0] / (text_norms * image_norms)
        cosine = cosine.clamp(-_MAX_COSINE, _MAX_COSINE)
        scale, cone_scale = self.log_scales.exp()
        # A text must be nearer to the image than the origin is, which entails everything.
        if k is None:  # by the law of cosines
            radial, angular = text_norms - image_norms, 2 * text_norms * image_norms * (1 - cosine)
            return self.bias + scale * (image_norms - (radial.square() + angular).sqrt())
        text_radii, image_radii = lorentz.radius(text_norms, k), lorentz.radius(image_norms, k)
        half_sine, half_cosine = ((1 - cosine) / 2).sqrt(), ((1 + cosine) / 2).sqrt()
        distance = lorentz.polar_distance(text_radii, image_radii, half_sine, k)
        logits = self.bias + scale * (image_radii / k.sqrt() - distance)
        if not self.cones:
            return logits
        angle = polar_exterior_angle(text_radii, image_radii, half_sine, half_cosine)
        return logits + cone_scale * (math.pi / 2 + half_aperture(text_norms[..., None], k) - angle)
