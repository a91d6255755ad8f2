"""The base class of the tagger's and the annotator's LightningModules."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from lightning import LightningModule

from lightning_app.data.batches import Share
from lightning_app.datamodules.images import data_of
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch, embed
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.pipeline import ImageTagger, check_threshold
from lightning_app.taxonomy.tree_files import read_tree
from lightning_app.taxonomy.words.descriptions import background_names


class TaggingModule(LightningModule):
    """Loads a tagger and embeds images for it. `HyperbolicTaggerModule` documents the arguments."""

    keep_bytes = False  # whether batches keep the bytes of the image files

    def __init__(
        self,
        architecture: Architecture,
        tree: str | None,
        sensitive: bool,
        threshold: float,
        precision: Precision,
        cache_regions: bool,
    ) -> None:
        super().__init__()
        check_threshold(threshold)
        self.architecture = architecture
        self.tree_file = tree
        self.sensitive = sensitive
        self.threshold = threshold
        self.precision = precision
        self.cache_regions = cache_regions
        self.background = background_names()
        self.trained: TrainedTagger | None = None  # from `fit`, or from a checkpoint

    def setup(self, stage: str) -> None:
        self.tree = read_tree(self.tree_file) if self.tree_file else None
        data_of(self.trainer).load_with(self._embed)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._use(TrainedTagger.from_checkpoint(checkpoint))

    @cached_property
    def encoders(self) -> TaggerEncoders:
        """The frozen encoders. They are made lazily, since checkpoints load after `setup`."""
        runtime = Runtime.create(self.trainer.strategy.root_device, self.precision)
        return TaggerEncoders(self.architecture, self.background, runtime, self.cache_regions)

    def _use(self, trained: TrainedTagger) -> None:
        """Register a tagger's weights in this module, and adopt its models and background names."""
        self.trained = trained
        self.tagger, self.backbone = trained.tagger, trained.backbone
        if (trained.architecture, trained.background) != (self.architecture, self.background):
            self.architecture, self.background = trained.architecture, trained.background
            vars(self).pop("encoders", None)

    def _embed(self, share: Share) -> Iterable[Batch]:
        return embed(share, {"views": self.encoders.image}, self.keep_bytes)

    def _image_tagger(self) -> ImageTagger:
        """Build an `ImageTagger` from the current weights."""
        return ImageTagger(self.encoders, self.trained, self.tree, self.sensitive)
