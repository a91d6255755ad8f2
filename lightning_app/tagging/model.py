"""HiTag between its encoders and its scores: the maps into hyperbolic space, and the losses.

Images, captions and tags are kept as tangents at the origin. Each has a direction, from its
encoder, and a learned distance from the origin, which says how specific it is.
"""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_app.hyperbolic import lorentz
from lightning_app.hyperbolic.losses import asymmetric_loss, entailment_loss
from lightning_app.tagging.heads import AttentionHead, GroundedHead

Geometry = Literal["hyperbolic", "euclidean"]
Head = Literal["grounded", "attention"]
Loss = Literal["tag", "caption", "tag_image", "caption_image", "tag_caption", "parent_child"]
ENTAILMENT: tuple[Loss, ...] = ("tag_image", "caption_image", "tag_caption", "parent_child")

_RADII = {"tag": 0.25, "caption": 0.5, "image": 4.0}  # at the start of training
_RANK = 64  # of the text map


class TagTexts(NamedTuple):
    """What the frozen text encoder says of a tree."""

    descriptions: Tensor  # [T, H, D]; unit vectors, then zeros where a tag has fewer than H
    present: Tensor  # [T, H]; which of them are not padding
    background: Tensor  # [N, D]
    edges: Tensor  # [2, E]; parents, and their children


class Targets(NamedTuple):
    """What is known of a batch's images."""

    tags: Tensor  # bool [B, T], closed under ancestors
    tagged: Tensor  # bool [B]; where it is false, the tags are unknown, not absent
    captions: Tensor  # [C, D]; the batch's distinct captions, over all ranks
    caption_of: Tensor  # [B]; each image's row of `captions`, or -1


class Tagger(nn.Module):
    """`image_width` is that of a backbone outside the text's space, whose views are projected."""

    trained: Tensor

    def __init__(
        self,
        tags: int,
        width: int,
        image_width: int | None = None,
        geometry: Geometry = "hyperbolic",
        head: Head = "grounded",
    ) -> None:
        super().__init__()
        self.geometry = geometry
        self.view_width = image_width or width
        self.curvature = lorentz.Curvature()
        self.log_radius = nn.ParameterDict(
            {kind: nn.Parameter(torch.tensor(math.log(radius))) for kind, radius in _RADII.items()}
        )
        self.image_map = nn.Linear(image_width, width, bias=False) if image_width else nn.Identity()
        # Training starts from the text encoder's own directions, and corrects them: all alike by
        # the text map, and tag by tag.
        self.text_down = nn.Parameter(torch.randn(width, _RANK) / math.sqrt(width))
        self.text_up = nn.Parameter(torch.zeros(_RANK, width))
        self.tag_offset = nn.Parameter(torch.zeros(tags, width))
        self.tag_log_radius = nn.Parameter(torch.zeros(tags))
        self.tag_bias = nn.Parameter(torch.zeros(tags))
        self.tag_head, self.caption_head = (
            GroundedHead() if head == "grounded" else AttentionHead(width) for _ in range(2)
        )
        # The asymmetric loss leaves absent tags near 0.5. This turns its logits into log-odds.
        self.calibration = nn.Parameter(torch.zeros(2))
        self.register_buffer("trained", torch.zeros(tags, dtype=torch.bool))  # It had a positive.

    @lorentz.full_precision
    def forward(self, views: Tensor, texts: TagTexts, descriptions: Tensor) -> Tensor:
        """Views [B, V, C] and `embed_descriptions(texts)` → probabilities [B, T]."""
        views, images = self.embed_images(views)
        tags = self.aggregate(images, descriptions, texts.present)
        return self._calibrate(self._tag_logits(views, tags, texts)).sigmoid()

    def embed_images(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """[B, V, C] → the views' directions [B, V, D], and the whole images' tangents [B, D]."""
        views = F.normalize(self.image_map(views), dim=-1)
        return views, self.log_radius["image"].exp() * views[:, 0]

    def embed_captions(self, captions: Tensor) -> Tensor:
        """[C, D] → tangents [C, D]."""
        return self.log_radius["caption"].exp() * F.normalize(self._text_map(captions), dim=-1)

    def embed_descriptions(self, texts: TagTexts) -> Tensor:
        """Tangents [T, H, D]. The tags that it was built for come first; any others may follow."""
        others = len(texts.descriptions) - len(self.tag_offset)
        offset = F.pad(self.tag_offset, (0, 0, 0, others))
        radius = (self.log_radius["tag"] + F.pad(self.tag_log_radius, (0, others))).exp()
        directions = F.normalize(self._text_map(texts.descriptions) + offset[:, None], dim=-1)
        return directions * (radius[:, None] * texts.present)[..., None]

    def embed_tags(self, texts: TagTexts) -> Tensor:
        """Tangents [T, D]: where each tag lies, whatever the image."""
        return _mean(self.embed_descriptions(texts), texts.present)

    def aggregate(self, images: Tensor, descriptions: Tensor, present: Tensor) -> Tensor:
        """Tangents [B, D] and [T, H, D] → each image's own version of each tag [B, T, D]."""
        flat = descriptions.flatten(0, 1)
        if self.geometry == "hyperbolic":
            k = self.curvature()
            fit = lorentz.pairwise_inner(lorentz.exp_map(images, k), lorentz.exp_map(flat, k), k)
        else:
            fit = images @ flat.T
        weights = fit.unflatten(1, present.shape).masked_fill(~present, -torch.inf).softmax(-1)
        return torch.einsum("bth,thd->btd", weights, descriptions)  # Equations 5 and 6

    @lorentz.full_precision
    def losses(
        self, views: Tensor, texts: TagTexts, targets: Targets, wanted: Collection[Loss]
    ) -> dict[str, Tensor]:
        """The terms of each wanted loss, unreduced, and those that train the calibration."""
        views, images = self.embed_images(views)
        k = self.curvature()
        descriptions = self.embed_descriptions(texts)
        tags = self.aggregate(images, descriptions, texts.present)
        captions = self.embed_captions(targets.captions.view(-1, images.shape[1]).to(images))
        captioned = targets.caption_of >= 0
        logits = self._tag_logits(views, tags, texts)[targets.tagged]
        true = targets.tags[targets.tagged]
        image, tag = targets.tags.nonzero(as_tuple=True)
        positives = tags[image, tag]

        def caption_alignment() -> Tensor:
            if not len(captions):
                return captions.new_zeros(0)
            fit = self.caption_head(views[captioned], captions, texts.background)
            own = F.one_hot(targets.caption_of[captioned], len(captions)).bool()
            return asymmetric_loss(fit, own, 4)

        def caption_image() -> Tensor:
            own = captions[targets.caption_of[captioned]]
            return entailment_loss(own, images[captioned], k, 0.7)

        def tag_caption() -> Tensor:
            own = captions[targets.caption_of[image[captioned[image]]]]
            return entailment_loss(positives[captioned[image]], own, k, 1.2)

        def parent_child() -> Tensor:
            parents, children = _mean(descriptions, texts.present)[texts.edges]
            return entailment_loss(parents, children, k, 1.2)

        terms = {
            "tag": lambda: asymmetric_loss(logits, true, 7),  # Equation 18 is these two,
            "caption": caption_alignment,
            "tag_image": lambda: entailment_loss(positives, images[image], k, 0.7),  # and 10 these.
            "caption_image": caption_image,
            "tag_caption": tag_caption,
            "parent_child": parent_child,
        }
        calibration = F.binary_cross_entropy_with_logits(
            self._calibrate(logits.detach()), true.float(), reduction="none"
        )
        return {name: terms[name]() for name in wanted} | {"calibration": calibration}

    def _text_map(self, vectors: Tensor) -> Tensor:
        return vectors + vectors @ self.text_down @ self.text_up / math.sqrt(_RANK)

    def _tag_logits(self, views: Tensor, tags: Tensor, texts: TagTexts) -> Tensor:
        bias = F.pad(self.tag_bias, (0, tags.shape[1] - len(self.tag_bias)))
        return self.tag_head(views, tags, texts.background) + bias

    def _calibrate(self, logits: Tensor) -> Tensor:
        log_gain, shift = 10 * self.calibration  # It must keep up with the logits as they change.
        return log_gain.exp() * logits + shift


def _mean(descriptions: Tensor, present: Tensor) -> Tensor:
    return descriptions.sum(1) / present.sum(1, keepdim=True)
