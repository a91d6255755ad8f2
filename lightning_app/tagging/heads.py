"""Alignment heads: how well each text fits each image, as logits [B, T].

They take an image's views as unit vectors [B, V, D], the whole image first, and queries that are
either shared, [T, D], or each image's own, [B, T, D]. Log∘Exp is the identity, so the queries are
tangents; the views' tangents are all of one length, which the heads' own scales absorb.
"""

import math

import torch
from torch import Tensor, nn

from lightning_app.hyperbolic.lorentz import norm

_SCALE = 100  # About the logit scale that CLIP and SigLIP learn.


class GroundedHead(nn.Module):
    """Looks for each text in the whole image and in its best regions. It works untrained.

    In each view the texts compete, with each other and with a fixed background [N, D], so a view
    counts for a text only as far as nothing else explains it better.
    """

    def __init__(self) -> None:
        super().__init__()
        # For the whole image, and for the regions.
        self.competition = nn.Parameter(torch.tensor([0.75, 0.75]))
        self.weight = nn.Parameter(torch.tensor([0.3, 0.7]))
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.5)))
        self.bias = nn.Parameter(torch.tensor(0.0))

    def forward(self, views: Tensor, queries: Tensor, background: Tensor) -> Tensor:
        views = _SCALE * views
        fit = views @ queries.mT / norm(queries).unsqueeze(-2)
        rivals = torch.logaddexp(fit.logsumexp(-1), (views @ background.T).logsumexp(-1))[..., None]
        whole = fit[:, 0] - self.competition[0] * rivals[:, 0]
        regions = fit[:, 1:] - self.competition[1] * rivals[:, 1:]
        temperature = self.log_temperature.exp()
        best = temperature * (regions / temperature).logsumexp(1)
        return self.weight[0] * whole + self.weight[1] * best + self.bias


class AttentionHead(nn.Module):
    """Equations 16 and 17 as printed, with W folded into the values and a learned constant d."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.log_d = nn.Parameter(torch.tensor(-2 * math.log(_SCALE)))
        self.linear = nn.Linear(width, 1)

    def forward(self, views: Tensor, queries: Tensor, background: Tensor) -> Tensor:
        attention = (queries @ views.mT * (-self.log_d / 2).exp()).softmax(-1)
        return (attention @ self.linear(views)).squeeze(-1)
