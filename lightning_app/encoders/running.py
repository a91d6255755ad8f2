"""Running a frozen model over many inputs, in the way that keeps each kind of device busy."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")


def chunk_size(device: torch.device) -> int:
    """Images in a forward pass: enough to fill the device, and few enough for its memory."""
    if device.type == "cpu":
        return 4
    large = device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > 15e9
    return 256 if large else 64


def forward_all(
    forward: Callable[[T], Tensor], chunks: Sequence[T], device: torch.device
) -> Tensor:
    """The chunks' results, joined. Cores lose less on a chunk each than by sharing every step."""

    def run(chunk: T) -> Tensor:
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            return forward(chunk)

    streams = math.gcd(torch.get_num_threads(), 8) if device.type == "cpu" else 1
    return torch.cat(in_threads(run, chunks, streams))


def fetch(result: Tensor) -> Callable[[], Tensor]:
    """Gives `result` on the CPU, waiting for it alone, whatever a GPU was handed after it."""
    if not result.is_cuda:
        return result.cpu
    copy, done = result.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record(torch.cuda.current_stream(result.device))

    def wait() -> Tensor:
        done.synchronize()
        return copy

    return wait


def in_threads(work: Callable[[T], R], items: Sequence[T], streams: int) -> list[R]:
    """`map` in several threads, which divide torch's own threads between them."""
    if streams == 1:
        return list(map(work, items))
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(streams, initializer=_use_cores, initargs=(cores // streams,))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # Later threads start from the last count that was set.


def _use_cores(cores: int) -> None:
    torch.get_num_threads()  # Otherwise this thread's first operation resets its count.
    torch.set_num_threads(cores)
