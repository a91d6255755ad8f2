"""A trained tagger, and the header that its Lightning checkpoint holds beside the weights."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from torch import nn

from lightning_app.embedding.backbones import load_backbone
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE, find_model
from lightning_app.embedding.regions import Regions
from lightning_app.errors import InputError
from lightning_app.tagging.corrections import Examples
from lightning_app.tagging.few_shot import Prototypes
from lightning_app.tagging.hitag.model import Geometry, Head, HiTagModel
from lightning_app.taxonomy.tree import Tree

FORMAT_KEY = "imagetaxa_tagger_format"
# Version 2 has no `whole_image`. Version 1 also lacks `examples`, `prototypes` and `dimensions`.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Architecture:
    """The settings that a checkpoint fixes. `HyperbolicTaggerModule` documents them."""

    vision_language: str = DEFAULT_VISION_LANGUAGE
    backbone: str | None = None
    train_backbone: bool = False
    geometry: Geometry = "hyperbolic"
    head: Head = "grounded"
    dimensions: int | None = None
    whole_image: bool = False  # whether a trained backbone sees images without a centre crop

    def __post_init__(self) -> None:
        if self.head == "cone" and self.geometry == "euclidean":
            raise InputError("Euclidean space has no cones: choose the head `distance`.")
        if self.dimensions is not None and self.dimensions < 2:
            raise InputError(f"dimensions must be at least 2, got {self.dimensions}.")

    @property
    def image_model(self) -> str:
        return self.backbone or self.vision_language

    @property
    def shares_space(self) -> bool:
        """Whether the image encoder was pretrained together with the text encoder."""
        return self.image_model == self.vision_language

    @property
    def in_text_space(self) -> bool:
        """Whether image embeddings can be compared with text embeddings with no training."""
        return self.shares_space and not self.train_backbone

    def frozen_weights(self) -> dict[str, str]:
        """Return the digest of each frozen model's weights, by the model's name."""
        names = {self.vision_language} | (set() if self.train_backbone else {self.image_model})
        return {name: find_model(name).weights_digest for name in names}


class TrainedTagger:
    """HiTag's trainable parts and their tree. The constructor initialises new weights.

    The `background` names are general ones that compete with the tags. `image_width` is the width
    of the image model's views, if they must be projected into the text space.
    """

    def __init__(
        self,
        architecture: Architecture,
        tree: Tree,
        background: list[str],
        text_width: int,
        image_width: int | None,
    ) -> None:
        self.architecture, self.tree, self.background = architecture, tree, background
        geometry, head = architecture.geometry, architecture.head
        if (dimensions := architecture.dimensions) and dimensions > text_width:
            raise InputError(f"dimensions must be at most {text_width}, the texts' own width.")
        self.tagger = HiTagModel(len(tree), text_width, image_width, geometry, head, dimensions)
        self.backbone: Regions | None = None  # only if it is trained
        self.prototypes: Prototypes | None = None  # only if they did better than the weights
        self.examples: Examples | None = None  # only if it has learned from corrections
        if architecture.train_backbone:
            self.backbone = Regions(load_backbone(find_model(architecture.image_model))).train()

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any]) -> Self:
        """Rebuild the tagger that a checkpoint describes, with its weights, on the CPU."""
        weights, header = checkpoint["state_dict"], read_header(checkpoint)
        image_map = weights.get("tagger.image_map.weight")
        image_width = None if image_map is None else image_map.shape[1]
        text_side = weights.get("tagger.text_projection.weight", weights["tagger.tag_offset"])
        trained = cls(*header, text_side.shape[1], image_width)
        trained.modules().load_state_dict(weights)
        if "prototypes" in checkpoint:
            trained.prototypes = Prototypes(**checkpoint["prototypes"])
        if "examples" in checkpoint:
            trained.examples = Examples.from_dict(checkpoint["examples"])
        return trained

    def modules(self) -> nn.ModuleDict:
        """Return the parts that have weights, under their names in a checkpoint."""
        parts = {"tagger": self.tagger, "backbone": self.backbone}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})

    def write_into(self, checkpoint: dict[str, Any]) -> None:
        """Add all but the weights to a checkpoint, as primitives for `weights_only` loading."""
        # Under "hyper_parameters", the LightningCLI would let it override the user's settings.
        checkpoint["architecture"] = asdict(self.architecture)
        checkpoint[FORMAT_KEY] = FORMAT_VERSION
        checkpoint["frozen_weights"] = self.architecture.frozen_weights()
        checkpoint["tree"], checkpoint["background"] = self.tree.to_dict(), self.background
        if self.prototypes:
            checkpoint["prototypes"] = vars(self.prototypes)
        if self.examples:
            checkpoint["examples"] = self.examples.to_dict()


def read_header(checkpoint: dict[str, Any]) -> tuple[Architecture, Tree, list[str]]:
    """Check that a checkpoint is usable, and return its architecture, tree and background names."""
    if FORMAT_KEY not in checkpoint:
        raise InputError(
            "The checkpoint is not a tagger's: give one that `fit --config hitag.yaml` wrote."
        )
    if checkpoint[FORMAT_KEY] > FORMAT_VERSION:
        raise InputError("The checkpoint is from a newer imagetaxa: upgrade to read it.")
    architecture = Architecture(**checkpoint["architecture"])
    for name, digest in architecture.frozen_weights().items():
        if checkpoint["frozen_weights"][name] != digest:
            raise InputError(
                f"The weights of {name} are not those that the checkpoint was trained on: "
                "restore them, or train again."
            )
    return architecture, Tree.from_dict(checkpoint["tree"]), checkpoint["background"]
