"""The processes that torchrun started, or this one alone."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from ugac.errors import UgacError

# One may translate a slide for hours while the others wait. A dead peer is noticed sooner.
_PATIENCE = timedelta(days=1)

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """Every process must make the same calls in the same order. Alone, they cost nothing."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Tell whether this is the one process that writes and speaks."""
        return self.rank == 0

    def lead(self, work: Callable[[], T]) -> T:
        """Let the leader do `work`, and give all its result, or its complaint."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except UgacError as error:
                outcome = [error]
        with _together():
            dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UgacError):
            raise outcome[0]
        return outcome[0]

    def gather(self, value: T) -> list[T]:
        """Return every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _together():
                dist.all_gather_object(values, value)
        return values

    def require_same(self, value: object, what: str) -> None:
        if any(other != value for other in self.gather(value)):
            raise UgacError(f"the processes were given different {what}. Give all the same.")

    def most(self, number: int) -> int:
        """Return the largest of the processes' numbers, without waiting for a GPU."""
        if self.size == 1:
            return number
        shared = torch.tensor(number)
        with _together():
            dist.all_reduce(shared, dist.ReduceOp.MAX)
        return int(shared)

    def average(self, tensor: Tensor) -> None:
        with _together():
            dist.all_reduce(tensor.div_(self.size))

    def follow(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with the leader's."""
        for tensor in tensors if self.size > 1 else ():
            packed = tensor.detach().contiguous()
            with _together():
                dist.broadcast(packed, 0)
            tensor.detach().copy_(packed)


ALONE = World()


def join(device: torch.device) -> World:
    """Meet the other processes that torchrun started, each on its own GPU if `device` is one."""
    if not dist.is_available() or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return ALONE
    if device.type == "mps":
        raise UgacError("several processes cannot share an MPS device. Leave out torchrun.")
    if device.type == "cuda":
        index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if index >= count:
            raise UgacError(f"this machine has {count} GPU(s). Lower --nproc-per-node to that.")
        torch.cuda.set_device(index)
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, timeout=_PATIENCE)
        # No sooner: a second group would find the first one's addresses in torchrun's store.
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return World(dist.get_rank(), dist.get_world_size())


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][-160:]
        raise UgacError(
            f"lost contact with another process ({cause}). Run the same command again."
        ) from error
