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
from lightning_app.tagging.hitag import heads
from lightning_app.tagging.hitag.heads import DistanceHead, GroundedHead, Queries, competition
from lightning_app.tagging.hitag.shortlist import edges_among, shortlist

Geometry = Literal["hyperbolic", "euclidean"]
Head = Literal["grounded", "decoder", "attention", "distance", "cone"]
Loss = Literal["tag", "caption", "tag_image", "caption_image", "tag_caption", "parent_child"]
ENTAILMENT: tuple[Loss, ...] = ("tag_image", "caption_image", "tag_caption", "parent_child")

_INITIAL_RADII = {"tag": 0.25, "caption": 0.5, "image": 4.0}
_INITIAL_RADII_FOR_DISTANCES = {"tag": 1.0, "caption": 1.5, "image": 4.0}
_TEXT_MAP_RANK = 64
_PROJECTION_GAIN = 2.0
_ALL = slice(None)


class TagTexts(NamedTuple):
    """The frozen text embeddings of a tree's tags, and the tree's edges."""

    descriptions: Tensor  # [T, H, D]; unit vectors, padded with zeros
    present: Tensor  # bool [T, H]; false for padding
    background: Tensor  # [N, D]; general names that compete with the tags
    edges: Tensor  # [2, E]; each edge's parent and child

    @property
    def width(self) -> int:
        return self.descriptions.shape[-1]


class Targets(NamedTuple):
    """The training targets of a batch of images."""

    tags: Tensor  # bool [B, T], ancestors included
    tagged: Tensor  # bool [B]; false if the image's tags are unknown, as opposed to absent
    captions: Tensor  # [C, D]; the batch's distinct captions, over all ranks
    caption_of: Tensor  # [B]; each image's row of `captions`, or -1
    unknown: Tensor | None = None  # bool [B, T]; single tags that are neither present nor absent


class HiTagModel(nn.Module):
    """Scores tags against images, and computes HiTag's losses (§3.2 and §3.3).

    Args:
        tags: The number of tags to learn.
        width: The width D of the text embeddings.
        image_width: The width of the views, if they must be projected into the text space.
        geometry: `euclidean` weights descriptions by the dot product instead of the Lorentzian one.
        dimensions: If given, texts and images are projected to this width.
    """

    trained: Tensor

    def __init__(
        self,
        tags: int,
        width: int,
        image_width: int | None = None,
        geometry: Geometry = "hyperbolic",
        head: Head = "grounded",
        dimensions: int | None = None,
    ) -> None:
        super().__init__()
        self.geometry = geometry
        self.view_width = image_width or width
        self.curvature = lorentz.Curvature()
        radii = _INITIAL_RADII_FOR_DISTANCES if head in {"distance", "cone"} else _INITIAL_RADII
        self.log_radius = nn.ParameterDict(
            {kind: nn.Parameter(torch.tensor(math.log(radius))) for kind, radius in radii.items()}
        )
        self.image_map = nn.Linear(image_width, width, bias=False) if image_width else nn.Identity()
        self.text_projection, self.image_projection = (
            nn.Linear(width, dimensions) if dimensions else nn.Identity() for _ in range(2)
        )
        width = dimensions or width
        # Training starts from the text encoder's directions, and learns two corrections: a low-rank
        # map for all texts, and an offset for each tag.
        self.text_down = nn.Parameter(torch.randn(width, _TEXT_MAP_RANK) / math.sqrt(width))
        self.text_up = nn.Parameter(torch.zeros(_TEXT_MAP_RANK, width))
        self.tag_offset = nn.Parameter(torch.zeros(tags, width))
        self.tag_log_radius = nn.Parameter(torch.zeros(tags))
        self.tag_bias = nn.Parameter(torch.zeros(tags))
        self.tag_head, self.caption_head = (_new_head(head, width) for _ in range(2))
        # The asymmetric loss leaves absent tags near 0.5. Platt scaling gives true log-odds.
        self.calibration = nn.Parameter(torch.zeros(2))
        # Which tags have had a positive image in training.
        self.register_buffer("trained", torch.zeros(tags, dtype=torch.bool))

    @torch.no_grad()
    def initialise_projections(self, texts: TagTexts) -> None:
        """Start both projections from the tags' principal axes, so that the two stay aligned."""
        for projection in (self.text_projection, self.image_projection):
            if isinstance(projection, nn.Linear):
                points = texts.descriptions[texts.present].cpu()
                axes = torch.linalg.eigh(points.T.cov()).eigenvectors.T.flip(0)
                projection.weight.copy_(_PROJECTION_GAIN * axes[: projection.out_features])
                projection.bias.zero_()
                if projection is self.text_projection:
                    projection.bias.sub_(projection(points.mean(0).to(projection.bias)))

    @lorentz.full_precision
    def forward(self, views: Tensor, texts: TagTexts, descriptions: Tensor) -> Tensor:
        """Return tag probabilities [B, T] for views [B, V, C].

        `descriptions` is `embed_descriptions(texts)`, which callers compute once for all batches.
        """
        views, images = self.embed_images(views)
        tags = self.aggregate(images, descriptions, texts.present)
        logits = self._logits(self.tag_head, views, images, tags, self._background(views, texts))
        bias = F.pad(self.tag_bias, (0, len(descriptions) - len(self.tag_bias)))
        return self._calibrate(logits + bias).sigmoid()

    def embed_images(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Map views [B, V, C] to unit vectors [B, V, D], and whole images to tangents [B, D].

        For a distance head, there are no regions, and each image has its own radius.
        """
        by_distance = isinstance(self.tag_head, DistanceHead)
        mapped = self.image_projection(self.image_map(views[:, :1] if by_distance else views))
        views = F.normalize(mapped, dim=-1)
        return views, self.log_radius["image"].exp() * (mapped if by_distance else views)[:, 0]

    def embed_captions(self, captions: Tensor) -> Tensor:
        """Map captions' text embeddings [C, D] to tangents [C, D]."""
        return self.log_radius["caption"].exp() * F.normalize(self._text_map(captions), dim=-1)

    def embed_descriptions(self, texts: TagTexts, tags: Tensor | slice = _ALL) -> Tensor:
        """Map the descriptions of all the tags, or of those at `tags`, to tangents [T, H, D].

        The tags that the model was built for must come first. Any further tags get no offset.
        """
        offset: Tensor = self.tag_offset
        log_radius: Tensor = self.tag_log_radius
        if extra_tags := len(texts.descriptions) - len(offset):
            offset = F.pad(offset, (0, 0, 0, extra_tags))
            log_radius = F.pad(log_radius, (0, extra_tags))
        radius = (self.log_radius["tag"] + log_radius[tags]).exp()
        directions = self._text_map(texts.descriptions[tags]) + offset[tags, None]
        return F.normalize(directions, dim=-1) * (radius[:, None] * texts.present[tags])[..., None]

    def aggregate(self, images: Tensor, descriptions: Tensor, present: Tensor) -> Queries:
        """Average each tag's descriptions, weighted by similarity to the image (equations 5, 6).

        `images` [B, D] and `descriptions` [T, H, D] are tangents. `present` is as in `TagTexts`.
        """
        flat = descriptions.transpose(0, 1).flatten(0, 1)  # A short last axis would be slow.
        if self.geometry == "hyperbolic":
            k = self.curvature()
            inner = lorentz.pairwise_inner(lorentz.exp_map(images, k), lorentz.exp_map(flat, k), k)
        else:
            inner = images @ flat.T
        weights = inner.unflatten(1, present.T.shape).masked_fill(~present.T, -torch.inf).softmax(1)
        return Queries(descriptions, weights.mT)

    @lorentz.full_precision
    def losses(
        self,
        views: Tensor,
        texts: TagTexts,
        targets: Targets,
        wanted: Collection[Loss],
        negatives: int | None = None,
    ) -> dict[str, Tensor]:
        """Compute the terms of each `wanted` loss, with no reduction, for views [B, V, C].

        The result also has "calibration", which trains only the scaling of the logits.

        With `negatives`, the losses cover only a shortlist of the tags: the batch's own, and that
        many others. The rest only compete, as the background does. It needs the grounded head, and
        every rank must call it.
        """
        views, images = self.embed_images(views)
        k = self.curvature()
        background = competitors = self._background(views, texts)
        chosen: Tensor | slice = _ALL
        edges = texts.edges
        if negatives is not None and negatives < len(self.trained):
            directions = self._directions(texts)
            chosen, rest = shortlist(views, directions, targets.tags, self.trained, negatives)
            competitors, edges = torch.logaddexp(background, rest), edges_among(edges, chosen)
        descriptions, present = self.embed_descriptions(texts, chosen), texts.present[chosen]
        tags = self.aggregate(images, descriptions, present)
        captions = self.embed_captions(targets.captions.view(-1, texts.width).to(images))

        # Alignment uses the image-tag pairs whose truth is known, and entailment the true ones.
        logits = self._logits(self.tag_head, views, images, tags, competitors)
        logits, true = logits + self.tag_bias[chosen], targets.tags[:, chosen]
        known = targets.tagged[:, None].expand_as(true)
        if targets.unknown is not None:
            known = known & ~targets.unknown[:, chosen]
        rows, columns = true.nonzero(as_tuple=True)
        true_tags = tags.select(rows, columns)
        logits, true = logits[known], true[known]

        captioned = targets.caption_of >= 0
        own_captions = captions[targets.caption_of[captioned]]
        captioned_tags, caption_rows = true_tags[captioned[rows]], rows[captioned[rows]]
        their_captions = captions[targets.caption_of[caption_rows]]
        parents, children = mean_description(descriptions, present)[edges]
        terms = {
            # The alignment losses (equation 18).
            "tag": asymmetric_loss(logits, true, focus=7),
            "caption": captions.new_zeros(0),
            # The entailment losses, which make up the hierarchical loss (equation 10).
            "tag_image": entailment_loss(true_tags, images[rows], k, gamma=0.7),
            "caption_image": entailment_loss(own_captions, images[captioned], k, gamma=0.7),
            "tag_caption": entailment_loss(captioned_tags, their_captions, k, gamma=1.2),
            "parent_child": entailment_loss(parents, children, k, gamma=1.2),
        }
        if "caption" in wanted and len(captions):
            inputs = views[captioned], images[captioned], Queries.shared(captions)
            caption_logits = self._logits(self.caption_head, *inputs, background[captioned])
            is_match = F.one_hot(targets.caption_of[captioned], len(captions)).bool()
            terms["caption"] = asymmetric_loss(caption_logits, is_match, focus=4)
        calibration = F.binary_cross_entropy_with_logits(
            self._calibrate(logits.detach()), true.float(), reduction="none"
        )
        return {name: terms[name] for name in wanted} | {"calibration": calibration}

    def _text_map(self, vectors: Tensor) -> Tensor:
        vectors = self.text_projection(vectors)
        return vectors + vectors @ self.text_down @ (self.text_up / math.sqrt(_TEXT_MAP_RANK))

    @torch.no_grad()
    def _directions(self, texts: TagTexts) -> Tensor:
        """Return unit vectors [T, D] near the means of `embed_descriptions`, in half the time."""
        means = mean_description(texts.descriptions, texts.present)
        return F.normalize(self._text_map(means).add_(self.tag_offset))

    def _background(self, views: Tensor, texts: TagTexts) -> Tensor:
        """Return the background texts' `competition` [B, V]. Only the grounded head needs it."""
        if not isinstance(self.tag_head, GroundedHead):
            return views.new_zeros(views.shape[:2])
        return competition(views, F.normalize(self.text_projection(texts.background)))

    def _logits(
        self, head: nn.Module, views: Tensor, images: Tensor, queries: Queries, background: Tensor
    ) -> Tensor:
        if isinstance(head, DistanceHead):
            k = self.curvature() if self.geometry == "hyperbolic" else None
            return head(images, queries, k)
        return head(views, queries, background)

    def _calibrate(self, logits: Tensor) -> Tensor:
        # The factor speeds up learning, so that the calibration follows the changing logits.
        log_gain, shift = 10 * self.calibration
        return log_gain.exp() * logits + shift


def _new_head(head: Head, width: int) -> nn.Module:
    if head in {"distance", "cone"}:
        return DistanceHead(cones=head == "cone")
    if head == "decoder":
        return heads.DecoderHead(width)
    return GroundedHead() if head == "grounded" else heads.AttentionHead(width)


def mean_description(descriptions: Tensor, present: Tensor) -> Tensor:
    """Return an image-independent vector [T, D] for each tag: its descriptions' mean."""
    return descriptions.sum(1) / present.sum(1, keepdim=True)
