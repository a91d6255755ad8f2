"""Communication between distributed ranks. Every function also works in a single process.

Python objects travel in a process group of their own, in which a rank may wait for weeks. DDP's
group gives up after 30 minutes, which one rank may need for its work alone.
"""

import atexit
import gc
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")

_TIMEOUT = timedelta(days=20)  # Some back ends count its milliseconds in 32 bits.
_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by DDP's group


def connect() -> None:
    """Connect the ranks while they are still in step, since that step can time out."""
    gather_to_all_ranks([])


@atexit.register
def _disconnect() -> None:
    """Free the process groups, which waits for their threads to end.

    A thread that frees its last tensor while Python shuts down would abort the process.
    """
    if dist.is_initialized():
        _groups.clear()
        dist.destroy_process_group()
        gc.collect()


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
    dist.gather_object(items, gathered, group=_group())
    return [item for rank_items in gathered or [] for item in rank_items]


def gather_to_all_ranks(items: list[T]) -> list[T]:
    """Return all ranks' items concatenated, on every rank."""
    if not dist.is_initialized():
        return items
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, items, group=_group())
    return [item for rank_items in gathered for item in rank_items]


def run_on_every_rank(work: Callable[[], T]) -> T:
    """Run `work`, and return this rank's result.

    An exception on any rank is raised on all, so that none hangs.
    """
    try:
        result = work()
    except Exception as error:
        gather_to_all_ranks([error])
        raise
    errors: list[Exception] = gather_to_all_ranks([])
    if errors:
        raise errors[0]
    return result


def run_on_rank_zero(work: Callable[[], T]) -> T | None:
    """Return the result of `work` on rank 0, and None on the others. All raise its exception."""
    is_zero = not dist.is_initialized() or dist.get_rank() == 0
    return run_on_every_rank(work if is_zero else lambda: None)


def broadcast_from_rank_zero(work: Callable[[], T]) -> T:
    """Run `work` on rank 0 only, and return its result, or raise its exception, on every rank."""
    results: list[Any] = [run_on_rank_zero(work)]
    if dist.is_initialized():
        dist.broadcast_object_list(results, src=0, group=_group())
    return results[0]


def _group() -> Any:
    """Return the process group for Python objects, which all ranks create on their first use."""
    if dist.group.WORLD not in _groups:
        _groups[dist.group.WORLD] = dist.new_group(timeout=_TIMEOUT)
    return _groups[dist.group.WORLD]
