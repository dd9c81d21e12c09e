"""Recognizing a picture or slice again, also after it was saved anew or with another gain.

A fingerprint is the signs of 256 random sums over a thumbnail's detail. That is 32 bytes, from
which the image cannot be rebuilt.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.io.arrays import Array, Pixels

_BITS = 256
_MAX_DIFFERENT_BITS = 24  # a correlation of 0.96
_THUMBNAIL = 32
_FAINT = 0.35  # of the usual detail; what is weaker stays weak, since saving anew changes it
_SAMPLED_SIDE = 128
_SLICES_AT_ONCE = 256


def fingerprints(image: Array, chosen: Pixels) -> Tensor:
    """Return a row of bytes for each of a D×H×W×C image's chosen slices, given in rising order."""
    rows, columns = (slice(None, None, max(size // _SAMPLED_SIDE, 1)) for size in image.shape[1:3])
    parts = []
    for start in range(0, len(chosen), _SLICES_AT_ONCE):
        numbers = chosen[start : start + _SLICES_AT_ONCE]
        read = image[slice(numbers[0], numbers[-1] + 1), rows, columns][numbers - numbers[0]]
        grey = torch.from_numpy(read.mean(axis=3, dtype=np.float32))[:, None]
        detail = _even_detail(F.adaptive_avg_pool2d(grey, _THUMBNAIL))
        parts.append(np.packbits((detail.flatten(1) @ _directions() > 0).numpy(), axis=1))
    return torch.from_numpy(np.concatenate(parts))


def among(prints: Tensor, known: Tensor) -> Pixels:
    """Tell for each fingerprint whether it is, or is very near, one of the known ones."""
    found, signs = torch.zeros(len(prints), dtype=torch.bool), _signs(prints)
    for part in known.split(4 * _SLICES_AT_ONCE):
        found |= (signs @ _signs(part).T >= _BITS - 2 * _MAX_DIFFERENT_BITS).any(1)
    return found.numpy()


def _even_detail(thumbnails: Tensor) -> Tensor:
    """Return detail at one strength throughout, or an outline that all share would outweigh it."""

    def blurred(planes: Tensor) -> Tensor:
        return F.avg_pool2d(planes, 3, 1, 1, count_include_pad=False)

    detail = thumbnails - blurred(thumbnails)
    energy = detail.square()
    return detail / (blurred(energy) + _FAINT**2 * energy.mean((2, 3), keepdim=True) + 1e-30).sqrt()


def _signs(prints: Tensor) -> Tensor:
    return torch.from_numpy(np.unpackbits(prints.numpy(), axis=1)).float() * 2 - 1


@cache
def _directions() -> Tensor:
    # Stored fingerprints rest on these draws; NumPy promises that this generator never changes.
    draws = np.random.RandomState(0).standard_normal((_THUMBNAIL**2, _BITS))
    return torch.from_numpy(draws.astype(np.float32))
