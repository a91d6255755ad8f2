"""A thread pool that divides torch's intra-op threads between its workers."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def chunk_threads() -> int:
    """Return a number of threads that divides both the cores and a batch's 8 or 16 chunks."""
    return math.gcd(torch.get_num_threads(), 8)


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Return `list(map(work, items))`, computed in `threads` threads."""
    if threads == 1:
        return list(map(work, items))
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, initializer=_use_cores, initargs=(cores // threads,))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # New threads inherit the last count that was set.


def _use_cores(cores: int) -> None:
    torch.get_num_threads()  # Otherwise this thread's first operation resets its count.
    torch.set_num_threads(cores)
