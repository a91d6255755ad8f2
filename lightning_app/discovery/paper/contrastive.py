"""The loss of Generalized Category Discovery (Vaze et al. 2022), which fine-tunes the features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.vectors.kmeans import UNLABELLED


def contrastive_loss(projections: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Compute the mean supervised contrastive (SupCon) loss, on the cosines of projections [M, D].

    Rows that are equal in `groups` [M] are positives of each other, and the rest are negatives. If
    each group is the two views of one image, this is the InfoNCE loss.
    """
    unit = F.normalize(projections.float(), dim=1)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    with torch.autocast(unit.device.type, enabled=False):
        logits = (unit @ unit.T / temperature).masked_fill(itself, -torch.inf)
    positive = (groups[:, None] == groups) & ~itself
    losses = -logits.log_softmax(1).where(positive, 0).sum(1) / positive.sum(1)
    return losses.sum() / max(len(losses), 1)


def gcd_losses(views: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the InfoNCE loss on all images, and the SupCon loss on those with `labels` [B].

    `views` [B, 2, D] are the projections of two augmented views of each image.
    """
    images = torch.arange(len(views), device=views.device)
    labelled = labels != UNLABELLED
    classes = labels[labelled].repeat_interleave(2)
    info_nce = contrastive_loss(views.flatten(0, 1), images.repeat_interleave(2), temperature=1.0)
    sup_con = contrastive_loss(views[labelled].flatten(0, 1), classes, temperature=0.07)
    return info_nce, sup_con
