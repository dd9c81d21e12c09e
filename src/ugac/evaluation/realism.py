"""Realism: kernel and Fréchet distances in DINOv2 features, which need the extra `realism`."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from scipy.special import stdtrit

from ugac.io.arrays import Pixels
from ugac.io.image import with_channels
from ugac.nets.dinov2 import DINOV2_SMALL, Dinov2
from ugac.utils import extras
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display
from ugac.utils.settings import Settings

MIN_SAMPLES = 4
_GROUPS = 20

_SIDE = 224


class Interval(Settings):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


class Realism(Settings):
    features: str
    outputs: int  # how many of each were compared
    reals: int
    frechet: Interval
    kernel: Interval


def realism_of(made: Pixels, real: Pixels) -> Realism | None:
    """Compare two sets of features; None if either is too small."""
    if min(len(made), len(real)) < MIN_SAMPLES:
        return None
    return Realism(
        features=DINOV2_SMALL,
        outputs=len(made),
        reals=len(real),
        frechet=frechet_distance(made, real),
        kernel=kernel_distance(made, real),
    )


def kernel_distance(first: Pixels, second: Pixels) -> Interval:
    """Return the unbiased MMD² under the kernel (x·y/D + 1)³; it can be negative.

    Rows of one index are never compared, so the sets may be translations and their own truths.
    """
    x, y = first.astype(np.float64), second.astype(np.float64)
    kernels = [(p @ q.T / x.shape[1] + 1) ** 3 for p, q in ((x, x), (y, y), (x, y))]
    for kernel in kernels:
        np.fill_diagonal(kernel, 0)

    def mean(kernel: Pixels, rows: Pixels, columns: Pixels) -> float:
        both = min(kernel.shape)
        pairs = rows.sum() * columns.sum() - (rows[:both] & columns[:both]).sum()
        return float(rows @ kernel @ columns / pairs)

    def distance(p: Pixels, q: Pixels) -> float:
        return mean(kernels[0], p, p) + mean(kernels[1], q, q) - 2 * mean(kernels[2], p, q)

    return _jackknife(distance, len(x), len(y))


def frechet_distance(first: Pixels, second: Pixels) -> Interval:
    """Return ‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2√(Σ₁Σ₂)). Few samples bias it, and its interval, upward."""

    def distance(p: Pixels, q: Pixels) -> float:
        x, y = first[p].astype(np.float64), second[q].astype(np.float64)
        # With Σ = RᵀR, the root's trace is the sum of the singular values of R₁R₂ᵀ.
        r, s = (np.linalg.qr(z - z.mean(0), mode="r") / np.sqrt(len(z) - 1) for z in (x, y))
        spreads = np.square(r).sum() + np.square(s).sum() - 2 * np.linalg.norm(r @ s.T, "nuc")
        return float(np.square(x.mean(0) - y.mean(0)).sum() + spreads)

    return _jackknife(distance, len(first), len(second))


def _jackknife(statistic: Callable[[Pixels, Pixels], float], *sizes: int) -> Interval:
    """Leave out one group of rows of both sets at a time; `statistic` takes the rows' masks."""
    groups = min(_GROUPS, *sizes)
    first, second = (np.arange(size) % groups for size in sizes)
    value = statistic(first >= 0, second >= 0)
    without = [statistic(first != group, second != group) for group in range(groups)]
    margin = stdtrit(groups - 1, 0.975) * np.std(without) * np.sqrt(groups - 1)
    return Interval(value=value, low=value - margin, high=value + margin)


class Features:
    def __init__(self, device: torch.device, *, quiet: bool = True) -> None:
        extras.require("realism", "realism")
        try:
            self._network = Dinov2(DINOV2_SMALL, Display(quiet)).to(device)
        except OSError as error:
            raise UgacError(
                f"{DINOV2_SMALL} is neither cached nor reachable at Hugging Face. "
                "Connect once to download it, or pass --no-realism."
            ) from error
        self._device = device

    def __call__(self, images: Iterable[Pixels]) -> Pixels:
        """Return the class token of each H×W×C image in [0, 1], seen whole at 224×224."""
        rows = []
        for image in images:
            planes = torch.tensor(with_channels(image, 3), device=self._device).permute(2, 0, 1)
            rows.append(self._network(planes[None], _SIDE)[0, 0].cpu().numpy())
        return np.stack(rows)
