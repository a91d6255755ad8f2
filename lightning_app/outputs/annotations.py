"""Collecting the annotator's tags over batches and ranks, and writing them as shards."""

import json
import logging
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lightning_app.collectives import gather_to_rank_zero
from lightning_app.data.images import Sample, UnreadableImageError, no_readable_images_error
from lightning_app.data.images.stripping import without_metadata
from lightning_app.data.shards import Shards, write_shards
from lightning_app.data.sources import Source
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.language.model import Failure
from lightning_app.outputs.fit_folder import CONFIG
from lightning_app.outputs.results_folder import remove_result, staged_results
from lightning_app.outputs.tables import format_counts, write_skipped
from lightning_app.sheets import write_csv
from lightning_app.taxonomy.tree import Tree

FORMAT_VERSION = 1
_MAX_SUMMARY_TAGS = 15

log = logging.getLogger(__name__)


class Annotations:
    """Each image's `tags` by key. They are None if the verifier's answers were not usable."""

    def __init__(self, tree: Tree, keep_metadata: bool = False) -> None:
        self.tree = tree
        self.keep_metadata = keep_metadata
        self.tags: dict[str, tuple[str, ...] | None] = {}
        self.skipped: list[tuple[str, str]] = []  # each unreadable image's key, and the reason

    def add(self, batch: Batch, tags: Sequence[list[int] | None]) -> None:
        """Record a batch. `tags` has each sample's indices into the tree, or None if unknown."""
        self.skipped += batch.skipped
        names = self.tree.names
        for sample, indices in zip(batch.samples, tags, strict=True):
            self.tags[sample.key] = None if indices is None else tuple(names[it] for it in indices)

    def gather(self, failures: list[Failure]) -> None:
        """Move every rank's tags, skipped images and verifier `failures` to rank 0."""
        self.tags = dict(gather_to_rank_zero(list(self.tags.items())))
        self.skipped = gather_to_rank_zero(self.skipped)
        self.failures = sorted(gather_to_rank_zero(failures))

    def write(
        self, out: Path, source: Source, shard_size: int, provenance: Mapping[str, Any], config: str
    ) -> str:
        """Write the shards, failures.csv, skipped.csv and config.yaml, and return a summary.

        Call it after `gather`. An earlier run's shards in `out` are replaced. `provenance` says how
        the tags were made, and is stored as `annotation` in each sample's .json.
        """
        if not self.tags:
            raise no_readable_images_error(self.skipped)
        with staged_results(out) as stage:  # These come first, since the error below names one.
            write_csv(stage / "failures.csv", ["key", "question", "reason"], self.failures)
            write_skipped(stage, self.skipped)
        if all(tags is None for tags in self.tags.values()):
            raise InputError(
                "The verifier's answers were invalid, so no image was tagged: see "
                f"{out / 'failures.csv'}, and choose another --verifier or use --no-verify."
            )
        with staged_results(out) as stage:
            write_shards(self._samples(source), stage, shard_size, {"annotation": provenance})
            if not self.tags:  # The images have gone since they were tagged.
                raise no_readable_images_error(self.skipped)
            write_skipped(stage, self.skipped)  # Copying may have skipped more.
            (stage / CONFIG).write_bytes(config.encode())
            written = {path.name for path in stage.iterdir()}
        for path in out.glob("*.tar"):
            if path.name not in written:
                remove_result(path, is_ours=True)
        unanswered = sum(tags is None for tags in self.tags.values())
        if self.failures:
            log.warning(
                f"{len(self.failures):,} questions had no valid answer, which leaves "
                f"{unanswered:,} images without tags: see {out / 'failures.csv'}."
            )
        counts = f"{len(self.tags) - unanswered:,} images ({len(self.skipped):,} skipped)"
        return f"{format_counts(self._most_common_tags())}\nAnnotated {counts}: {out}"

    def _samples(self, source: Source) -> Iterator[Sample]:
        # Shuffle, so that each shard mixes the classes even if the folder is sorted by class.
        for sample in tqdm(source.read(seed=0), "Writing shards", len(source), delay=2):
            if sample.key in self.tags:
                try:
                    sample.require_data()
                    data = sample.data if self.keep_metadata else without_metadata(sample)
                except UnreadableImageError as error:  # It has changed since it was tagged.
                    self.skipped.append((sample.key, str(error)))
                    del self.tags[sample.key]
                    continue
                yield Sample(sample.key, data, None, self.tags[sample.key], sample.caption)

    def _most_common_tags(self) -> list[tuple[str, int]]:
        """Count each image's most specific tags, and return the top (name, count) pairs."""
        tree = self.tree
        parent = {tag.name: tree.names[tag.parent] for tag in tree.tags if tag.parent >= 0}
        counts: Counter[str] = Counter()
        for tags in filter(None, self.tags.values()):
            counts.update(sorted(set(tags) - {parent.get(name) for name in tags}))
        return counts.most_common(_MAX_SUMMARY_TAGS)


def check_folder(out: Path, source: Source) -> None:
    """Raise `InputError` if writing shards to `out` would overwrite the input or other data.

    Only shards that an earlier `annotate` run wrote may be replaced.
    """
    inputs = source.files.values() if isinstance(source, Shards) else []
    if any(isinstance(it, Path) and it.resolve().parent == out.resolve() for it in inputs):
        raise InputError(f"{out} holds the shards to annotate: name a new folder with --out.")
    if not all(map(_is_annotated, out.glob("*.tar"))):
        raise InputError(f"{out} already holds other shards: name a new folder with --out.")


def _is_annotated(path: Path) -> bool:
    """Return whether `annotate` wrote this shard, judging by its first .json member."""
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                if member.name.endswith(".json") and (metadata := tar.extractfile(member)):
                    return json.load(metadata)["annotation"]["tags"] == "model-labelled"
    except (tarfile.TarError, ValueError, KeyError, TypeError):
        pass
    return False
