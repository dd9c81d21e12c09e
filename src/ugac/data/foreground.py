"""Telling content from background: within an image, and among images or slices."""

import numpy as np

from ugac.io.arrays import Pixels

EMPTY_LEVEL = 0.05  # of the range; what differs less from the background is background


def foreground(source: Pixels, truth: Pixels) -> Pixels:
    """Tell where either of two H×W×C images differs from its background, as its border shows it.

    Where neither does anywhere, all of it counts.
    """
    shown = _differs_from_border(source) | _differs_from_border(truth)
    return shown | ~shown.any()


def _differs_from_border(image: Pixels) -> Pixels:
    level = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0)
    return (np.abs(image - level * (np.abs(level) > EMPTY_LEVEL)) > EMPTY_LEVEL).any(axis=2)


def is_blank(contrasts: Pixels, share: float) -> Pixels:
    """Tell which images, given each one's contrast, have under `share` of the fuller ones'."""
    varied = contrasts[contrasts > 0]
    return contrasts < (share * np.quantile(varied, 0.9) if len(varied) else 0)
