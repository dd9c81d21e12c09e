"""Choosing the device to run on."""

import torch

from ugac.errors import UgacError


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device; `auto` takes CUDA, then MPS, then the CPU."""
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    usable = [kind for kind, found in present.items() if found]
    if name == "auto":
        return torch.device(usable[0])
    if name not in usable:
        choices = ", ".join(["auto", *usable])
        raise UgacError(f"device {name!r} is not available here. Choose one of: {choices}.")
    return torch.device(name)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has an exception of its own for it."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("DefaultCPUAllocator", "MPS backend out of memory")
    )
