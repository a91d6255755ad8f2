"""The loss of Generalized Category Discovery (Vaze et al. 2022), which fine-tunes the features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.discovery.kmeans import UNLABELLED


def contrastive_loss(projections: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """SupCon over [M, D]: each row is drawn to the others of its group [M], against all others.

    With the two views of each image as a group, it is InfoNCE.
    """
    unit = F.normalize(projections.float(), dim=1)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    with torch.autocast(unit.device.type, enabled=False):
        logits = (unit @ unit.T / temperature).masked_fill(itself, -torch.inf)
    positive = (groups[:, None] == groups) & ~itself
    losses = -logits.log_softmax(1).where(positive, 0).sum(1) / positive.sum(1)
    return losses.sum() / max(len(losses), 1)


def gcd_losses(views: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """InfoNCE over all images and SupCon over the labelled, for views [B, 2, D] and labels [B]."""
    images = torch.arange(len(views), device=views.device)
    known = labels != UNLABELLED
    return (
        contrastive_loss(views.flatten(0, 1), images.repeat_interleave(2), 1.0),
        contrastive_loss(views[known].flatten(0, 1), labels[known].repeat_interleave(2), 0.07),
    )
