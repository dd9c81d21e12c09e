"""What a pane shows: a section through a layer, as coloured tiles at any zoom."""

import math
from dataclasses import dataclass
from typing import Self

import imagecodecs
import numpy as np

from ugac.data.planes import turned
from ugac.io.arrays import Array, Pixels, Region
from ugac.io.geometry import PLANES, Axes
from ugac.io.image import Image, with_channels
from ugac.io.sheet import displayed, heat
from ugac.utils.errors import UgacError
from ugac.viewer.opening import Ends

TILE_SIDE = 256

_STACK_PLANES = {"XY": Axes(), "XZ": Axes((1, 0, 2)), "YZ": Axes((2, 0, 1))}
_BACKDROP = 13, 17, 23  # the panes' own colour
_STRIPES = np.array([(58, 66, 80), (44, 51, 63)], np.uint8)
_STRIPE_WIDTH = 8


@dataclass(frozen=True)
class Layer:
    pixels: Array  # NaN where it is not translated yet
    ends: Ends  # of its colours
    no_data: Array | None
    is_sigma: bool = False

    @property
    def range(self) -> tuple[float, float]:
        """Return the ends of the widest channel."""
        lows, highs = self.ends
        widest = (highs - lows).argmax()
        return float(lows[widest]), float(highs[widest])

    def shares(self, values: Pixels) -> Pixels:
        """Return values as shares of the way between the ends."""
        lows, highs = self.ends
        return (values - lows) / (highs - lows)


def planes_of(image: Image) -> dict[str, Axes]:
    """Return the ways to cut an image, by name; its own comes first."""
    shape, grid = image.pixels.shape, image.grid
    planes = _STACK_PLANES
    if grid:
        planes = {name: turned(grid, shape, name) for name in (grid.plane, *PLANES[::-1])}
    return dict(list(planes.items())[: 1 if shape[0] == 1 else None])


@dataclass(frozen=True)
class Section:
    """One slice in any plane."""

    plane: str
    axes: Axes
    shape: tuple[int, ...]  # the plane's slices, rows and columns
    z: int

    @classmethod
    def of(cls, image: Image, plane: str | None, z: int | None) -> Self:
        """Return the nearest section that an image has; by default, the middle one."""
        planes = planes_of(image)
        plane = plane if plane in planes else next(iter(planes))
        shape = tuple(image.pixels.shape[axis] for axis in planes[plane].order)
        return cls(
            plane, planes[plane], shape, shape[0] // 2 if z is None else min(z, shape[0] - 1)
        )

    @property
    def aspect(self) -> float:
        """Return a pixel's height over its width."""
        grid = self.axes.grid
        return grid.spacing_mm[1] / grid.spacing_mm[2] if grid else 1

    def region(self, rows: slice, columns: slice) -> Region:
        """Return where some rows and columns lie in the image's arrays."""
        spans = {}
        for axis, span in enumerate((slice(self.z, self.z + 1), rows, columns)):
            every = range(self.shape[axis])
            wanted = every[::-1][span][::-1] if axis in self.axes.flipped else every[span]
            if not wanted:
                raise UgacError("That place lies outside of the image. Reload the page.")
            spans[self.axes.order[axis]] = slice(wanted[0], wanted[-1] + 1, wanted.step)
        return spans[0], spans[1], spans[2]

    def read(self, array: Array, rows: slice, columns: slice) -> Pixels:
        return np.asarray(self.axes.to_patient(array[self.region(rows, columns)])[0])


def tile(
    layer: Layer, section: Section, shrink: int, x: int, y: int, window: tuple[float, float]
) -> bytes:
    """Return a PNG file, in which a pixel stands for `shrink` pixels along each side.

    `window` has the shares of the layer's range that get the first and the last colour.
    """
    samples, side = min(shrink, 2), TILE_SIDE * shrink  # along each side of a pixel
    spans = [slice(n * side, (n + 1) * side, shrink // samples) for n in (y, x)]
    values = section.read(layer.pixels, *spans).astype(np.float32)
    values = np.pad(values, [*((0, -size % samples) for size in values.shape[:2]), (0, 0)], "edge")
    starts = np.ndindex(samples, samples)
    values = np.mean([values[top::samples, left::samples] for top, left in starts], axis=0)

    shares = (layer.shares(values) - window[0]) / (window[1] - window[0])
    colours = displayed(with_channels(heat(shares.clip(0, 1)) if layer.is_sigma else shares, 3))
    rows, columns = np.isnan(values[..., 0]).nonzero()
    colours[rows, columns] = _STRIPES[(rows + columns) // _STRIPE_WIDTH % 2]
    if layer.no_data is not None:
        colours[section.read(layer.no_data, *spans)[::samples, ::samples].any(axis=2)] = _BACKDROP
    return bytes(imagecodecs.png_encode(colours, level=0))


def readout(layer: Layer, section: Section, row: int, column: int) -> list[float] | str:
    """Return a pixel's channels, or why it has none."""
    spans = slice(row, row + 1), slice(column, column + 1)
    if layer.no_data is not None and section.read(layer.no_data, *spans).any():
        return "no data"
    values: list[float] = section.read(layer.pixels, *spans)[0, 0].tolist()
    return "not translated yet" if math.isnan(values[0]) else values
