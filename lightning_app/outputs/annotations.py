"""What the annotator gathers over its batches and ranks, and the folder of shards it writes."""

import json
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lightning_app.collectives import gather_to_first
from lightning_app.data.images import Sample, none_readable
from lightning_app.data.shards import Shards, write_shards
from lightning_app.data.sources import Source
from lightning_app.embedding.stage import Batch
from lightning_app.errors import InputError
from lightning_app.files import staged
from lightning_app.language.model import Failure
from lightning_app.outputs.tables import write_csv, write_skipped
from lightning_app.taxonomy.tree import Tree

FORMAT_VERSION = 1
_MOST_SHOWN = 15


class Annotations:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.tags: dict[str, tuple[str, ...] | None] = {}
        self.skipped: list[tuple[str, str]] = []

    def add(self, batch: Batch, tags: Sequence[list[int] | None]) -> None:
        self.skipped += batch.skipped
        for sample, own in zip(batch.samples, tags, strict=True):
            self.tags[sample.key] = None if own is None else tuple(self.tree.names[t] for t in own)

    def gather(self, failures: list[Failure]) -> None:
        self.tags = dict(gather_to_first(list(self.tags.items())))
        self.skipped = gather_to_first(self.skipped)
        self.failures = sorted(gather_to_first(failures))

    def write(
        self, out: Path, source: Source, shard_size: int, provenance: Mapping[str, Any]
    ) -> None:
        if not self.tags:
            raise none_readable(self.skipped)
        unanswered = sum(tags is None for tags in self.tags.values())
        with staged(out) as stage:
            write_csv(stage / "failures.csv", ["key", "question", "reason"], self.failures)
            write_skipped(stage, self.skipped)
        if unanswered == len(self.tags):
            raise InputError(
                f"The verifier's answers gave no image its tags: see {out / 'failures.csv'}, and "
                "name another model or use --no-verify."
            )
        with staged(out) as stage:
            write_shards(self._samples(source), stage, shard_size, {"annotation": provenance})
            written = {path.name for path in stage.iterdir()}
        for path in out.glob("*.tar"):
            if path.name not in written:
                path.unlink()
        if self.failures:
            print(
                f"{len(self.failures):,} questions had no valid answer, which leaves "
                f"{unanswered:,} images without tags: see {out / 'failures.csv'}.",
                file=sys.stderr,
            )
        print(*self._commonest(), sep="\n")
        count = len(self.tags) - unanswered
        print(f"Annotated {count:,} images ({len(self.skipped):,} skipped): {out}")

    def _samples(self, source: Source) -> Iterator[Sample]:
        # Shuffled, so that a shard is a fair sample of a folder that is sorted by class.
        for sample in tqdm(source.read(seed=0), "Writing shards", len(source), delay=2):
            if sample.key in self.tags:
                yield Sample(sample.key, sample.data, None, self.tags[sample.key], sample.caption)

    def _commonest(self) -> list[str]:
        """Of each image's most specific tags."""
        tree = self.tree
        parent = {tag.name: tree.names[tag.parent] for tag in tree.tags if tag.parent >= 0}
        counts: Counter[str] = Counter()
        for tags in filter(None, self.tags.values()):
            counts.update(sorted(set(tags) - {parent.get(name) for name in tags}))
        return [f"{count:7,}  {name}" for name, count in counts.most_common(_MOST_SHOWN)]


def check_folder(out: Path, source: Source) -> None:
    """A run replaces the shards in `out`, so they must be an earlier run's and not its input."""
    inputs = source.paths if isinstance(source, Shards) else []
    if any(path.resolve().parent == out.resolve() for path in inputs):
        raise InputError(f"{out} holds the shards to annotate: name a new folder with --out.")
    if not all(map(_is_annotated, out.glob("*.tar"))):
        raise InputError(f"{out} already holds other shards: name a new folder with --out.")


def _is_annotated(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                if member.name.endswith(".json") and (facts := tar.extractfile(member)):
                    return json.load(facts)["annotation"]["tags"] == "model-labelled"
    except (tarfile.TarError, ValueError, KeyError, TypeError):
        pass
    return False
