"""The plane that a scan is cut in."""

from collections import Counter
from collections.abc import Iterable
from typing import cast, get_args

import numpy as np

from ugac.data.image_stats import ImageStats
from ugac.data.normalization import Domain, Plane
from ugac.io.arrays import Pixels
from ugac.io.geometry import Axes, Grid
from ugac.utils.errors import UgacError

_MAX_COARSENING = 1.5  # of the pixels within a slice, by cutting in another plane


def placement(grid: Grid, shape: tuple[int, ...]) -> tuple[Pixels, Pixels]:
    """Return where the first voxel lies, and a step along slices, rows and columns, in mm."""
    first, *lasts = np.reshape(grid.corners_mm, (4, 3))
    steps = (lasts - first) / np.maximum(np.array(shape[:3]) - 1, 1)[:, None]
    if shape[0] == 1:  # its corners do not tell this direction
        normal = np.cross(steps[1], steps[2])
        steps[0] = normal / (np.linalg.norm(normal) or 1) * grid.spacing_mm[0]
    return first, steps


def turned(grid: Grid, shape: tuple[int, ...], plane: str) -> Axes:
    """Return the way from a scan's own slices to those of a plane, however coarse they are."""
    if grid.plane == plane:
        return Axes(grid=grid)
    return Axes.of(*placement(grid, shape), shape, plane)


def can_cut(grid: Grid, shape: tuple[int, ...], plane: str, pixel_mm: float = 0) -> bool:
    """Tell whether a plane's slices would be about as sharp as a scan's own, or as `pixel_mm`."""
    if grid.plane == plane or shape[0] == 1:
        return grid.plane == plane
    new = turned(grid, shape, plane).grid
    usual = max(*grid.spacing_mm[1:], pixel_mm)
    return new is not None and max(new.spacing_mm[1:]) < _MAX_COARSENING * usual


def require_cut(grid: Grid | None, shape: tuple[int, ...], domain: Domain) -> None:
    """Refuse a scan that cannot be cut in a domain's plane."""
    plane = domain.plane
    if grid and plane and not can_cut(grid, shape, plane, max(domain.spacing_mm or [0])):
        own = "one {} slice" if shape[0] == 1 else "{} slices that lie {:.3g} mm apart"
        raise UgacError(
            f"has {own.format(grid.plane, grid.spacing_mm[0])}, which cannot be resliced into the "
            f"{plane} plane of its domain. Give {plane} or isotropic scans, or train on every "
            "plane with --set data.plane=any."
        )


def best_plane(all_stats: Iterable[ImageStats]) -> Plane | None:
    """Return the plane that most volumes can be cut in; of several, the one that most have."""
    volumes = [(p.grid, p.shape) for p in all_stats if p.grid and p.shape[0] > 1]
    own = Counter(grid.plane for grid, _ in volumes)

    def merit(plane: str) -> tuple[int, int]:
        return sum(can_cut(grid, shape, plane) for grid, shape in volumes), own[plane]

    if len(own) < 2:
        return cast(Plane | None, next(iter(own), None))
    return cast(Plane, max(get_args(Plane), key=merit))
