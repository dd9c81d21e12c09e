"""Resizing images on the host."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ugac.io.arrays import ALL, Array, Pixels, Region, allocate, slices, stored

MAX_RESAMPLING = 8  # the largest ratio of pixel sizes that is believed
_VALUES_AT_ONCE = 2**22


def resize(image: Pixels, size: tuple[int, ...], *, labels: bool = False) -> Pixels:
    """Resize H×W×C pixels in their own type: antialiased, or for `labels` without new colours."""
    if image.shape[:2] == size:
        return image
    planes = torch.from_numpy(image.astype(np.float64)).permute(2, 0, 1)[None]
    mode = "nearest-exact" if labels else "bilinear"
    values = F.interpolate(planes, size, mode=mode, antialias=not labels)[0].permute(1, 2, 0)
    return (values if image.dtype.kind == "f" else values.round()).numpy().astype(image.dtype)


def resize_slices(pixels: Array, size: tuple[int, ...], *, labels: bool = False) -> Array:
    """Do `resize` on each slice of D×H×W×C pixels, in bounded memory."""
    depth, height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    if max(height * width, math.prod(size)) * channels > _VALUES_AT_ONCE:
        return stored(Resized(pixels, size, labels))
    resized = allocate((depth, *size, channels), pixels.dtype)
    for z in range(depth):
        plane = resize(slices(pixels, z, z + 1)[0], size, labels=labels)
        resized[slice(z, z + 1), ALL, ALL] = plane[None]
    return resized


@dataclass(frozen=True)
class Resized:
    """An array whose slices are resized as they are read, with the weights that `resize` has."""

    source: Array
    size: tuple[int, ...]
    labels: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.source.shape[0], *self.size, self.source.shape[3])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def __getitem__(self, region: Region) -> Pixels:
        depths, *wanted = (range(n)[span] for n, span in zip(self.shape, region, strict=False))
        resized = np.empty((len(depths), *map(len, wanted), self.shape[3]), self.dtype)
        side = math.isqrt(_VALUES_AT_ONCE // self.shape[3])
        down, across = (
            _pieces(*axis, side, self.labels)
            for axis in zip(self.source.shape[1:3], self.size, wanted, strict=True)
        )
        for (to_z, z), rows, columns in product(enumerate(depths), down, across):
            values = self.source[slice(z, z + 1), rows.source, columns.source][0]
            for piece in (columns, rows):
                values = piece.resample(values.swapaxes(0, 1))
            values = values if self.dtype.kind == "f" else np.rint(values)
            resized[to_z, rows.target, columns.target] = values
        return resized


class _Piece(NamedTuple):
    """A stretch of one axis, and which of its source's pixels make each of its own."""

    source: slice
    target: slice
    indices: Pixels  # taps × pixels
    weights: Pixels

    def resample(self, values: Pixels) -> Pixels:
        """Resample along the first axis."""
        taps = zip(self.indices, self.weights, strict=True)
        return np.asarray(sum(values[index] * weight[:, None, None] for index, weight in taps))


def _pieces(old: int, new: int, wanted: range, side: int, labels: bool) -> list[_Piece]:
    """Cut the wanted ones of an axis's `new` pixels into pieces that span up to about `side`."""
    ratio = old / new
    reach, centres = max(ratio, 1), (np.array(wanted) + 0.5) * ratio
    if labels:
        indices, weights = centres.astype(np.intp)[None], np.ones((1, len(wanted)))
    else:
        first = np.floor(centres - reach + 0.5).astype(np.intp)
        indices = first + np.arange(math.ceil(2 * reach))[:, None]
        weights = (1 - np.abs(indices + 0.5 - centres) / reach).clip(0)
        weights *= (indices >= 0) & (indices < old)
        indices, weights = indices.clip(0, old - 1), weights / weights.sum(axis=0)
    pieces, step = [], max(int(side / reach / wanted.step), 1)
    for start in range(0, len(wanted), step):
        target = slice(start, start + step)
        own = indices[:, target]
        source = slice(int(own.min()), int(own.max()) + 1)
        pieces.append(_Piece(source, target, own - source.start, weights[:, target]))
    return pieces
