"""Image quality, the ranking of errors by σ, and the alignment of edges."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn import functional as F

from ugac.io.arrays import Pixels

MAX_PSNR = 100  # dB; one exact image would otherwise make a mean infinite
_WINDOW, _WINDOW_DEVIATION = 11, 1.5
_STABILIZERS = 0.01**2, 0.03**2
_BAND = 1, 4  # the deviations of two blurs, in pixels
_FLAT = 1e-6  # of the range

SPARSIFICATION_STEPS = 20

MAX_SHIFT = 8  # pixels
_MAX_SIDE = 512
MIN_PAIRS = 8
_MIN_EVIDENCE = 3  # standard errors
_MIN_CORRELATION = 0.3  # an untrained network reaches 0.26
_MIN_GAIN = 1.03


def psnr(images: Pixels, references: Pixels, data_range: float = 1) -> Pixels:
    """Return dB for each of N×H×W×C images. Either side may be a batch of one."""
    squares = np.square(np.subtract(images, references, dtype=np.float32))
    mse = squares.reshape(len(squares), -1).mean(axis=1, dtype=np.float64)
    return _decibels(mse / data_range**2)


def _decibels(mse: Pixels) -> Pixels:
    return -10 * np.log10(np.maximum(mse, 10 ** (-MAX_PSNR / 10)))


def detail(image: Pixels, truth: Pixels, mask: Pixels | None = None) -> float:
    """Return the correlation of two D×H×W×C images' detail, within a D×H×W mask.

    Detail is a Gaussian blur of 1 pixel less one of 4, of the grey of each slice.
    """
    masks = np.ones(image.shape[:3], bool) if mask is None else mask
    parts = zip(image, truth, masks, strict=True)
    sums = np.sum([Reference(y, inside).detail_sums(x[None]) for x, y, inside in parts], axis=0)
    return float(detail_scores(sums)[0])


class Batch:
    """N×H×W×C images in a range of 1, with what every comparison needs of them."""

    def __init__(self, images: Pixels) -> None:
        self.planes = torch.tensor(images, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()
        # Variances of values near zero lose fewer digits in float32.
        centre = self.planes.mean((2, 3), keepdim=True)
        self.centred = self.planes - centre
        self.centred_means, squares = _windowed(
            torch.cat([self.centred, self.centred.square()])
        ).chunk(2)
        self.means = self.centred_means + centre
        self.squared_means = self.means.square()
        self.variances = squares - self.centred_means.square()


class Reference:
    """An H×W×C slice that others are compared with, at its `counted` pixels.

    A comparison gives a row of sums for each image. Those of a volume's slices add up.
    """

    def __init__(self, image: Pixels, counted: Pixels) -> None:
        self._image, self._weights = image, torch.from_numpy(counted.astype(np.float32))

    @cached_property
    def _batch(self) -> Batch:
        return Batch(self._image[None])

    @cached_property
    def _window_weights(self) -> Tensor:
        """Return the weights at the middles of the windows that fit."""
        (height, width), (rows, columns) = self._weights.shape, self._batch.means.shape[2:]
        top, left = (height - rows) // 2, (width - columns) // 2
        return self._weights[top : top + rows, left : left + columns].flatten()

    @cached_property
    def _detail(self) -> Pixels:
        return _band_pass(self._image[None])

    def sums(self, images: Batch) -> Pixels:
        """Return the rows that `averages` takes."""
        own, (c1, c2) = self._batch, _STABILIZERS
        errors = images.planes - own.planes
        covariances = _windowed(images.centred * own.centred)
        covariances.addcmul_(images.centred_means, own.centred_means, value=-1)
        above = (images.means * own.means).add_(c1 / 2).mul_(covariances.add_(c2 / 2))
        below = (images.squared_means + own.squared_means).add_(c1)
        below *= (images.variances + own.variances).add_(c2)
        pixels, windows = self._weights.flatten(), self._window_weights

        def total(values: Tensor, weights: Tensor) -> Tensor:
            return values.flatten(2).mul_(weights).sum(2).mean(1)

        columns = torch.broadcast_tensors(
            pixels.sum(),
            total(errors.square(), pixels),
            total(errors.abs_(), pixels),
            windows.sum(),
            4 * total(above.div_(below), windows),
        )
        return torch.stack(columns, 1).double().numpy()

    def detail_sums(self, images: Pixels) -> Pixels:
        """Return the rows that `detail_scores` takes."""
        x, y, weights = _band_pass(images), self._detail, self._weights.numpy()
        terms = weights, x, y, x * x, y * y, x * y
        return np.stack(np.broadcast_arrays(*((t * weights).sum((-2, -1)) for t in terms)), 1)


def averages(sums: Pixels) -> dict[str, Pixels]:
    """Return `mse`, `mae`, `psnr` and `ssim`, for each row of `Reference.sums`.

    SSIM's window is an 11×11 Gaussian of deviation 1.5, wherever it fits whole; a smaller image
    gets the part of it that fits. It is averaged over channels.
    """
    pixels, squares, distances, windows, similarities = np.moveaxis(sums, -1, 0)
    mse = squares / pixels
    ssim = similarities / np.maximum(windows, 1)
    return {"mse": mse, "mae": distances / pixels, "psnr": _decibels(mse), "ssim": ssim}


def detail_scores(sums: Pixels) -> Pixels:
    """Return Pearson's r for each row of `Reference.detail_sums`; zero if a side is flat."""
    count, *totals = np.moveaxis(sums.astype(np.float64), -1, 0)
    x, y, xx, yy, xy = np.divide(totals, count)
    variances = np.array([xx - x * x, yy - y * y])
    varied = variances.min(axis=0) > _FLAT**2
    return varied * (xy - x * y) / np.sqrt(np.where(varied, variances.prod(axis=0), 1))


def _windowed(images: Tensor) -> Tensor:
    # As the channels of one channels-last image, the planes fill a CPU's vectors.
    planes = images.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    for size, shape in zip(images.shape[2:], ((-1, 1), (1, -1)), strict=True):
        length = min(size, _WINDOW)
        offsets = torch.arange(length) - (length - 1) / 2
        weights = (-0.5 * (offsets / _WINDOW_DEVIATION) ** 2).softmax(0).view(1, 1, *shape)
        planes = F.conv2d(planes, weights.repeat(planes.shape[1], 1, 1, 1), groups=planes.shape[1])
    return planes.contiguous()[0].unflatten(0, images.shape[:2])


def _band_pass(images: Pixels) -> Pixels:
    """Filter the grey of N×H×W×C images. In the DCT's basis, that reflects at the borders."""
    grey = images @ np.full(images.shape[3], 1 / images.shape[3], np.float32)
    spectra = fft.dctn(grey, axes=(1, 2)) * _band_gains(*grey.shape[1:])
    return fft.idctn(spectra, axes=(1, 2))


@lru_cache(maxsize=4)
def _band_gains(height: int, width: int) -> Pixels:
    def blur(deviation: int) -> Pixels:
        offsets = np.arange(-4 * deviation, 4 * deviation + 1)
        kernel = np.exp(-0.5 * (offsets / deviation) ** 2)
        waves = (np.cos(np.outer(np.arange(n) * np.pi / n, offsets)) for n in (height, width))
        return np.outer(*(wave @ kernel / kernel.sum() for wave in waves))

    return (blur(_BAND[0]) - blur(_BAND[1])).astype(np.float32)


def thinned(mask: Pixels, limit: int, rng: np.random.Generator) -> Pixels:
    """Keep about so many of a mask's pixels."""
    return mask & (rng.random(mask.shape, np.float32) * np.count_nonzero(mask) < limit)


def spearman(sigma: Pixels, errors: Pixels) -> float:
    """Return the rank correlation of two flat arrays; zero if either is constant."""
    if not (np.ptp(sigma) and np.ptp(errors)):
        return 0.0
    return float(np.corrcoef(_ranks(sigma), _ranks(errors))[0, 1])


def _ranks(values: Pixels) -> Pixels:
    """Give ties their mean rank. Importing `scipy.stats` for this would take a second."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[groups]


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


def look_unrelated(pairs: Sequence[tuple[Pixels, Pixels]]) -> bool:
    """Tell whether each H×W×C image shares no more edges with its partner than with another's.

    Numbered files of unrelated images match by name too. Too few to judge count as related.
    """
    gains = []
    for index, (first, partner) in enumerate(pairs):
        stranger = pairs[(index + len(pairs) // 2) % len(pairs)][1]
        height, width = np.minimum(partner.shape[:2], stranger.shape[:2])
        image, own, other = (x[:height, :width] for x in (first, partner, stranger))
        if not np.array_equal(own, other):
            gains.append(
                edge_correlations(image, own).max() - edge_correlations(image, other).max()
            )
    if len(gains) < MIN_PAIRS:
        return False
    return bool(np.mean(gains) * len(gains) ** 0.5 < _MIN_EVIDENCE * np.std(gains, ddof=1))
