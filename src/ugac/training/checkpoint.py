"""The state that a run resumes from."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from ugac.errors import UgacError
from ugac.io.tensors import read_tensors, write_tensors
from ugac.progress import Display

KEPT = 2


class Checkpoints:
    """The last few states of a run, in files named by their step."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files(self) -> list[Path]:
        """Return the checkpoints, newest first."""
        return sorted(self._folder.glob(f"step-{'[0-9]' * 9}.safetensors"), reverse=True)

    def save(self, step: int, state: Mapping[str, Tensor]) -> None:
        path = self._folder / f"step-{step:09d}.safetensors"
        write_tensors(path, state, {"step": step})
        # A later file is a damaged one that `restore` passed over.
        kept = [file for file in self.files() if file <= path][:KEPT]
        for file in self.files():
            if file not in kept:
                file.unlink()

    def restore(self, state: Mapping[str, Tensor], display: Display) -> int | None:
        """Copy the newest intact checkpoint into `state`, and return its step; None without any."""
        files = self.files()
        for path in files:
            try:
                stored, header = read_tensors(path)
            except UgacError:
                display.say(f"{path} is damaged; trying the checkpoint before it.")
                continue
            if _shapes(stored) != _shapes(state):
                raise UgacError(f"{path}: belongs to another run. Remove it.")
            load_state(state, stored)
            return header["step"]
        if files:
            raise UgacError(
                f"{self._folder}: every checkpoint is damaged. Restore one from a backup, "
                "or train into a new --out."
            )
        return None


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}


def copy_state(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}


def load_state(state: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    """Copy in place, because a captured step keeps reading the same memory."""
    with torch.no_grad():
        for name, tensor in state.items():
            tensor.copy_(values[name])
