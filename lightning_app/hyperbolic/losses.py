"""HiTag's losses, with no reduction."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.hyperbolic.cones import exterior_angle, half_aperture
from lightning_app.hyperbolic.lorentz import full_precision


@full_precision
def asymmetric_loss(logits: Tensor, true: Tensor, focus: float, clip: float = 0.05) -> Tensor:
    """Compute the asymmetric loss for multi-label classification (Ben-Baruch et al. 2020).

    Positives get the plain log loss (γ⁺ = 0). As in the authors' code, no gradient flows through
    the focusing weight.

    Args:
        logits: [...].
        true: Bool [...], the targets.
        focus: γ⁻. A negative's loss is weighted by its shifted probability to this power.
        clip: The probability margin, which is subtracted from a negative's probability.

    Returns:
        The losses [...].
    """
    shifted = (logits.sigmoid() - clip).clamp(min=0)
    negative = shifted.detach() ** focus * torch.log1p(-shifted)
    return -torch.where(true, F.logsigmoid(logits), negative)


def entailment_loss(general: Tensor, specific: Tensor, k: Tensor, gamma: float) -> Tensor:
    """Compute the angle by which each specific concept lies outside its cone (equation 9).

    Args:
        general: [..., D], the cones' apexes, as tangents at the origin.
        specific: [..., D], the tangents that should lie inside those cones.
        k: The scalar magnitude of the curvature.
        gamma: Scales the cones' half-apertures.

    Returns:
        The losses [...].
    """
    return F.relu(exterior_angle(general, specific, k) - gamma * half_aperture(general, k))
