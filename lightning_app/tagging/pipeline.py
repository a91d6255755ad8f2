"""Scoring batches of embeddings against a tree."""

from pathlib import Path

from torch import Tensor

from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.files import fingerprint, size_and_times
from lightning_app.tagging.checkpoint import Architecture, TrainedTagger
from lightning_app.tagging.checkpoint_file import read_checkpoint
from lightning_app.tagging.corrections import ExampleScorer
from lightning_app.tagging.encoders import TaggerEncoders
from lightning_app.tagging.scoring import Scorer
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tree


class ImageTagger:
    """Scores batches of images against a tree, with a trained tagger or zero-shot.

    Args:
        encoders: The frozen models.
        trained: A trained tagger on the encoders' device, or None for zero-shot tagging.
        tree: The tags. By default, the trained tagger's tree, or else the default tree. The new
            tags that it has learned from corrections are added.
        sensitive: Include the default tree's sensitive tags.
    """

    identity = ""  # of all that the scores depend on, if `load_tagger` made it

    def __init__(
        self,
        encoders: TaggerEncoders,
        trained: TrainedTagger | None,
        tree: Tree | None = None,
        sensitive: bool = False,
    ) -> None:
        architecture = encoders.architecture
        if trained is None and not architecture.in_text_space:
            raise InputError(
                f"The backbone {architecture.image_model} cannot tag until it is trained: "
                "give a checkpoint, or leave out `backbone` and `train_backbone`."
            )
        self.encoders, self.trained = encoders, trained
        self.tree = tree or (trained.tree if trained else default_tree(sensitive))
        self._scorer = Scorer(
            self.tree,
            encoders.embed_tree,
            encoders.encode,
            trained.tagger if trained else None,
            trained.tree if trained else None,
            architecture.in_text_space,
            trained.prototypes.to(encoders.device) if trained and trained.prototypes else None,
            f"{encoders.text.identity}-{encoders.device.type}{encoders.device.index or 0}",
        )
        self._corrector = None
        if trained and trained.examples:
            examples, device = trained.examples, encoders.device
            self._corrector = ExampleScorer(examples, self.tree, trained.tree, device)
            self.tree = self._corrector.tree

    def views(self, batch: Batch) -> Tensor:
        """Return the views [B, V, C] of a batch of `embed(source, {"views": encoders.image})`."""
        return self.encoders.views(batch, self.trained)

    def score(self, batch: Batch) -> Tensor:
        """Return probabilities [B, T] for such a batch."""
        return self.score_views(self.views(batch))

    def score_views(self, views: Tensor) -> Tensor:
        """Return probabilities [B, T] for views [B, V, C]. ONNX models trace this."""
        scores = self._scorer(views)
        return self._corrector(views[:, 0], scores) if self._corrector else scores


def load_tagger(
    model: Architecture | Path,
    runtime: Runtime,
    tree: Tree | None = None,
    sensitive: bool = False,
    cache_regions: bool = True,
) -> ImageTagger:
    """Return the zero-shot tagger of an architecture, or the trained one in a checkpoint's file."""
    trained, background, file = None, [], None
    if isinstance(model, Path):
        file = model.resolve(), size_and_times(model)
        trained = TrainedTagger.from_checkpoint(read_checkpoint(model))
        trained.modules().to(runtime.device).eval()
        model, background = trained.architecture, list(trained.background)
    encoders = TaggerEncoders(model, background, runtime, cache_regions)
    tagger = ImageTagger(encoders, trained, tree, sensitive)
    models = encoders.image.pretrained.digest, encoders.text.identity, runtime, cache_regions
    tagger.identity = fingerprint(models, file, tagger.tree.tags)
    return tagger
