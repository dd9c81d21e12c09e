"""Telling content from background: within an image, and among images or slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ugac.data.channels import Channels
from ugac.io.arrays import Array, Converted, Pixels, Region, sample
from ugac.io.image import Image

EMPTY_LEVEL = 0.05  # of the range; what differs less from the background is background
_OUTLINE_LEVEL = 0.1  # of the contrast between the background and the objects
_OUTLINE_GAP = 2  # gaps of up to twice so many pixels are closed
_MIN_MASKED = 0.25  # a value that so many pixels have is what a mask left


def content(scaled: Pixels, background: Pixels) -> Pixels:
    """Tell where channels-last pixels in the networks' range differ from the background."""
    return np.asarray((np.abs(scaled - background) > EMPTY_LEVEL).any(axis=-1))


def well_filled(shares: Pixels, least: float) -> Pixels | None:
    """Tell which windows or images hold at `least` that part of the usual share of content.

    Usual is what most of the content lies in. Return None if most are so well filled.
    """
    if not shares.any():
        return None
    usual = np.quantile(shares, 0.5, weights=shares, method="inverted_cdf")
    found = shares >= least * usual
    return found if found.mean() < 0.5 else None


def usual_background(pixels: Pixels, scaled: Pixels) -> Pixels:
    """Return the background's value, from N×C pixels of a domain and the same ones scaled.

    It is what a mask left, or else the end of the range at which more pixels gather: glass is
    brighter than any tissue, a dark field is darker, and both are even.
    """
    grey = scaled.mean(axis=1)
    dark, middle, bright = np.quantile(grey, [0.02, 0.5, 0.98], method="nearest")
    chosen = grey == middle
    if chosen.mean() < _MIN_MASKED:
        chosen = max((np.abs(grey - end) <= EMPTY_LEVEL for end in (dark, bright)), key=np.sum)
    return np.asarray(np.quantile(pixels[chosen], 0.5, axis=0, method="nearest"))


@dataclass(frozen=True)
class _WithBackground:
    source: Array
    no_data: Array
    background: Pixels

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __getitem__(self, region: Region) -> Pixels:
        return np.where(
            self.no_data[region][..., : self.shape[3]], self.background, self.source[region]
        )


def with_background(pixels: Array, no_data: Array | None, background: Pixels) -> Array:
    """Return pixels that show the background where there is no data."""
    if no_data is None:
        return pixels
    return _WithBackground(pixels, no_data, background.astype(pixels.dtype))


def either_lacks_data(images: Sequence[Image]) -> Array | None:
    """Return where any of several images on one grid has no data."""
    masks = [image.no_data for image in images if image.no_data is not None]
    return Converted(Channels(masks), lambda x: x.any(axis=3, keepdims=True)) if masks else None


def measured_values(image: Image) -> Pixels:
    """Return a sample of an image, 4-D and channels last, that its lack of data does not sway.

    In a scan, no data reads as zero, which is how most tools mask one. Elsewhere it is left out.
    """
    values = sample(with_background(image.pixels, image.no_data, np.zeros(1)))
    if image.no_data is None or image.modality is not None:
        return values
    ones = np.broadcast_to(np.True_, image.pixels.shape)
    measured = sample(with_background(ones, image.no_data, np.zeros(1))).all(axis=3)
    return values[measured][None, None] if measured.any() else values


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
