"""The LightningModule that learns from the corrections that a tagging report saved."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.images import no_readable_images_error
from lightning_app.data.tag_corrections import keep_matching_corrections, read_tag_corrections
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.files import fingerprint
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.tagging.checkpoint import TrainedTagger
from lightning_app.tagging.checkpoint_file import read_checkpoint
from lightning_app.tagging.corrections import MAX_SAMPLE, Examples
from lightning_app.tagging.few_shot import MAX_EXAMPLES
from lightning_app.taxonomy.default_tree import default_tree


class CorrectedTaggerModule(HyperbolicTaggerModule):
    """Teaches a tagger new tags, and fixes its mistakes, from a few corrected images.

    It takes one pass over the images, and changes no weight. Tags that nobody reviewed are unknown,
    and the images' own labels are not used.

    Args:
        corrections: The file that the report of `tag` saved.
        checkpoint: The tagger that made that report, if it was a trained one. Its own corrections
            are kept, and it overrides the next three arguments.
        vision_language: A CLIP- or SigLIP-family model, by hub name or folder.
        tree: The tree that the report was made with. By default, the default tree.
        sensitive: Include the default tree's sensitive tags.
        threshold: The minimum score, from 0 to 1, for an image to get a tag.
        precision: The encoders' number format. `auto` chooses one for the hardware.
        cache_regions: Cache each image's regions, at 77 kB an image, so that it is encoded once.
    """

    def __init__(
        self,
        corrections: str | None = None,
        checkpoint: str | None = None,
        vision_language: str = DEFAULT_VISION_LANGUAGE,
        tree: str | None = None,
        sensitive: bool = False,
        threshold: float = 0.5,
        precision: Precision = "auto",
        cache_regions: bool = True,
    ) -> None:
        super().__init__(
            vision_language,
            tree=tree,
            sensitive=sensitive,
            threshold=threshold,
            precision=precision,
            cache_regions=cache_regions,
            keep_best=False,
        )
        self.corrections_file, self.checkpoint_file = corrections, checkpoint
        self.automatic_optimization = False

    def _initial_tagger(self) -> TrainedTagger:
        if not self.corrections_file:
            raise InputError("Give the file that the report saved with --model.corrections FILE.")
        self._corrections = read_tag_corrections(Path(self.corrections_file))
        if len(self._corrections) > MAX_EXAMPLES:
            raise InputError(
                f"{self.corrections_file} corrects more than {MAX_EXAMPLES:,} images: apply it "
                "with `correct`, export the run, and train on that with hitag.yaml."
            )
        if self.checkpoint_file:
            return TrainedTagger.from_checkpoint(read_checkpoint(Path(self.checkpoint_file)))
        return self._untrained_tagger(self.tree or default_tree(self.sensitive))

    def configure_optimizers(self) -> Any:
        return []

    def on_train_epoch_start(self) -> None:
        self.eval()
        self._embeddings: list[tuple[str, Tensor]] = []

    @torch.no_grad()
    def training_step(self, batch: Batch) -> None:  # type: ignore[override]
        whole = self.encoders.views(batch, self.trained)[:, 0].to("cpu", torch.float16, copy=True)
        self._embeddings += zip((sample.key for sample in batch.samples), whole, strict=True)
        self.training_tags.skipped.update(batch.skipped)

    def on_train_epoch_end(self) -> None:
        assert self.trained is not None
        embeddings = dict(gather_to_rank_zero(self._embeddings))
        examples = broadcast_from_rank_zero(lambda: self._examples(embeddings))
        self.trained.examples = examples.after(self.trained.examples)

    def _examples(self, embeddings: dict[str, Tensor]) -> Examples:
        if not embeddings:
            raise no_readable_images_error(list(self.training_tags.skipped))
        corrections = keep_matching_corrections(self._corrections, embeddings)
        sample = sorted(embeddings, key=fingerprint)[:MAX_SAMPLE]
        return Examples(
            torch.stack([embeddings[key] for key in corrections]),
            list(corrections.values()),
            torch.stack([embeddings[key] for key in sample]),
        )
