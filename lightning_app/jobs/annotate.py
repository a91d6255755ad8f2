"""The job of `annotate`: a tagger proposes tags, and a second model verifies them."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning_app.data.images import Sample
from lightning_app.data.sources import Source
from lightning_app.embedding.image import ImageEncoder
from lightning_app.embedding.runtime import Runtime
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.jobs.job import Job
from lightning_app.jobs.settings import DEFAULT_VERIFIER, AnnotationSettings
from lightning_app.jobs.tag import tagger_for
from lightning_app.language import open_model
from lightning_app.outputs.annotations import FORMAT_VERSION, Annotations, check_folder
from lightning_app.outputs.config_file import config_text
from lightning_app.outputs.current_tables import current_tables
from lightning_app.sheets import MissingColumnError, read_table
from lightning_app.tagging.annotation import Annotator
from lightning_app.taxonomy.tree import Tree


class AnnotationJob(Job[AnnotationSettings]):
    """Gives images model-labelled tags, and writes them as shards that `fit` reads."""

    keep_bytes = True  # for the verifier

    def __init__(self, settings: AnnotationSettings, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.tagger = tagger_for(settings, runtime)
        self._verifier_name = (settings.verifier or DEFAULT_VERIFIER) if settings.verify else None

    def start(self, source: Source, out: Path | None = None) -> None:
        super().start(source, out)
        assert out
        check_folder(out, source)
        out.mkdir(parents=True, exist_ok=True)
        settings, tree, name = self.settings, self.tagger.tree, self._verifier_name
        folder = settings.discovered
        categories = {} if folder is None else _read_discovered(Path(folder), tree, source)
        self._verifier = open_model(name, settings.endpoint, settings.concurrency) if name else None
        self._annotate = Annotator(tree, settings.threshold, categories, self._verifier)
        self.annotations = Annotations(tree, settings.keep_metadata)

    def encoders(self) -> Mapping[str, ImageEncoder]:
        return {"views": self.tagger.encoders.image}

    def step(self, batch: Batch) -> None:
        scores = self.tagger.score(batch).cpu()
        # The images' own labels and tags must not count as evidence.
        samples = [Sample(it.key, it.data, caption=it.caption) for it in batch.samples]
        self.annotations.add(batch, self._annotate(samples, scores) if samples else [])

    def finish(self, again: Callable[[], Iterable[Batch]]) -> None:
        self.annotations.gather(self._verifier.failures if self._verifier else [])

    def save(self, out: Path, config: Mapping[str, Any]) -> str:
        provenance = {
            "version": FORMAT_VERSION,
            "tags": "model-labelled",
            "tagger": self.tagger.encoders.architecture.image_model,
            "checkpoint": self.settings.checkpoint,
            "discovered": self.settings.discovered is not None,
            "verifier": self._verifier_name,
        }
        details = self.settings.shard_size, provenance, config_text(config)
        return self.annotations.write(out, self.source, *details)


def _read_discovered(folder: Path, tree: Tree, source: Source) -> dict[str, int]:
    """Return each image's discovered category as a tag index, by key. Outliers are left out."""
    path = folder / "images.csv"
    try:
        with current_tables(folder) as tables:
            rows = list(read_table(tables / path.name, ["key", "name"], ["outlier"]))
    except (FileNotFoundError, NotADirectoryError, MissingColumnError):
        raise InputError(
            f"{path} is missing or damaged: give a folder that `discover` wrote."
        ) from None
    names = {row["key"]: row["name"] for _, row in rows if row["outlier"] != "1"}
    tags = {name: tag for name in set(names.values()) if (tag := tree.find(name)) is not None}
    if missing := sorted(set(names.values()) - set(tags)):
        raise InputError(
            f"The tree lacks {len(missing)} of the discovered names, such as {missing[0]!r}: "
            f"run `taxonomy add {folder} --out tree.json`, and give --tree tree.json."
        )
    if not any(sample.data for sample in source.fetch(names)):
        raise InputError(f"{folder} was made from other images: run `discover` on these images.")
    return {key: tags[name] for key, name in names.items()}
