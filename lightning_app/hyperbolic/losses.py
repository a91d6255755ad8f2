"""HiTag's losses, with no reduction."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.cones import exterior_angle, half_aperture
from lightning_app.hyperbolic.lorentz import full_precision


@full_precision
def asymmetric_loss(logits: Tensor, true: Tensor, focus: float, clip: float = 0.05) -> Tensor:
    """Compute the asymmetric loss [...] of logits and bool targets [...] (Ben-Baruch et al. 2020).

    Positives get the plain log loss (γ⁺ = 0). A negative's probability is lowered by the margin
    `clip`, and its loss is weighted by that probability to the power `focus` (γ⁻). As in the
    authors' code, no gradient flows through the weight.
    """
    shifted = (logits.sigmoid() - clip).clamp(min=0)
    negative = shifted.detach() ** focus * torch.log1p(-shifted)
    return -torch.where(true, F.logsigmoid(logits), negative)


def entailment_loss(general: Tensor, specific: Tensor, k: Tensor, gamma: float) -> Tensor:
    """Compute the angle [...] by which each specific concept lies outside its cone (equation 9).

    Both kinds of concept are tangents [..., D] at the origin, and the general ones are the cones'
    apexes. `gamma` scales the half-apertures.
    """
    return F.relu(exterior_angle(general, specific, k) - gamma * half_aperture(general, k))
