"""`predict` that writes training shards: the tagger proposes, and a second model verifies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning_app.annotation.discovered import read_discovered
from lightning_app.annotation.evidence import Annotator
from lightning_app.encoders.image import Batch, Collate
from lightning_app.encoders.precision import Precision
from lightning_app.errors import InputError
from lightning_app.images import Sample
from lightning_app.language.model import LanguageModel, open_model
from lightning_app.modules.annotator_results import FORMAT_VERSION, Annotations, check_folder
from lightning_app.modules.tagger import HyperbolicTaggerModule

DEFAULT_VERIFIER = "HuggingFaceTB/SmolVLM-500M-Instruct"


@dataclass
class CollateWithBytes(Collate):
    """The verifier needs the images, but never their own labels or tags."""

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        batch = super().__call__(samples)
        data = {sample.key: sample.data for sample in samples}
        batch.samples = [Sample(s.key, data[s.key], caption=s.caption) for s in batch.samples]
        return batch


class AnnotatorModule(HyperbolicTaggerModule):
    """Gives images model-labelled tags, and writes them as shards that `fit` reads.

    Args:
        tree: A tree or a list of tags. Without it, the checkpoint's, or else the default tree.
        discovered: A folder that `discover` wrote for these images, to take candidates from.
        verify: Ask a vision-language model about every candidate.
        verifier: That model: a hub name or a folder, or its name at the endpoint.
        endpoint: The URL of an OpenAI-compatible server, to which the images are then sent.
        concurrency: Requests to the endpoint at a time, from each rank.
        threshold: The probability at which an image gets a candidate.
        sensitive: Allow the default tree's tags on religion, illness, nudity and the like.
        shard_size: Images in a shard.
        vision_language: The tagger's CLIP- or SigLIP-family model, unless a checkpoint fixes it.
        precision: The tagger's number type. `auto` is bfloat16 where the hardware has it.
    """

    def __init__(
        self,
        tree: str | None = None,
        discovered: str | None = None,
        verify: bool = True,
        verifier: str | None = None,
        endpoint: str | None = None,
        concurrency: int = 8,
        threshold: float = 0.5,
        sensitive: bool = False,
        shard_size: int = 1000,
        vision_language: str = "google/siglip2-base-patch16-224",
        precision: Precision = "auto",
    ) -> None:
        super().__init__(
            vision_language,
            tree=tree,
            sensitive=sensitive,
            threshold=threshold,
            precision=precision,
        )
        if min(concurrency, shard_size) < 1:
            raise InputError("concurrency and shard_size must be at least 1.")
        if endpoint is not None and verifier is None:
            raise InputError("Say which of the endpoint's models to ask, with --verifier NAME.")
        if verifier is not None and not verify:
            raise InputError("--no-verify asks no model: leave out either it or --verifier.")
        self.discovered = discovered
        self.verifier_name = (verifier or DEFAULT_VERIFIER) if verify else None
        self.endpoint = endpoint
        self.concurrency = concurrency
        self.shard_size = shard_size

    def setup(self, stage: str) -> None:
        if stage != "predict":
            raise InputError("This config only annotates: run it with `predict`.")
        check_folder(self._out, self._data.source)
        super().setup(stage)

    def get_collate(self) -> Collate:
        return CollateWithBytes(super().get_collate().encoders)

    def on_predict_start(self) -> None:
        self.scorer = self._make_scorer()
        tree = self.scorer.tree
        self._annotator = Annotator(tree, self.threshold, self._categories(), self._verifier)
        self._annotations = Annotations(tree)

    def predict_step(self, batch: Batch) -> None:
        scores = self.scorer(self._views(batch)).cpu()
        self._annotations.add(batch, self._annotator(batch.samples, scores) if len(scores) else [])

    def on_predict_epoch_end(self) -> None:
        self._annotations.gather(self._verifier.failures if self._verifier else [])
        if self.trainer.is_global_zero:  # The other ranks would time out waiting for a long copy.
            self._annotations.write(self._out, self._data.source, self.shard_size, self._credit())

    def _categories(self) -> dict[str, int]:
        if self.discovered is None:
            return {}
        found = read_discovered(Path(self.discovered), self.scorer.tree)
        if not any(sample.data for sample in self._data.source.fetch(found)):
            raise InputError(
                f"{self.discovered} is about other images: annotate those, or run `discover` again."
            )
        return found

    def _credit(self) -> dict[str, Any]:
        checkpoint = self.trainer.ckpt_path
        return {
            "version": FORMAT_VERSION,
            "tags": "model-labelled",
            "tagger": self.architecture.image_model,
            "checkpoint": str(checkpoint) if checkpoint else None,
            "discovered": self.discovered is not None,
            "verifier": self.verifier_name,
        }

    @cached_property
    def _verifier(self) -> LanguageModel | None:
        if self.verifier_name is None:
            return None
        return open_model(self.verifier_name, self.endpoint, self.concurrency)
