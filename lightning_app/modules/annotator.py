"""Annotation as a LightningModule: a tagger proposes tags, and a second model verifies them."""

from pathlib import Path
from typing import Any

from lightning import Callback

from lightning_app.data.images import Sample
from lightning_app.datamodules.images import data_of
from lightning_app.embedding.hub import DEFAULT_VISION_LANGUAGE
from lightning_app.embedding.precision import Precision
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.language.model import open_model
from lightning_app.modules.tagging import TaggingModule
from lightning_app.modules.writers import WriteShards
from lightning_app.outputs.annotations import FORMAT_VERSION, Annotations
from lightning_app.tagging.annotation.discovered import read_discovered
from lightning_app.tagging.annotation.evidence import Annotator
from lightning_app.tagging.checkpoint import Architecture

DEFAULT_VERIFIER = "HuggingFaceTB/SmolVLM-500M-Instruct"


class AnnotatorModule(TaggingModule):
    """Gives images model-labelled tags, and writes them as shards that `fit` reads.

    Args:
        tree: A tree or a list of tags. By default, the checkpoint's tree, or else the default tree.
        discovered: A folder that `discover` wrote for these images, to take candidates from.
        verify: Ask a vision-language model about every candidate.
        verifier: The model to ask: a hub name, a folder, or its name at the endpoint.
        endpoint: The URL of an OpenAI-compatible server, to which the images are then sent.
        concurrency: The number of simultaneous requests to the endpoint, from each rank.
        threshold: The probability at which an image gets a candidate tag.
        sensitive: Allow the default tree's guesses about people, such as kinship or religion.
        shard_size: Images in a shard.
        vision_language: The tagger's CLIP- or SigLIP-family model, unless a checkpoint fixes it.
        precision: The tagger's dtype. `auto` is bfloat16 where the hardware has it.
        cache_regions: Cache each image's regions, at 77 kB an image, so that it is encoded once.
        keep_metadata: Keep the GPS position, owner's name and other metadata in the shards' images.
    """

    keep_bytes = True  # for the verifier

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
        vision_language: str = DEFAULT_VISION_LANGUAGE,
        precision: Precision = "auto",
        cache_regions: bool = True,
        keep_metadata: bool = False,
    ) -> None:
        architecture = Architecture(vision_language)
        super().__init__(architecture, tree, sensitive, threshold, precision, cache_regions)
        if min(concurrency, shard_size) < 1:
            raise InputError("concurrency and shard_size must be at least 1.")
        if endpoint is not None and verifier is None:
            raise InputError("--endpoint needs the name of a model to ask: add --verifier NAME.")
        if verifier is not None and not verify:
            raise InputError("--no-verify and --verifier conflict: leave out one of them.")
        self.discovered = discovered
        self.verifier_name = (verifier or DEFAULT_VERIFIER) if verify else None
        self.endpoint = endpoint
        self.concurrency = concurrency
        self.shard_size = shard_size
        self.keep_metadata = keep_metadata

    def configure_callbacks(self) -> list[Callback]:
        return [WriteShards()]

    def on_predict_start(self) -> None:
        self._scorer = self._image_tagger()
        tree, categories, name = self._scorer.tree, self._categories(), self.verifier_name
        self._verifier = open_model(name, self.endpoint, self.concurrency) if name else None
        self._annotate = Annotator(tree, self.threshold, categories, self._verifier)
        self.annotations = Annotations(tree, self.keep_metadata)

    def predict_step(self, batch: Batch) -> None:
        scores = self._scorer.score(batch).cpu()
        # The images' own labels and tags must not count as evidence.
        samples = [Sample(it.key, it.data, caption=it.caption) for it in batch.samples]
        self.annotations.add(batch, self._annotate(samples, scores) if samples else [])

    def on_predict_epoch_end(self) -> None:
        self.annotations.gather(self._verifier.failures if self._verifier else [])

    def provenance(self) -> dict[str, Any]:
        """Return a record of how the tags were made, to store with each sample."""
        checkpoint = self.trainer.ckpt_path
        return {
            "version": FORMAT_VERSION,
            "tags": "model-labelled",
            "tagger": self.architecture.image_model,
            "checkpoint": str(checkpoint) if checkpoint else None,
            "discovered": self.discovered is not None,
            "verifier": self.verifier_name,
        }

    def _categories(self) -> dict[str, int]:
        """Return each image's discovered category as a tag index, by key."""
        if self.discovered is None:
            return {}
        found = read_discovered(Path(self.discovered), self._scorer.tree)
        if not any(sample.data for sample in data_of(self.trainer).source.fetch(found)):
            raise InputError(
                f"{self.discovered} was made from other images: run `discover` on these images."
            )
        return found
