"""Dividing PyTorch's cores among threads."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from helpers import read_dataset, tiny_config

from ugac.data.sampling import CropSampler
from ugac.inference.sharing import SharedDevice
from ugac.training.loader import BatchLoader
from ugac.utils.threads import thread_pool, torch_threads

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def four_cores_stay():
    """The caller, and any thread that it starts later, keeps all cores."""
    with torch_threads(4):
        yield
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 4


def test_each_thread_of_a_pool_has_one_core():
    together = Barrier(3, timeout=30)

    def cores(_):
        together.wait()
        return torch.get_num_threads()

    with thread_pool(3) as pool:
        assert list(pool.map(cores, range(3))) == [1, 1, 1]


def test_a_thread_that_borrowed_all_cores_leaves_no_trace():
    def borrow():
        with torch_threads(4):
            return torch.get_num_threads()

    with SharedDevice(CPU).pool() as pool:
        assert pool.submit(borrow).result() == 4


def test_batches_are_read_on_one_core(data, monkeypatch):
    seen, original = set(), CropSampler.random

    def random(*arguments):
        seen.add(torch.get_num_threads())
        return original(*arguments)

    monkeypatch.setattr(CropSampler, "random", random)
    BatchLoader(read_dataset(data), tiny_config("cyclegan"), CPU).inputs(0, 1)
    assert seen == {1}
