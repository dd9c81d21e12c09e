"""Laying one image over another: resampling it onto the other's grid, and checking the fit."""

import math
from dataclasses import replace

import numpy as np

from ugac.data.planes import placement
from ugac.data.resampling import resize_slices
from ugac.io.arrays import ALL, Array, Pixels, allocate, blocks
from ugac.io.geometry import Grid
from ugac.io.image import Image
from ugac.utils.errors import UgacError

_MIN_OVERLAP = 0.25  # of the smaller scan
_SAME_FIELD = 0.01  # by which two slides' fields of view may differ
_NEGLIGIBLE = 0.01  # of a voxel's value, that may come from where there is no data

_COMPARED_SIDES = 48, 128, 128
_MIN_SHIFT = 2.5  # in compared pixels
_MIN_MATCH = 0.3  # correlation of edges, below which no shift is believed
_MIN_GAIN = 1.25  # of that correlation, by shifting


def on_grid_of(image: Image, reference: Image, *, labels: bool = False) -> Image:
    """Return an image on another's voxels, by their headers. What it does not cover is no data."""
    shape, wanted = image.pixels.shape, reference.pixels.shape[:3]
    if image.grid and reference.grid:
        if shape[:3] == wanted and image.grid.overlays(reference.grid):
            return replace(image, grid=reference.grid)
        return _resampled(image, image.grid, reference.grid, wanted, labels)
    place = {"grid": reference.grid, "pixel_size_um": reference.pixel_size_um}
    if shape[:3] == wanted:
        return replace(image, **place)  # type: ignore[arg-type]
    own, other = image.pixel_size_um, reference.pixel_size_um
    if not (own and other and shape[0] == wanted[0]) or not np.allclose(
        np.multiply(own, shape[1:3]), np.multiply(other, wanted[1:]), rtol=_SAME_FIELD, atol=0
    ):
        sizes = ("×".join(map(str, each[each[0] == 1 : 3])) for each in (shape, wanted))
        raise UgacError(
            "is {}, but its partner is {}, and no header tells how they overlay. "
            "Give both the same size.".format(*sizes)
        )
    mask = None if image.no_data is None else resize_slices(image.no_data, wanted[1:], labels=True)
    pixels = resize_slices(image.pixels, wanted[1:], labels=labels)
    return replace(image, pixels=pixels, no_data=mask, **place)  # type: ignore[arg-type]


def _resampled(image: Image, own: Grid, grid: Grid, wanted: tuple[int, ...], labels: bool) -> Image:
    from scipy import ndimage

    source = image.pixels
    sides = np.array(source.shape[:3])
    (first, steps), (new_first, new_steps) = placement(own, source.shape), placement(grid, wanted)
    # From an index on the new grid to one on the old.
    inverse = np.linalg.pinv(steps)
    matrix, offset = (new_steps @ inverse).T, (new_first - first) @ inverse
    # Detail that the new voxels are too coarse for is averaged away.
    blur = np.zeros(3) if labels else (np.linalg.norm(matrix, axis=1) - 1).clip(0) / 2
    margin = np.ceil(4 * blur) + 1

    pixels = allocate((*wanted, source.shape[3]), source.dtype)
    no_data, covered = allocate((*wanted, 1), bool), 0
    for region in blocks((*wanted, max(source.shape[3], 8))):
        at = np.tensordot(matrix, np.mgrid[region], 1) + offset[:, None, None, None]
        inside = (np.abs(at.T - (sides - 1) / 2) <= sides / 2).all(axis=-1).T
        start = (at.min(axis=(1, 2, 3)) - margin).clip(0, sides - 1).astype(int)
        stop = (at.max(axis=(1, 2, 3)) + margin + 1).clip(1, sides).astype(int)
        z, y, x = map(slice, start.tolist(), stop.tolist(), strict=True)
        at -= start[:, None, None, None]

        def interpolated(volume: Pixels, at: Pixels = at) -> Pixels:
            smooth = ndimage.gaussian_filter(volume.astype(np.float32), blur, mode="nearest")
            return np.asarray(ndimage.map_coordinates(smooth, at, order=1 - labels, mode="nearest"))

        values = np.stack([*map(interpolated, np.moveaxis(source[z, y, x], 3, 0))], axis=3)
        pixels[region] = (values if source.dtype.kind == "f" else np.rint(values)).astype(
            source.dtype
        )
        covered += int(inside.sum())
        if image.no_data is not None:
            inside &= interpolated(image.no_data[z, y, x].any(axis=3)) < _NEGLIGIBLE
        no_data[region] = ~inside[..., None]

    own_voxels = sides.prod() * math.prod(own.spacing_mm) / math.prod(grid.spacing_mm)
    if covered < _MIN_OVERLAP * min(math.prod(wanted), own_voxels):
        raise UgacError(
            "hardly overlaps its partner, by their headers. Register the two, or leave them out."
        )
    complete = image.no_data is None and covered == math.prod(wanted)
    return replace(image, pixels=pixels, grid=grid, no_data=None if complete else no_data)


def misalignment(first: Array, second: Array) -> str | None:
    """Say how two images on one grid are plainly not aligned: their edges fit elsewhere."""
    from scipy import fft

    factors = np.ceil(np.divide(first.shape[:3], _COMPARED_SIDES)).astype(int)
    one, other = _edges(first, factors), _edges(second, factors)
    # `scipy.signal.correlate` does this too, but takes over a second to import.
    padded = [side + side // 2 for side in one.shape]
    circular = fft.irfftn(fft.rfftn(one, padded) * fft.rfftn(other, padded).conj(), padded)
    matches = circular[np.ix_(*(np.arange(side) - side // 2 for side in one.shape))]
    centre = np.array(matches.shape) // 2
    shift = np.array(np.unravel_index(matches.argmax(), matches.shape)) - centre
    best, unshifted = matches.max(), matches[tuple(centre)]
    if best < max(_MIN_MATCH, _MIN_GAIN * unshifted) or np.linalg.norm(shift) < _MIN_SHIFT:
        return None
    distances = zip(np.abs(shift * factors), ("slices", "rows", "columns"), strict=True)
    apart = " and ".join(f"{count} {axis}" for count, axis in distances if count)
    return f"lie about {apart} apart, by their edges"


def _edges(image: Array, factors: Pixels) -> Pixels:
    """Return the strength of a shrunk image's edges within its slices, at mean 0 and norm 1."""
    from scipy import ndimage

    # Up to four pixels along each side of a cell stand for it.
    steps = -(-factors[1:] // 4)
    read = image[slice(None, None, factors[0]), *(slice(None, None, n) for n in steps)]  # type: ignore[index]
    size = tuple(np.maximum(np.array(image.shape[1:3]) // factors[1:], 1).tolist())
    small = resize_slices(read.astype(np.float32), size)[ALL, ALL, ALL]
    small = small / (small.std(axis=(0, 1, 2)) + 1e-12)
    slopes = (
        ndimage.gaussian_filter(small, (0, 0.7, 0.7, 0), (0, down, across, 0))
        for down, across in ((1, 0), (0, 1))
    )
    edges = np.sqrt(np.sum([np.square(slope) for slope in slopes], axis=(0, 4)))
    edges -= edges.mean()
    return np.asarray(edges / (np.linalg.norm(edges) + 1e-12))
