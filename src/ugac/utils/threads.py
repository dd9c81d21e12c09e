"""Dividing PyTorch's CPU cores among threads, for work too small to keep all of them busy."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Barrier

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


def thread_pool(count: int) -> ThreadPoolExecutor:
    """Start `count` threads, in each of which PyTorch uses only one core.

    Otherwise each thread starts OpenMP workers for all cores. Once those outnumber the cores, GNU
    OpenMP puts every worker to sleep between operations, which also slows the calling thread.
    """
    # A thread takes its number of cores from the latest setting, when it first asks for it.
    pool, started = ThreadPoolExecutor(count, initializer=torch.get_num_threads), Barrier(count)
    try:
        with torch_threads(1):
            wait([pool.submit(started.wait) for _ in range(count)])
    finally:
        started.abort()  # after an interrupt, the first threads would wait for ever
    return pool
