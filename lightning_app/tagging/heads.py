"""Alignment heads, which score how well each text matches each image, as logits [B, T].

They take each image's *views* as unit vectors [B, V, D]: the whole image, then its regions. The
text queries are either shared, [T, D], or specific to each image, [B, T, D]. Log∘Exp is the
identity, so the queries are tangents at the origin. The views' tangents all have the same length,
which the heads' learned scales absorb.
"""

import math

import torch
from torch import Tensor, nn

from lightning_app.hyperbolic.lorentz import norm

_LOGIT_SCALE = 100  # About the logit scale that CLIP and SigLIP learn.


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

    def forward(self, views: Tensor, queries: Tensor, background: Tensor) -> Tensor:
        """Return logits [B, T] for views [B, V, D], queries, and background texts [N, D]."""
        views = _LOGIT_SCALE * views
        similarities = views @ queries.mT / norm(queries).unsqueeze(-2)
        background_total = (views @ background.T).logsumexp(-1)
        normaliser = torch.logaddexp(similarities.logsumexp(-1), background_total)[..., None]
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
        self.log_d = nn.Parameter(torch.tensor(-2 * math.log(_LOGIT_SCALE)))
        self.linear = nn.Linear(width, 1)

    def forward(self, views: Tensor, queries: Tensor, background: Tensor) -> Tensor:
        """Return logits [B, T] for views [B, V, D] and queries. `background` is not used."""
        attention = (queries @ views.mT * (-self.log_d / 2).exp()).softmax(-1)
        return (attention @ self.linear(views)).squeeze(-1)
