"""Devices: choosing one, seeding it, and its fastest precision."""

import torch

from ugac.utils.errors import UgacError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device, such as `cuda:1`; `auto` takes CUDA, then MPS, then the CPU."""
    if str(name) in ("cpu", "cpu:0"):
        return torch.device("cpu")
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": torch.mps.device_count(),
    }
    usable = [*(kind for kind, count in counts.items() if count), "cpu"]
    usable += [f"{kind}:{index}" for kind, count in counts.items() for index in range(count)]
    if name == "auto":
        return torch.device(usable[0])
    if str(name) not in usable:
        choices = ", ".join(["auto", *usable])
        raise UgacError(f"device {str(name)!r} is not available here. Choose one of: {choices}.")
    return torch.device(name)


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has an exception of its own for it."""
    return isinstance(error, torch.OutOfMemoryError) or any(
        words in str(error) for words in ("DefaultCPUAllocator", "MPS backend out of memory")
    )


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the host and `device` alone; `torch.manual_seed` visits every backend, slowly."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def native_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware computes in it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype`. CUDA graphs allow no cache of weights."""
    mixed = dtype != torch.float32
    return torch.autocast(device.type, torch.bfloat16, mixed, cache_enabled=False)
