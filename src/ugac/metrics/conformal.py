"""Conformal risk control (Angelopoulos et al., 2024), with a whole subject as the unit.

Pixels of one image err together, so they are not so many independent draws. A subject's loss is
the share of its pixels that the intervals miss, and a new subject's expected loss is bounded.
"""

import math
from collections.abc import Sequence

import numpy as np

from ugac.image import Pixels

_ROUNDING = 1e-9


def fewest_subjects(coverage: float) -> int:
    """With fewer, one new subject that is missed whole would already break the promise."""
    return math.floor(1 / (1 - coverage) + _ROUNDING)


def needed_coverage(coverage: float, subjects: int) -> float:
    """Return what so many subjects must reach on average, so that a new one gets `coverage`."""
    return coverage * (subjects + 1) / subjects


def conformal_factor(scores: Sequence[Pixels], coverage: float) -> float:
    """Return the least factor that covers enough, given each subject's errors over their scales."""
    weights = np.concatenate([np.full(own.size, 1 / own.size) for own in scores])
    pooled = np.concatenate([own.ravel() for own in scores])
    needed = needed_coverage(coverage, len(scores))
    return float(np.quantile(pooled, needed, weights=weights, method="inverted_cdf"))
