"""Telling content from background: within an image, and among images or slices."""

import numpy as np
import torch
from torch import Tensor

from ugac.io.arrays import Pixels

EMPTY_LEVEL = 0.05  # of the range; what differs less from the background is background
_OUTLINE_LEVEL = 0.1  # of the contrast between the background and the objects
_OUTLINE_GAP = 2  # gaps of up to twice so many pixels are closed


def foreground(source: Pixels, truth: Pixels) -> Pixels:
    """Tell where either of two H×W×C images differs from its background, as its border shows it.

    Where neither does anywhere, all of it counts.
    """
    shown = _differs_from_border(source) | _differs_from_border(truth)
    return shown | ~shown.any()


def _differs_from_border(image: Pixels) -> Pixels:
    level = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0)
    return (np.abs(image - level * (np.abs(level) > EMPTY_LEVEL)) > EMPTY_LEVEL).any(axis=2)


def outlines(images: Tensor) -> Tensor:
    """Return N×1×H×W masks of what differs from a domain's background, with its holes filled."""
    from scipy import ndimage

    background = border_of(images).transpose(0, 1).flatten(1).median(1).values
    contrast = (images - background[:, None, None]).abs().amax(1).cpu().numpy()
    content = contrast > _OUTLINE_LEVEL * np.quantile(contrast, 0.99)
    in_plane, gap = ndimage.generate_binary_structure(2, 1), _OUTLINE_GAP
    closed = (ndimage.binary_closing(np.pad(each, gap), in_plane, gap) for each in content)
    filled = np.stack([ndimage.binary_fill_holes(each)[gap:-gap, gap:-gap] for each in closed])
    return torch.from_numpy(filled)[:, None].to(images)


def border_of(images: Tensor) -> Tensor:
    """Return the outermost pixels of N×C×H×W images, as N×C×pixels."""
    return torch.cat([images[..., 0, :], images[..., -1, :], images[..., 0], images[..., -1]], 2)


def is_blank(contrasts: Pixels, share: float) -> Pixels:
    """Tell which images, given each one's contrast, have under `share` of the fuller ones'."""
    varied = contrasts[contrasts > 0]
    return contrasts < (share * np.quantile(varied, 0.9) if len(varied) else 0)
