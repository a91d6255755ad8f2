"""Writing discovery results from all ranks, each of which may hold a share of the collection."""

import csv
import heapq
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

from lightning_app.collectives import (
    broadcast_from_rank_zero,
    copy_to_rank_zero,
    gather_to_rank_zero,
    run_on_every_rank,
)
from lightning_app.data.sources import Source
from lightning_app.discovery.result import DiscoveryResult
from lightning_app.discovery.shares import ShareResult
from lightning_app.files import hidden_folder
from lightning_app.outputs.categories import Totals, save_discovery, write_image_table
from lightning_app.sheets import unescape_cell, write_csv


def save_results(
    out: Path,
    result: DiscoveryResult | None,
    share: ShareResult | None,
    source: Source,
    notice: str,
    metrics: Mapping[str, float | None],
) -> None:
    """Write the files of `save_discovery`. Every rank must call it.

    With a `share`, each rank writes its rows of images.csv, and rank 0 joins them. The report shows
    the images of the sample, whose `result` only rank 0 has. The ranks need not share `out`.
    """

    def save(totals: Totals | None = None) -> None:
        assert result is not None
        save_discovery(out, result, source, notice, metrics, totals)

    if share is None:
        return broadcast_from_rank_zero(save)
    keys = share.findings.keys
    ranges = gather_to_rank_zero([(keys[0], keys[-1])] if keys else [])
    is_ordered = all(earlier[1] < later[0] for earlier, later in pairwise(ranges))
    with hidden_folder(out) as folder:
        run_on_every_rank(lambda: write_image_table(folder / "share", share.findings))
        join = partial(join_tables, copy_to_rank_zero(folder / "share"), is_ordered)
        totals = Totals(share.findings.categories, share.sizes.tolist(), share.skipped, join)
        return broadcast_from_rank_zero(partial(save, totals))


def join_tables(parts: Sequence[Path], is_ordered: bool, path: Path) -> None:
    """Join CSV files that have one header line and are sorted by their first column.

    Args:
        parts: The files. They are used up.
        is_ordered: Whether each file's rows all come before the next file's, which is faster.
        path: The sorted file to write.
    """
    if is_ordered:
        with parts[0].rename(path).open("ab") as joined:
            for part in parts[1:]:
                with part.open("rb") as file:
                    file.readline()
                    shutil.copyfileobj(file, joined)
        return
    with ExitStack() as stack:
        files = [stack.enter_context(part.open(encoding="utf-8", newline="")) for part in parts]
        first, *others = map(csv.reader, files)
        header = next(first)
        bodies: list[Iterator[list[str]]] = [first, *(islice(rows, 1, None) for rows in others)]
        merged = heapq.merge(*bodies, key=lambda row: unescape_cell(row[0]))
        write_csv(path, header, (list(map(unescape_cell, row)) for row in merged))
