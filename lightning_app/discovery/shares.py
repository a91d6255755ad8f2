"""Discovery on any number of ranks, none of which holds all the embeddings of a large collection.

In a first pass over the images, the ranks keep a sample, in which rank 0 finds the categories. If
the sample is not the whole collection, each rank assigns its own share in a second pass.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch

from lightning_app.collectives import (
    broadcast_from_rank_zero,
    gather_to_all_ranks,
    gather_to_rank_zero,
    run_on_every_rank,
    run_on_rank_zero,
)
from lightning_app.data.sources import Source
from lightning_app.discovery.assigning import Assigner
from lightning_app.discovery.catalogue import Assigned
from lightning_app.discovery.collection import EmbeddedImages
from lightning_app.discovery.describe import Findings
from lightning_app.discovery.pile import Pile
from lightning_app.discovery.pipeline import Discoverer
from lightning_app.discovery.result import DiscoveryResult, names_to_score
from lightning_app.discovery.sampling import Reservoir
from lightning_app.strings import Strings
from lightning_app.vectors.rows import UnitRows


@dataclass(frozen=True)
class ShareResult:
    """The results of one rank's share of a large collection.

    Attributes:
        findings: The share's images, sorted by key and without their embeddings. It lists the
            categories of the whole collection, so some may have no rows.
        sizes: [K], the categories' sizes in the whole collection.
        truth: Each image's true label from its source, or an empty string.
        truth_has_indices: Whether any true label is only a class's number.
        skipped: On rank 0, the key of each unreadable image in the collection, and the reason.
    """

    findings: Findings
    sizes: np.ndarray
    truth: Strings
    truth_has_indices: bool
    skipped: list[tuple[str, str]]


def discover_on_ranks(
    discoverer: Discoverer,
    reservoir: Reservoir,
    read_again: Callable[[], Iterable[EmbeddedImages]],
    source: Source | None = None,
) -> tuple[DiscoveryResult | None, ShareResult | None]:
    """Find the categories, and assign every image. Every rank must call it.

    Args:
        discoverer: Finds the categories.
        reservoir: It has seen all of this rank's images.
        read_again: Returns this rank's batches again. It is called only for a large collection.
        source: The images, which `fast` needs.

    Returns:
        On rank 0, the sample's result. And, unless the sample is the whole collection, the result
        of this rank's share.
    """
    total = sum(gather_to_all_ranks([reservoir.seen]))
    sample = run_on_rank_zero(partial(EmbeddedImages.concatenate, reservoir.gather()))
    result = run_on_rank_zero(lambda: discoverer.fit(cast(EmbeddedImages, sample), source))

    def assigner_if_needed() -> Assigner | None:
        assert result is not None
        return result.assigner() if len(result.images.keys) < total else None

    if assigner := broadcast_from_rank_zero(assigner_if_needed):
        return result, _assign_share(assigner, read_again())
    return result, None


def names_for_metrics(
    result: DiscoveryResult | None, share: ShareResult
) -> tuple[list[str], list[str], set[str], slice]:
    """Return the arguments of `score_discovery` for this rank's share. Every rank must call it.

    The lists start with each pair of names that occurs on any rank, so that all ranks number the
    names alike. The slice leaves those out.
    """
    labels = broadcast_from_rank_zero(lambda: cast(DiscoveryResult, result).labels)
    predicted, true = run_on_every_rank(
        lambda: names_to_score(share.findings, share.truth, share.truth_has_indices, labels)
    )
    pairs = sorted(set(gather_to_all_ranks(list(set(zip(predicted, true, strict=True))))))
    predicted, true = [pair[0] for pair in pairs] + predicted, [pair[1] for pair in pairs] + true
    return predicted, true, set(labels.values()), slice(len(pairs), None)


def _assign_share(assigner: Assigner, batches: Iterable[EmbeddedImages]) -> ShareResult:
    truth, has_indices = Pile(Strings.concatenate, Strings()), False
    skipped: list[tuple[str, str]] = []

    def noted() -> Iterator[EmbeddedImages]:
        nonlocal has_indices
        for batch in batches:
            truth.add(batch.truth)
            skipped.extend(batch.skipped)
            has_indices |= batch.truth_has_indices
            yield batch

    keys, assigned = run_on_every_rank(lambda: assigner(noted()))
    order, catalogue = keys.argsort(), assigner.catalogue
    assigned = Assigned(*(column[order] for column in assigned))
    own_sizes = assigned.assignments.bincount(minlength=len(catalogue.categories))
    sizes = torch.stack(gather_to_all_ranks([own_sizes])).sum(0)
    findings = catalogue.findings(keys[order], assigned, UnitRows(torch.empty(len(keys), 0)), sizes)
    return ShareResult(
        findings,
        sizes[sizes > 0].sort(descending=True).values.numpy(),
        truth.joined()[order],
        has_indices,
        gather_to_rank_zero(skipped),
    )
