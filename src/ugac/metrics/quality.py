"""Accuracy against a known truth."""

import numpy as np

from ugac.image import Pixels


def psnr(images: Pixels, truths: Pixels, data_range: float) -> float:
    """Return the PSNR in dB of each image along the first axis, averaged."""
    errors = np.subtract(images, truths, dtype=np.float64) / data_range
    mean_squares = np.square(errors).reshape(len(errors), -1).mean(axis=1)
    with np.errstate(divide="ignore"):
        return float(np.mean(-10 * np.log10(mean_squares)))
