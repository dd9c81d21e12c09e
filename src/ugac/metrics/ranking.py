"""How well a σ ranks errors. Both are flat arrays, with a value for each pixel."""

import numpy as np

from ugac.image import Pixels

STEPS = 20


def spearman(sigma: Pixels, errors: Pixels) -> float:
    """Return the rank correlation; zero if either is constant."""
    first, second = (ranks - ranks.mean() for ranks in map(_ranks, (sigma, errors)))
    size = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / size) if size else 0.0


def sparsification(sigma: Pixels, errors: Pixels) -> Pixels:
    """Return the mean error that is left once the 0%, 5% … 95% of highest σ are removed.

    It is relative to that of all pixels. Pixels of equal σ leave in no order.
    """
    _, groups, counts = np.unique(sigma, return_inverse=True, return_counts=True)
    sums = np.bincount(groups, errors)
    kept = len(errors) * (1 - np.arange(STEPS) / STEPS)
    means = np.interp(kept, np.r_[0, counts.cumsum()], np.r_[0, sums.cumsum()]) / kept
    return means / means[0] if means[0] else np.ones(STEPS)


def reliability(sigma: Pixels, errors: Pixels, bins: int = 10) -> list[tuple[float, float]]:
    """Return the root mean squares of σ and of the error, in equal shares of the pixels by σ."""
    edges = np.quantile(sigma, np.arange(1, bins) / bins)
    _, groups, counts = np.unique(
        edges.searchsorted(sigma), return_inverse=True, return_counts=True
    )
    told, found = (np.sqrt(np.bincount(groups, np.square(x)) / counts) for x in (sigma, errors))
    return list(zip(told.tolist(), found.tolist(), strict=True))


def _ranks(values: Pixels) -> Pixels:
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[groups]
