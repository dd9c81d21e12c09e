"""How bright an image is, for scans whose gain is arbitrary."""

import numpy as np
import torch
from torch import Tensor

from ugac.io.arrays import Pixels


def bright_level(pixels: Pixels) -> float:
    """Return the 99th percentile of the foreground. It follows a gain, and ignores hot pixels."""
    values = pixels[pixels > 0]
    if not len(values):
        return 0.0
    # NumPy sorts many times faster than PyTorch.
    ordered = np.sort(values.astype(np.result_type(values.dtype, np.float32), copy=False))
    return bright_levels(torch.from_numpy(ordered)[None]).item()


def bright_levels(ordered: Tensor) -> Tensor:
    """Return `bright_level` for each sorted row, with shapes that do not depend on the values."""

    def percentile_99(above: Tensor | float) -> Tensor:
        count = (ordered > above).sum(1, keepdim=True)
        return ordered.gather(1, ordered.shape[1] - 1 - (count + 98) // 100)

    return percentile_99(0.1 * percentile_99(0))


def lost_its_zero(pixels: Pixels) -> bool:
    """Tell shifted values from noisy ones, whose background still centres on zero."""
    values, bright = pixels[pixels != 0], bright_level(pixels)
    if not len(values):
        return False
    masked = len(values) < 0.9 * pixels.size
    quartile, median = np.quantile(values, [0.25, 0.5], method="lower")
    return bool(median < -0.05 * bright or (masked and quartile < -0.1 * bright))
