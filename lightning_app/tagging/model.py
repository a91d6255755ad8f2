"""HiTag's trainable model: the maps from encoder outputs to hyperbolic space, and the losses.

Images, captions and tags are stored as tangent vectors at the origin. Each has a direction, from
its encoder, and a learned distance from the origin, which is larger for more specific concepts.

B is the number of images, T of tags, and H of descriptions per tag. D is the text embeddings'
width. An image has V *views* of width C: the whole image, then its regions.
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

_INITIAL_RADII = {"tag": 0.25, "caption": 0.5, "image": 4.0}
_TEXT_MAP_RANK = 64


class TagTexts(NamedTuple):
    """The frozen text embeddings of a tree's tags, and the tree's edges."""

    descriptions: Tensor  # [T, H, D]; unit vectors, padded with zeros
    present: Tensor  # bool [T, H]; false for padding
    background: Tensor  # [N, D]; general names that compete with the tags
    edges: Tensor  # [2, E]; each edge's parent and child


class Targets(NamedTuple):
    """The training targets of a batch of images."""

    tags: Tensor  # bool [B, T], ancestors included
    tagged: Tensor  # bool [B]; false if the image's tags are unknown, as opposed to absent
    captions: Tensor  # [C, D]; the batch's distinct captions, over all ranks
    caption_of: Tensor  # [B]; each image's row of `captions`, or -1


class Tagger(nn.Module):
    """Scores tags against images, and computes HiTag's losses (§3.2 and §3.3).

    Args:
        tags: The number of tags to learn.
        width: The width D of the text embeddings.
        image_width: The width of the views, if they must be projected into the text space.
        geometry: `euclidean` weights descriptions by the dot product instead of the Lorentzian one.
        head: The alignment head.
    """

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
            {
                kind: nn.Parameter(torch.tensor(math.log(radius)))
                for kind, radius in _INITIAL_RADII.items()
            }
        )
        self.image_map = nn.Linear(image_width, width, bias=False) if image_width else nn.Identity()
        # Training starts from the text encoder's directions, and learns two corrections: a low-rank
        # map for all texts, and an offset for each tag.
        self.text_down = nn.Parameter(torch.randn(width, _TEXT_MAP_RANK) / math.sqrt(width))
        self.text_up = nn.Parameter(torch.zeros(_TEXT_MAP_RANK, width))
        self.tag_offset = nn.Parameter(torch.zeros(tags, width))
        self.tag_log_radius = nn.Parameter(torch.zeros(tags))
        self.tag_bias = nn.Parameter(torch.zeros(tags))
        self.tag_head, self.caption_head = (
            GroundedHead() if head == "grounded" else AttentionHead(width) for _ in range(2)
        )
        # The asymmetric loss leaves absent tags near 0.5. Platt scaling gives true log-odds.
        self.calibration = nn.Parameter(torch.zeros(2))
        # Which tags have had a positive image in training.
        self.register_buffer("trained", torch.zeros(tags, dtype=torch.bool))

    @lorentz.full_precision
    def forward(self, views: Tensor, texts: TagTexts, descriptions: Tensor) -> Tensor:
        """Return tag probabilities [B, T] for views [B, V, C].

        `descriptions` is `embed_descriptions(texts)`, which callers compute once for all batches.
        """
        views, images = self.embed_images(views)
        tags = self.aggregate(images, descriptions, texts.present)
        return self._calibrate(self._tag_logits(views, tags, texts)).sigmoid()

    def embed_images(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Map views [B, V, C] to unit vectors [B, V, D], and whole images to tangents [B, D]."""
        views = F.normalize(self.image_map(views), dim=-1)
        return views, self.log_radius["image"].exp() * views[:, 0]

    def embed_captions(self, captions: Tensor) -> Tensor:
        """Map captions' text embeddings [C, D] to tangents [C, D]."""
        return self.log_radius["caption"].exp() * F.normalize(self._text_map(captions), dim=-1)

    def embed_descriptions(self, texts: TagTexts) -> Tensor:
        """Map the tags' descriptions to tangents [T, H, D].

        The tags that the model was built for must come first. Any further tags get no offset.
        """
        extra_tags = len(texts.descriptions) - len(self.tag_offset)
        offset = F.pad(self.tag_offset, (0, 0, 0, extra_tags))
        radius = (self.log_radius["tag"] + F.pad(self.tag_log_radius, (0, extra_tags))).exp()
        directions = F.normalize(self._text_map(texts.descriptions) + offset[:, None], dim=-1)
        return directions * (radius[:, None] * texts.present)[..., None]

    def embed_tags(self, texts: TagTexts) -> Tensor:
        """Return an image-independent tangent [T, D] for each tag: its descriptions' mean."""
        return _mean_description(self.embed_descriptions(texts), texts.present)

    def aggregate(self, images: Tensor, descriptions: Tensor, present: Tensor) -> Tensor:
        """Average each tag's descriptions, weighted by similarity to the image (equations 5, 6).

        Args:
            images: [B, D], tangents.
            descriptions: [T, H, D], tangents.
            present: Bool [T, H], false for padding.

        Returns:
            [B, T, D], each tag's representation for each image.
        """
        flat = descriptions.flatten(0, 1)
        if self.geometry == "hyperbolic":
            k = self.curvature()
            inner = lorentz.pairwise_inner(lorentz.exp_map(images, k), lorentz.exp_map(flat, k), k)
        else:
            inner = images @ flat.T
        weights = inner.unflatten(1, present.shape).masked_fill(~present, -torch.inf).softmax(-1)
        return torch.einsum("bth,thd->btd", weights, descriptions)

    @lorentz.full_precision
    def losses(
        self, views: Tensor, texts: TagTexts, targets: Targets, wanted: Collection[Loss]
    ) -> dict[str, Tensor]:
        """Compute the training losses, with no reduction.

        Args:
            views: [B, V, C], from the image encoder.
            texts: The tags' text embeddings.
            targets: The images' tags and captions.
            wanted: The losses to compute.

        Returns:
            Each wanted loss's terms by name, and "calibration", which trains only the scaling.
        """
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
            caption_logits = self.caption_head(views[captioned], captions, texts.background)
            is_match = F.one_hot(targets.caption_of[captioned], len(captions)).bool()
            return asymmetric_loss(caption_logits, is_match, 4)

        def caption_image() -> Tensor:
            paired = captions[targets.caption_of[captioned]]
            return entailment_loss(paired, images[captioned], k, 0.7)

        def tag_caption() -> Tensor:
            paired = captions[targets.caption_of[image[captioned[image]]]]
            return entailment_loss(positives[captioned[image]], paired, k, 1.2)

        def parent_child() -> Tensor:
            parents, children = _mean_description(descriptions, texts.present)[texts.edges]
            return entailment_loss(parents, children, k, 1.2)

        terms = {
            # The alignment losses (equation 18).
            "tag": lambda: asymmetric_loss(logits, true, 7),
            "caption": caption_alignment,
            # The entailment losses, which make up the hierarchical loss (equation 10).
            "tag_image": lambda: entailment_loss(positives, images[image], k, 0.7),
            "caption_image": caption_image,
            "tag_caption": tag_caption,
            "parent_child": parent_child,
        }
        calibration = F.binary_cross_entropy_with_logits(
            self._calibrate(logits.detach()), true.float(), reduction="none"
        )
        return {name: terms[name]() for name in wanted} | {"calibration": calibration}

    def _text_map(self, vectors: Tensor) -> Tensor:
        return vectors + vectors @ self.text_down @ self.text_up / math.sqrt(_TEXT_MAP_RANK)

    def _tag_logits(self, views: Tensor, tags: Tensor, texts: TagTexts) -> Tensor:
        bias = F.pad(self.tag_bias, (0, tags.shape[1] - len(self.tag_bias)))
        return self.tag_head(views, tags, texts.background) + bias

    def _calibrate(self, logits: Tensor) -> Tensor:
        # The factor speeds up learning, so that the calibration follows the changing logits.
        log_gain, shift = 10 * self.calibration
        return log_gain.exp() * logits + shift


def _mean_description(descriptions: Tensor, present: Tensor) -> Tensor:
    return descriptions.sum(1) / present.sum(1, keepdim=True)
