"""D×H×W×C arrays that read or compute only the regions that are looked at."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from ugac.data.perturbations import perturb
from ugac.io.arrays import Array, Pixels, Region

Corner = tuple[int, ...]  # the first slice, row and column of a region

DAMAGED_SIDE = 1024  # a larger slice is damaged in squares of this side, each by itself
_KEPT_SQUARES = 12


def indices(region: Region, shape: Sequence[int]) -> list[range]:
    return [range(size)[span] for size, span in zip(shape, region, strict=False)]


@dataclass(frozen=True)
class Blocks:
    """A regular grid over an array."""

    shape: tuple[int, ...]
    sides: tuple[int, ...]  # along slices, rows and columns

    def covering(self, region: Region) -> list[Corner]:
        axes = zip(indices(region, self.shape), self.sides, strict=True)
        return list(product(*(sorted({i - i % side for i in wanted}) for wanted, side in axes)))

    def region(self, corner: Corner) -> Region:
        axes = zip(corner, self.sides, self.shape, strict=False)
        z, y, x = (slice(start, min(start + side, size)) for start, side, size in axes)
        return z, y, x


class Mosaic:
    """Pieces in their places, as float32. A later one covers an earlier one; the rest is NaN."""

    dtype = np.dtype(np.float32)

    def __init__(self, shape: tuple[int, ...], pieces: Iterable[tuple[Corner, Array]] = ()) -> None:
        self.shape, self.pieces = shape, list(pieces)

    def __getitem__(self, region: Region) -> Pixels:
        wanted = indices(region, self.shape)
        pixels = np.full((*map(len, wanted), self.shape[3]), np.nan, self.dtype)
        for corner, piece in self.pieces:
            places, parts = [], []
            for axis, start, size in zip(wanted, corner, piece.shape, strict=False):
                place = slice(bisect_left(axis, start), bisect_left(axis, start + size))
                if not (inside := axis[place]):
                    break
                places.append(place)
                parts.append(slice(inside.start - start, inside.stop - start, inside.step))
            else:
                pixels[*places] = piece[parts[0], parts[1], parts[2]]
        return pixels


class Damaged:
    """An array in the networks' range, with a perturbation. Every reading meets the same one."""

    def __init__(self, clean: Array, kind: str, level: int) -> None:
        self.shape, self.dtype = clean.shape, clean.dtype
        self._squares = squares = Blocks(clean.shape, (1, DAMAGED_SIDE, DAMAGED_SIDE))

        @lru_cache(_KEPT_SQUARES)
        def damaged(corner: Corner) -> Pixels:
            return perturb(clean[squares.region(corner)][0], kind, level)[None]

        self._damaged = damaged

    def __getitem__(self, region: Region) -> Pixels:
        corners = self._squares.covering(region)
        return Mosaic(self.shape, ((corner, self._damaged(corner)) for corner in corners))[region]


@dataclass(frozen=True)
class Pyramid:
    """An array that is read with steps from the coarsest of its `levels` that is fine enough."""

    full: Array
    levels: Sequence[Array]  # of the same field of view, the finest first

    @property
    def shape(self) -> tuple[int, ...]:
        return self.full.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.full.dtype

    def __getitem__(self, region: Region) -> Pixels:
        _, *wanted = indices(region, self.shape)
        if (step := min(axis.step for axis in wanted)) == 1:
            return self.full[region]
        fine = [each for each in self.levels if round(self.shape[2] / each.shape[2]) <= step]
        level = fine[-1] if fine else self.levels[0]
        spans, picks = [], []
        for axis, size, own in zip(wanted, self.shape[1:3], level.shape[1:3], strict=True):
            nearest = (2 * np.array(axis) + 1) * own // (2 * size)
            stride = max(axis.step * own // size, 1)
            spans.append(slice(nearest[0], nearest[-1] + 1, stride))
            picks.append((nearest - nearest[0]) // stride)
        return level[region[0], spans[0], spans[1]].take(picks[0], 1).take(picks[1], 2)
