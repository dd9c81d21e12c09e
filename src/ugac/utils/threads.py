"""Dividing PyTorch's CPU cores among threads, for work too small to keep all of them busy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Have PyTorch use so many cores for the calling thread."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def thread_pool(count: int, cores_each: int = 1) -> Iterator[ThreadPoolExecutor]:
    """Yield `count` threads, each of which computes on its own share of the cores."""

    def start() -> None:
        torch.get_num_threads()  # a thread's first call would otherwise undo the next line
        torch.set_num_threads(cores_each)

    with torch_threads(cores_each), ThreadPoolExecutor(count, initializer=start) as pool:
        yield pool
