"""Cutting an image of any size into tiles that a generator can take."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from ugac.image import Pixels

TILE_SIDE = 512
_SAMPLE_SIDE = 256
_SAMPLES_ACROSS = 4

Area = tuple[slice, slice]  # rows and columns


class Tile(NamedTuple):
    read: Area  # of the image
    keep: Area  # of the tile's output
    place: Area  # where that goes


@dataclass(frozen=True)
class Tiling:
    """Tiles for a network that takes multiples of `stride`, and sees `reach` pixels to each side.

    They start on its grid and carry a halo that wide, so they equal the untiled result without
    any blending.
    """

    stride: int
    reach: int
    least_side: int = 1
    tile_side: int = TILE_SIDE
    halvings: int = 0  # of all sides, on a device that is short of memory
    untiled_pixels: int = 0

    def tiles(self, height: int, width: int) -> list[Tile]:
        if height * width <= self.untiled_pixels // 4**self.halvings:
            whole = slice(0, height), slice(0, width)
            return [Tile(whole, whole, whole)]
        spans = product(self._spans(height), self._spans(width))
        return [Tile(*zip(rows, columns, strict=True)) for rows, columns in spans]

    def sample(self, height: int, width: int) -> list[Area]:
        """Return areas of one size that stand for an image: all of it, or evenly spread windows."""
        # A window spans several of the coarsest cells, or padding would set their statistics.
        side = max(_SAMPLE_SIDE, 4 * self.stride >> self.halvings)
        budget = max(_SAMPLE_SIDE * _SAMPLES_ACROSS >> self.halvings, side)
        if height * width <= budget**2:
            return [(slice(0, height), slice(0, width))]
        axes = []
        for size in (height, width):
            count = min(-(-size // side), max(budget // side, 1 if self.halvings else 2))
            starts = np.linspace(0, max(size - side, 0), count).astype(int).tolist()
            axes.append([slice(start, start + side) for start in starts])
        return [(rows, columns) for rows, columns in product(*axes)]

    def padded_size(self, size: int) -> int:
        return torch.sym_max((size + self.stride - 1) // self.stride * self.stride, self.least_side)

    def padded(self, tiles: Pixels) -> Pixels:
        """Extend N×H×W×C tiles to a size that the network takes."""
        missing = [(0, self.padded_size(size) - size) for size in tiles.shape[1:3]]
        return np.pad(tiles, [(0, 0), *missing, (0, 0)], mode="edge")

    def _spans(self, size: int) -> Iterator[tuple[slice, slice, slice]]:
        halo = -(-self.reach // self.stride) * self.stride
        core = max((max(self.tile_side, 4 * halo) >> self.halvings) // self.stride, 1) * self.stride
        if size <= core + 2 * halo:
            core = size
        for start in range(0, size, core):
            stop, first = min(start + core, size), max(start - halo, 0)
            read = slice(first, min(stop + halo, size))
            yield read, slice(start - first, stop - first), slice(start, stop)
