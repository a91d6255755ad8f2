"""The LightningModule that learns from the corrections that a tagging report saved."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.images import no_readable_images_error
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.files import fingerprint
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.results.merging import with_pictures
from lightning_app.results.saved_files import read_tag_decisions
from lightning_app.tagging.checkpoint import TrainedTagger
from lightning_app.tagging.corrections import MAX_SAMPLE, Examples, corrections_of
from lightning_app.tagging.few_shot import MAX_EXAMPLES
from lightning_app.taxonomy.default_tree import default_tree


class _Embedded(NamedTuple):
    picture: str  # the image's `picture_id`
    embedding: Tensor


class CorrectedTaggerModule(HyperbolicTaggerModule):
    """Teaches a tagger new tags, and fixes its mistakes, from a few corrected images.

    It takes one pass over the images, and changes no weight. Tags that nobody reviewed are unknown,
    and the images' own labels are not used. Give the `tree` or the `checkpoint` that the report was
    made with. A checkpoint's own corrections are kept.

    Args:
        corrections: The file that the report of `tag` saved.
    """

    def __init__(self, corrections: str | None = None, **settings: Any) -> None:
        super().__init__(keep_best=False, **settings)
        self.corrections_file = corrections
        self.automatic_optimization = False

    def _initial_tagger(self) -> TrainedTagger:
        if not self.corrections_file:
            raise InputError("Give the file that the report saved with --model.corrections FILE.")
        self._decisions = read_tag_decisions(Path(self.corrections_file))
        if len({decision.key for decision in self._decisions}) > MAX_EXAMPLES:
            raise InputError(
                f"{self.corrections_file} corrects more than {MAX_EXAMPLES:,} images: apply it "
                "with `correct`, export the run, and train on that with hitag.yaml."
            )
        if self.settings.checkpoint:
            return TrainedTagger.from_checkpoint(self._named_checkpoint())
        return self._untrained_tagger(self.tree or default_tree(self.settings.sensitive))

    def configure_optimizers(self) -> Any:
        return []

    def on_train_epoch_start(self) -> None:
        self.eval()
        self._embeddings: list[tuple[str, _Embedded]] = []

    @torch.no_grad()
    def training_step(self, batch: Batch) -> None:  # type: ignore[override]
        whole = self.encoders.views(batch, self.trained)[:, 0].to("cpu", torch.float16, copy=True)
        pairs = zip(batch.samples, whole, strict=True)
        self._embeddings += [(sample.key, _Embedded(sample.picture, row)) for sample, row in pairs]
        self.training_tags.skipped.update(batch.skipped)

    def on_train_epoch_end(self) -> None:
        assert self.trained is not None
        embeddings = dict(gather_to_rank_zero(self._embeddings))
        examples = broadcast_from_rank_zero(lambda: self._examples(embeddings))
        self.trained.examples = examples.after(self.trained.examples)

    def _examples(self, by_key: dict[str, _Embedded]) -> Examples:
        """Return the corrected images' embeddings and corrections, and a sample of all images."""
        assert self.trained is not None
        if not by_key:
            raise no_readable_images_error(list(self.training_tags.skipped))
        embeddings = {it.picture: it.embedding for it in by_key.values()}
        picture_of = {key: it.picture for key, it in by_key.items()}
        decisions = with_pictures(self._decisions, [], picture_of)
        corrections = corrections_of(decisions, self.tree or self.trained.tree)
        if not (pictures := [picture for picture in corrections if picture in embeddings]):
            raise InputError(f"{self.corrections_file} corrects none of these images.")
        sample = sorted(by_key, key=fingerprint)[:MAX_SAMPLE]  # a repeatable shuffle
        return Examples(
            torch.stack([embeddings[picture] for picture in pictures]),
            [corrections[picture] for picture in pictures],
            torch.stack([by_key[key].embedding for key in sample]),
        )
