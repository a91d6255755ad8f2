"""The LightningModule that learns from the corrections that a tagging report saved."""

from typing import Any

import torch
from torch import Tensor

from lightning_app.collectives import broadcast_from_rank_zero, gather_to_rank_zero
from lightning_app.data.images import no_readable_images_error
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.files import fingerprint, user_path
from lightning_app.modules.tagger import HyperbolicTaggerModule
from lightning_app.results.merging import with_pictures
from lightning_app.results.saved_files import read_tag_decisions
from lightning_app.tagging.checkpoint import TrainedTagger
from lightning_app.tagging.corrections import MAX_SAMPLE, Examples, corrections_of
from lightning_app.tagging.few_shot import MAX_EXAMPLES
from lightning_app.taxonomy.default_tree import default_tree
from lightning_app.taxonomy.tree import Tree
from lightning_app.taxonomy.wordnet import normalise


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
        self._decisions = read_tag_decisions(user_path(self.corrections_file))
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
        self._images: list[tuple[str, str, Tensor]] = []  # key, picture and embedding

    @torch.no_grad()
    def training_step(self, batch: Batch) -> None:  # type: ignore[override]
        whole = self.encoders.views(batch, self.trained)[:, 0].to("cpu", torch.float16, copy=True)
        for sample, embedding in zip(batch.samples, whole, strict=True):
            self._images.append((sample.key, sample.picture, embedding))
        self.true_tags.skipped.update(batch.skipped)

    def on_train_epoch_end(self) -> None:
        assert self.trained is not None
        images, tree = gather_to_rank_zero(self._images), self.tree or self.trained.tree
        if self.trained.examples:  # The report also had the tags of earlier corrections.
            tree = self.trained.examples.extend(tree, self.trained.tree)
        examples = broadcast_from_rank_zero(lambda: self._examples(images, tree))
        self.trained.examples = examples.after(self.trained.examples)

    def _examples(self, images: list[tuple[str, str, Tensor]], tree: Tree) -> Examples:
        """Return the corrected images' embeddings and corrections, and a sample of all images."""
        if not images:
            raise no_readable_images_error(list(self.true_tags.skipped))
        by_key = {key: embedding for key, _, embedding in images}
        by_picture = {picture: embedding for _, picture, embedding in images}
        decisions = with_pictures(self._decisions, [], {key: picture for key, picture, _ in images})
        corrections = corrections_of(decisions, tree)
        if not (pictures := [picture for picture in corrections if picture in by_picture]):
            raise InputError(f"{self.corrections_file} corrects none of these images.")
        sample = sorted(by_key, key=fingerprint)[:MAX_SAMPLE]  # a repeatable shuffle
        return Examples(
            torch.stack([by_picture[picture] for picture in pictures]),
            [corrections[picture] for picture in pictures],
            torch.stack([by_key[key] for key in sample]),
            list(map(normalise, tree.names)),
        )
