"""Everything that crosses between ranks. With one process, each is a plain call."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    """The number of ranks."""
    return dist.get_world_size() if dist.is_initialized() else 1


def sum_over_ranks(values: Tensor) -> Tensor:
    """Sum a tensor over the ranks, in place."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def gather_to_first(items: list[T]) -> list[T]:
    """Every rank's items on rank 0, and none on the others. The lists may differ in length."""
    if not dist.is_initialized():
        return items
    shares: list[Any] | None = [None] * dist.get_world_size() if dist.get_rank() == 0 else None
    dist.gather_object(items, shares)
    return [item for share in shares or [] for item in share]


def from_first(work: Callable[[], T]) -> T:
    """Run `work` on rank 0 alone. Every rank gets its result, or its error, so none hangs."""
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


def on_first(work: Callable[[], T]) -> T | None:
    """As `from_first`, but a large result stays on rank 0. The other ranks get None."""
    results: list[T] = []
    from_first(lambda: results.append(work()))
    return results[0] if results else None
