"""Communication between distributed ranks. Every function also works in a single process."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    """Return the number of ranks."""
    return dist.get_world_size() if dist.is_initialized() else 1


def sum_over_ranks(values: Tensor) -> Tensor:
    """Sum a tensor over the ranks, in place."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def gather_to_rank_zero(items: list[T]) -> list[T]:
    """Return all ranks' items concatenated on rank 0, and an empty list on the other ranks.

    The ranks' lists may differ in length.
    """
    if not dist.is_initialized():
        return items
    gathered: list[Any] | None = [None] * dist.get_world_size() if dist.get_rank() == 0 else None
    dist.gather_object(items, gathered)
    return [item for rank_items in gathered or [] for item in rank_items]


def broadcast_from_rank_zero(work: Callable[[], T]) -> T:
    """Run `work` on rank 0 only, and return its result on every rank.

    If it raises an exception, every rank raises it, so that none hangs.
    """
    if not dist.is_initialized():
        return work()
    outcome: list[Any] = [None]
    if dist.get_rank() == 0:
        try:
            outcome = [work()]
        except Exception as error:
            outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


def run_on_rank_zero(work: Callable[[], T]) -> T | None:
    """Run `work` on rank 0 only, and return its result there and None on the other ranks.

    This avoids broadcasting a large result. An exception is still raised on every rank.
    """
    results: list[T] = []
    broadcast_from_rank_zero(lambda: results.append(work()))
    return results[0] if results else None
