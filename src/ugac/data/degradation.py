"""Measuring how much noisier or more blurred one domain is than another, and imitating that.

The noise is white, with a variance that grows with the signal, as that of shot noise does.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 14
_MIN_LEVEL_GAP = 0.02
_BANDS = (0.03, 0.07), (0.13, 0.22)  # coarse and fine, in cycles per pixel
_MAX_EQUAL_SHARPNESS = 1.6  # two samples of one domain may differ by this in fine power
_MAX_BLUR = 3.0
_BLUR_REACH = 7


def noise_lines(images: Tensor) -> Tensor:
    """Return, as N×C×2, the intercept and slope of each image's noise variance over its level.

    The noise is what a second difference along both axes leaves (Immerkær, 1996). The line joins
    the medians of the darker and of the brighter blocks, so edges hardly count.
    """
    residual = images.diff(2, dim=2).diff(2, dim=3) / 6
    variances = F.avg_pool2d(residual.square(), _BLOCK).flatten(2)
    levels, order = F.avg_pool2d(images[..., 1:-1, 1:-1], _BLOCK).flatten(2).sort(2)
    blocks = torch.stack([levels, variances.gather(2, order)])
    dark, bright = (half.median(3).values for half in blocks.tensor_split(2, 3))
    gap = bright[0] - dark[0]
    slope = torch.where(gap > _MIN_LEVEL_GAP, (bright[1] - dark[1]) / gap, 0).clamp_min(0)
    return torch.stack([(dark[1] + bright[1] - slope * (dark[0] + bright[0])) / 2, slope], 2)


def noise_variance(lines: Tensor, images: Tensor) -> Tensor:
    """Evaluate N×C×2 lines at the pixels of N×planes×H×W slabs."""
    intercept, slope = lines.repeat(1, images.shape[1] // lines.shape[1], 1)[..., None].split(1, 2)
    return (intercept + slope * images).clamp_min(0)


def signal_spectrum(images: Tensor) -> Tensor:
    """Return the N×H×W power spectra of square images, less the power of their noise."""
    hann = torch.hann_window(images.shape[-1], device=images.device)
    window = hann.outer(hann)
    centred = images - images.mean((2, 3), keepdim=True)
    power = torch.fft.fft2(centred * window).abs().square() / window.square().sum()
    noise = (noise_variance(noise_lines(images), images) * window.square()).sum(
        (2, 3), keepdim=True
    )
    return (power - noise / window.square().sum()).mean(1)


def missing_blur(sharp: Tensor, blurred: Tensor) -> float:
    """Return the Gaussian blur, in pixels, that leaves one spectrum the other's share of detail."""
    line = torch.fft.fftfreq(len(sharp), device=sharp.device)
    frequency = torch.hypot(line[:, None], line)
    coarse, fine = ((low <= frequency) & (frequency < high) for low, high in _BANDS)

    def detail(power: Tensor) -> Tensor:
        return power[..., fine].sum(-1) / power[..., coarse].sum(-1)

    if not detail(sharp) > _MAX_EQUAL_SHARPNESS * detail(blurred).clamp_min(0):
        return 0.0
    blurs = torch.linspace(0, _MAX_BLUR, 61, device=sharp.device)
    kept = (-((2 * torch.pi * blurs[:, None, None] * frequency) ** 2)).exp()
    return float(blurs[(detail(sharp * kept) - detail(blurred)).abs().argmin()])


def gaussian_blur(images: Tensor, deviation: Tensor) -> Tensor:
    """Blur N×C×H×W images in float32; a `deviation` of zero changes nothing."""
    offsets = torch.arange(-_BLUR_REACH, _BLUR_REACH + 1, device=images.device)
    taps = (-0.5 * (offsets / deviation.clamp_min(1e-3)) ** 2).softmax(0)
    planes, padded = images.shape[1], F.pad(images, [_BLUR_REACH] * 4, mode="reflect")
    with torch.autocast(images.device.type, enabled=False):
        across = F.conv2d(padded, taps.repeat(planes, 1, 1, 1), groups=planes)
        return F.conv2d(across, taps[:, None].repeat(planes, 1, 1, 1), groups=planes)
