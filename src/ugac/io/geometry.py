"""Geometry: a scan's axes in the patient, and a picture's orientation tag."""

from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from ugac.io.arrays import Pixels

PLANES = "sagittal", "coronal", "axial"
_MAX_MICRONS = 20  # 1200 dpi is 21 µm
_THICK = 1.5  # slices this much farther apart than the other axes' pixels set the plane
# By the axis of DICOM's patient frame (to the left, the back, the head) that the slices cross:
# the axis and direction of slices, rows and columns, as radiologists view that plane.
_VIEWS = {
    0: ((0, 1), (2, -1), (1, 1)),
    1: ((1, 1), (2, -1), (0, 1)),
    2: ((2, 1), (1, 1), (0, 1)),
}

Resolution = tuple[float, float] | None  # pixels per unit, along x and y

# Tag value: whether rows and columns swap, and the axes that are then reversed.
_TURNS = {
    2: (False, (2,)),
    3: (False, (1, 2)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (2,)),
    7: (True, (1, 2)),
    8: (True, (1,)),
}


@dataclass(frozen=True)
class Grid:
    """Where a scan's voxels lie in the patient."""

    plane: str  # axial, coronal or sagittal
    spacing_mm: tuple[float, float, float]  # of slices, rows and columns
    corners_mm: tuple[float, ...]  # the first voxel, and the last one along each axis

    def overlays(self, other: Grid) -> bool:
        distances = np.subtract(self.corners_mm, other.corners_mm)
        return bool(np.abs(distances).max() <= min(self.spacing_mm) / 2)


@dataclass(frozen=True)
class Axes:
    """The way from a file's three axes to slices, rows and columns. It only turns and flips."""

    order: tuple[int, ...] = (0, 1, 2)
    flipped: tuple[int, ...] = ()
    grid: Grid | None = None

    @classmethod
    def of(
        cls, origin_mm: Pixels, steps_mm: Pixels, shape: tuple[int, ...], plane: str | None = None
    ) -> Self:
        """Take the first voxel and one step along each stored axis, in DICOM's patient frame.

        Without a `plane` the slices are axial, unless the scan is a single slice or has thick ones
        in another plane.
        """
        lengths = np.linalg.norm(steps_mm, axis=1)
        if not np.isfinite(lengths).all() or lengths.min() == 0:
            return cls()
        closeness = np.abs(steps_mm) / lengths[:, None]
        # By patient axis; rounded, so that the stored order breaks no tie but an exact one.
        along = max(permutations(range(3)), key=lambda p: closeness[p, range(3)].sum().round(9))
        thickest = int(lengths.argmax())
        if plane:
            crossed = PLANES.index(plane)
        elif min(shape[:3]) == 1:
            crossed = along.index(shape.index(1))
        elif lengths[thickest] >= _THICK * np.median(lengths):
            crossed = along.index(thickest)
        else:
            crossed = 2
        view = _VIEWS[crossed]
        order = tuple(along[axis] for axis, _ in view)
        flipped = [i for i, (axis, way) in enumerate(view) if steps_mm[order[i], axis] * way < 0]
        depth, height, width = (float(f"{lengths[stored]:.6g}") for stored in order)
        edges = (steps_mm * (np.array(shape[:3]) - 1)[:, None])[list(order)]
        first = origin_mm + edges[flipped].sum(axis=0)
        edges[flipped] *= -1
        corners = tuple(np.vstack([first, first + edges]).ravel().tolist())
        return cls(order, tuple(flipped), Grid(PLANES[crossed], (depth, height, width), corners))

    def to_patient(self, pixels: Pixels) -> Pixels:
        return np.flip(pixels.transpose(*self.order, 3), self.flipped)

    def to_file(self, pixels: Pixels) -> Pixels:
        return np.flip(pixels, self.flipped).transpose(*np.argsort(self.order), 3)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    """Return D×H×W×C pixels as a viewer shows them."""
    swap, reversed_axes = _TURNS.get(orientation, (False, ()))
    return np.flip(pixels.swapaxes(1, 2) if swap else pixels, reversed_axes)


def microscopic(resolution: Resolution, microns_per_unit: float) -> tuple[float, float] | None:
    """Return the pixel size in µm, unless the resolution is one for a screen or a printer."""
    if not resolution or min(resolution) * _MAX_MICRONS < microns_per_unit:
        return None
    return microns_per_unit / resolution[0], microns_per_unit / resolution[1]


def upright_resolution(x: float, y: float, orientation: int) -> Resolution:
    if min(x, y) <= 0:
        return None
    return (y, x) if _TURNS.get(orientation, (False,))[0] else (x, y)
