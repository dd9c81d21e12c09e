"""The processes that torchrun started, or this one alone."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from ugac.utils.errors import UgacError

# One may translate a slide for hours while the others wait. A dead peer is noticed sooner.
_TIMEOUT = timedelta(days=1)


@dataclass(frozen=True)
class Ranks:
    """Every process must make the same calls in the same order. Alone, they cost nothing."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank0(self) -> bool:
        """Tell whether this is the one process that writes files and messages."""
        return self.rank == 0

    def run_on_rank0[T](self, work: Callable[[], T]) -> T:
        """Run `work` on rank 0, and give every rank its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_rank0:
            try:
                outcome = [work()]
            except UgacError as error:
                outcome = [error]
        with _collective():
            dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UgacError):
            raise outcome[0]
        return outcome[0]

    def all_gather[T](self, value: T) -> list[T]:
        """Return every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            with _collective():
                dist.all_gather_object(values, value)
        return values

    def require_same(self, value: object, what: str) -> None:
        if any(other != value for other in self.all_gather(value)):
            raise UgacError(f"the processes were given different {what}. Give all the same.")

    def all_max(self, number: int) -> int:
        """Return the largest of the processes' numbers, without waiting for a GPU."""
        if self.size == 1:
            return number
        shared = torch.tensor(number)
        with _collective():
            dist.all_reduce(shared, dist.ReduceOp.MAX)
        return int(shared)

    def all_mean(self, tensor: Tensor) -> None:
        with _collective():
            dist.all_reduce(tensor.div_(self.size))

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with those of rank 0."""
        for tensor in tensors if self.size > 1 else ():
            packed = tensor.detach().contiguous()
            with _collective():
                dist.broadcast(packed, 0)
            tensor.detach().copy_(packed)


SINGLE = Ranks()


def init_distributed(device: torch.device) -> Ranks:
    """Join the other processes that torchrun started, each on its own GPU if `device` is one."""
    if not dist.is_available() or os.environ.get("WORLD_SIZE", "1").strip() in ("", "1"):
        return SINGLE
    if not dist.is_initialized():
        _require_torchrun()
    if device.type == "mps":
        raise UgacError("several processes cannot share an MPS device. Leave out torchrun.")
    if device.type == "cuda":
        index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if index >= count:
            raise UgacError(f"this machine has {count} GPU(s). Lower --nproc-per-node to that.")
        torch.cuda.set_device(index)
    if not dist.is_initialized():
        with_nccl = device.type == "cuda" and dist.is_nccl_available()
        with _collective():
            dist.init_process_group("cpu:gloo,cuda:nccl" if with_nccl else "gloo", timeout=_TIMEOUT)
        # No sooner: a second group would find the first one's addresses in torchrun's store.
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    return Ranks(dist.get_rank(), dist.get_world_size())


def _require_torchrun() -> None:
    """Refuse what a scheduler or an earlier job left behind, for which no peer would come."""
    size, rank, port = (os.environ.get(name, "") for name in ("WORLD_SIZE", "RANK", "MASTER_PORT"))
    numbers = all(map(str.isdecimal, (size, rank, port, os.environ.get("LOCAL_RANK", "0"))))
    if not (numbers and int(rank) < int(size) and os.environ.get("MASTER_ADDR")):
        raise UgacError(
            f"WORLD_SIZE is {size}, but RANK, MASTER_ADDR and MASTER_PORT do not go with it. "
            "Unset WORLD_SIZE, or start the command with torchrun."
        )


@contextmanager
def _collective() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0][-160:]
        raise UgacError(
            f"lost contact with another process ({cause}). Run the same command again."
        ) from error
