"""Running a generator over an image of any size."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from ugac.image import Pixels

TILE_SIDE = 512


def apply_tiled(
    network: Callable[[Pixels], list[Pixels]],
    pixels: Pixels,
    *,
    stride: int,
    reach: int,
    tile_side: int = TILE_SIDE,
) -> list[Pixels]:
    """Map H×W×C pixels to the network's outputs of that size, a tile at a time.

    The network takes multiples of `stride`, and sees `reach` pixels to each side. Tiles start on
    its grid and carry a halo that wide, so they equal the untiled result without any blending.
    """
    halo = -(-reach // stride) * stride
    core = max(tile_side, 4 * halo) // stride * stride
    height, width = pixels.shape[:2]
    results: list[Pixels] = []
    for rows, columns in product(_spans(height, core, halo), _spans(width, core, halo)):
        read, keep, place = zip(rows, columns, strict=True)
        tile = pixels[read]
        missing = [(0, -size % stride) for size in tile.shape[:2]]
        outputs = network(np.pad(tile, [*missing, (0, 0)], mode="edge"))
        results = results or [np.empty((height, width, o.shape[2]), o.dtype) for o in outputs]
        for result, output in zip(results, outputs, strict=True):
            result[place] = output[keep]
    return results


def _spans(size: int, core: int, halo: int) -> Iterator[tuple[slice, slice, slice]]:
    """Yield, along one axis: what a tile reads, what of its output is kept, and where that goes."""
    if size <= core + 2 * halo:
        core = size
    for start in range(0, size, core):
        stop, first = min(start + core, size), max(start - halo, 0)
        yield slice(first, stop + halo), slice(start - first, stop - first), slice(start, stop)
