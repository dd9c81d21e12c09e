"""What the formats of scans share: the way between a file's volumes and an `Image`."""

from collections.abc import Iterable
from functools import partial

from ugac.io.arrays import Array, Frames, allocate, blocks, rearranged
from ugac.io.geometry import Axes
from ugac.io.image import MAX_PIXELS, check_size
from ugac.utils.errors import UgacError

MAX_VOLUMES = 2**15  # of a 4-D series; the most that NIfTI-1 holds


def check_volumes(shape: tuple[int, ...], count: int, max_pixels: int = MAX_PIXELS) -> None:
    """Refuse `count` volumes of a channels-last shape that are past the limits."""
    if count > MAX_VOLUMES:
        raise UgacError(f"is past the limit of {MAX_VOLUMES:,} volumes. Split it.")
    check_size((count, *shape), max_pixels, "Split it.")


def in_patient_order(volumes: Iterable[Array], count: int, axes: Axes) -> Array:
    """Return a file's only volume, or all as `Frames` that share one store."""
    turned = (rearranged(volume, axes.to_patient) for volume in volumes)
    if count == 1:
        return next(turned)
    store, parts = None, []
    for index, volume in enumerate(turned):
        depth, *rest = volume.shape
        if store is None:
            store = allocate((count * depth, *rest), volume.dtype)
        own = slice(index * depth, (index + 1) * depth)
        parts.append(rearranged(store, partial(lambda own, pixels: pixels[own], own)))
        for region in blocks(volume.shape):
            parts[-1][region] = volume[region]
    return Frames(parts)


def is_rgb(pixels: Array) -> bool:
    """Tell the one kind of colour that a scan's format can hold."""
    return (pixels.shape[3], pixels.dtype.name) == (3, "uint8")
