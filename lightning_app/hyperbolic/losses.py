"""HiTag's losses, unreduced."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.cones import exterior_angle, half_aperture
from lightning_app.hyperbolic.lorentz import full_precision


@full_precision
def asymmetric_loss(logits: Tensor, true: Tensor, focus: float, clip: float = 0.05) -> Tensor:
    """Logits and bool targets [...] → losses [...] (Ben-Baruch et al. 2020), with γ⁺ = 0.

    A negative's probability is lowered by `clip`, and its loss is weighted by that probability to
    the power γ⁻ = `focus`. As in the authors' code, the weight passes no gradient.
    """
    shifted = (logits.sigmoid() - clip).clamp(min=0)
    negative = shifted.detach() ** focus * torch.log1p(-shifted)
    return -torch.where(true, F.logsigmoid(logits), negative)


def entailment_loss(general: Tensor, specific: Tensor, k: Tensor, gamma: float) -> Tensor:
    """Tangents [..., D] → how far each specific one is outside its cone [...]. Equation 9."""
    return F.relu(exterior_angle(general, specific, k) - gamma * half_aperture(general, k))
