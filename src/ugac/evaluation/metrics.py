"""Image quality, the ranking of errors by σ, and the alignment of edges."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional as F

from ugac.io.arrays import Pixels

MAX_PSNR = 100  # dB; one exact image would otherwise make a mean infinite
_WINDOW, _WINDOW_DEVIATION = 11, 1.5
_STABILIZERS = 0.01**2, 0.03**2

SPARSIFICATION_STEPS = 20

MAX_SHIFT = 8  # pixels
_MAX_SIDE = 512
MIN_PAIRS = 8
_MIN_EVIDENCE = 3  # standard errors
_MIN_CORRELATION = 0.3  # an untrained network reaches 0.26
_MIN_GAIN = 1.03


def _per_image(values: Pixels) -> Pixels:
    return values.reshape(len(values), -1).mean(axis=1, dtype=np.float64)


def mse(images: Pixels, references: Pixels) -> Pixels:
    return _per_image(np.square(np.subtract(images, references, dtype=np.float32)))


def mae(images: Pixels, references: Pixels) -> Pixels:
    return _per_image(np.abs(np.subtract(images, references, dtype=np.float32)))


def psnr(images: Pixels, references: Pixels, data_range: float = 1) -> Pixels:
    """Return dB for each of N×H×W×C images. Either side may be a batch of one."""
    relative = mse(images, references) / data_range**2
    return -10 * np.log10(np.maximum(relative, 10 ** (-MAX_PSNR / 10)))


def ssim(images: Pixels, references: Pixels) -> Pixels:
    """Return the structural similarity for a range of 1, averaged over channels.

    The window is an 11×11 Gaussian of deviation 1.5, wherever it fits whole; a smaller image
    gets the part of it that fits.
    """
    x, y = (torch.tensor(batch, dtype=torch.float32) for batch in (images, references))
    # Variances of values near zero lose fewer digits in float32.
    centre = y.mean()
    x, y = x - centre, y - centre
    mean_x, mean_y = _windowed(x), _windowed(y)
    variances = _windowed(x * x + y * y) - mean_x.square() - mean_y.square()
    covariance = _windowed(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + centre, mean_y + centre
    c1, c2 = _STABILIZERS
    luminance = (2 * mean_x * mean_y + c1) / (mean_x.square() + mean_y.square() + c1)
    return _per_image((luminance * (2 * covariance + c2) / (variances + c2)).numpy())


def _windowed(images: Tensor) -> Tensor:
    count, height, width, channels = images.shape
    # As the channels of one channels-last image, the planes fill a CPU's vectors.
    planes = images.permute(1, 2, 0, 3).reshape(1, height, width, -1).permute(0, 3, 1, 2)
    for size, shape in ((height, (-1, 1)), (width, (1, -1))):
        length = min(size, _WINDOW)
        offsets = torch.arange(length) - (length - 1) / 2
        weights = (-0.5 * (offsets / _WINDOW_DEVIATION) ** 2).softmax(0).view(1, 1, *shape)
        planes = F.conv2d(planes, weights.repeat(planes.shape[1], 1, 1, 1), groups=planes.shape[1])
    return planes[0].unflatten(0, (count, channels))


def spearman(sigma: Pixels, errors: Pixels) -> float:
    """Return the rank correlation of two flat arrays; zero if either is constant."""
    from scipy.stats import spearmanr

    return float(spearmanr(sigma, errors).statistic) if np.ptp(sigma) and np.ptp(errors) else 0.0


def sparsification(sigma: Pixels, errors: Pixels) -> Pixels:
    """Return the mean error that is left once the 0%, 5% … 95% of highest σ are removed.

    It is relative to that of all pixels. Pixels of equal σ leave in no order.
    """
    _, groups, counts = np.unique(sigma, return_inverse=True, return_counts=True)
    sums = np.bincount(groups, errors)
    kept = len(errors) * (1 - np.arange(SPARSIFICATION_STEPS) / SPARSIFICATION_STEPS)
    means = np.interp(kept, np.r_[0, counts.cumsum()], np.r_[0, sums.cumsum()]) / kept
    return means / means[0] if means[0] else np.ones(SPARSIFICATION_STEPS)


def reliability(sigma: Pixels, errors: Pixels, bins: int = 10) -> list[tuple[float, float]]:
    """Return the root mean squares of σ and of the error, in equal shares of the pixels by σ."""
    edges = np.quantile(sigma, np.arange(1, bins) / bins)
    _, groups, counts = np.unique(
        edges.searchsorted(sigma), return_inverse=True, return_counts=True
    )
    told, found = (np.sqrt(np.bincount(groups, np.square(x)) / counts) for x in (sigma, errors))
    return list(zip(told.tolist(), found.tolist(), strict=True))


def _edges(image: Pixels) -> Pixels:
    """Return the gradient's magnitude in the middle of an H×W×C image, at mean 0 and norm 1."""
    top, left = (max(size - _MAX_SIDE, 0) // 2 for size in image.shape[:2])
    middle = image[top : top + _MAX_SIDE, left : left + _MAX_SIDE].astype(np.float32)
    squares = sum(ndimage.correlate1d(middle, [-1, 0, 1], axis) ** 2 for axis in (0, 1))
    edges = np.sqrt(np.sum(squares, axis=2))
    edges -= edges.mean()
    return edges / (np.linalg.norm(edges) + 1e-12)


def edge_correlations(image: Pixels, reference: Pixels) -> Pixels:
    """Return the edges' correlation, for each shift of `image` down and right by up to ±8."""
    first, second = _edges(image), _edges(reference)
    shape = [fft.next_fast_len(size + MAX_SHIFT, real=True) for size in first.shape]
    circular = fft.irfft2(fft.rfft2(first, shape) * fft.rfft2(second, shape).conj(), shape)
    shifts = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    return circular[np.ix_(shifts, shifts)]


def best_shift(correlations: Pixels) -> tuple[int, int] | None:
    """Return the pixels down and right of the peak in `edge_correlations`; None if none fits."""
    if correlations.max() < _MIN_CORRELATION:
        return None
    if correlations.max() < _MIN_GAIN * correlations[MAX_SHIFT, MAX_SHIFT]:
        return 0, 0
    down, right = np.unravel_index(correlations.argmax(), correlations.shape)
    return int(down) - MAX_SHIFT, int(right) - MAX_SHIFT


def look_unrelated(first: Sequence[Pixels], second: Sequence[Pixels], run: int = 1) -> bool:
    """Tell whether each image shares no more edges with its partner than with another's.

    Numbered files of unrelated images match by name too. Too few to judge count as related.
    Where each `run` of images is one volume's slices, the other's is at the same height.
    """
    offset = len(first) // 2 // run * run or len(first) // 2
    gains = []
    for index in np.linspace(0, len(first) - 1, min(len(first), 64)).astype(int):
        own, other = second[index], second[(index + offset) % len(first)]
        height, width = np.minimum(own.shape[:2], other.shape[:2])
        image, own, other = (x[:height, :width] for x in (first[index], own, other))
        if not np.array_equal(own, other):
            gains.append(
                edge_correlations(image, own).max() - edge_correlations(image, other).max()
            )
    if len(gains) < MIN_PAIRS:
        return False
    return bool(np.mean(gains) * len(gains) ** 0.5 < _MIN_EVIDENCE * np.std(gains, ddof=1))
