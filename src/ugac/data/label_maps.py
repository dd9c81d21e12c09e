"""Recognizing label maps in colour, and finding their classes' colours.

Images here are H×W×3 signed whole numbers from 0 to 255.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ugac.io.arrays import Pixels

Colour = tuple[int, int, int]

NEAR = 48  # summed over red, green and blue; JPEG moves most pixels by less
MIN_CLASSES = 3  # two leave no class between them, so regression serves
MAX_COLOURS = 64

_RADIUS = 5  # of a cluster, in each channel
_MIN_SHARE = 0.003  # of the flat pixels
_FRINGE_SHARE = 0.05
_MIN_THIN_SHARE = 0.001  # of the nearly flat pixels
_MIN_FLATNESS = 0.1
_MIN_FIT = 0.3
_MIN_JUMP = 0.25  # of the usual contrast
_SAMPLED_PER_IMAGE = 4096
_MAX_COMPARED = 2048


def label_colours(images: Sequence[Pixels], *, checked: bool = True) -> list[Colour] | None:
    """Return the classes' colours in rising order; None if `checked` images are no label maps."""
    exact = exact_colours(images, MAX_COLOURS)
    colours = exact or common_colours(images, MAX_COLOURS)
    if not colours or (checked and not _are_flat_regions(images, colours)):
        return None
    return sorted(exact or _with_thin_classes(images, colours))


def exact_colours(images: Iterable[Pixels], limit: int) -> list[Colour] | None:
    """Return every colour of images that have only a few, as losslessly saved labels do."""
    codes = np.empty(0, np.int32)
    for image in images:
        codes = np.union1d(codes, image @ np.array([2**16, 2**8, 1], np.int32))
        if len(codes) > limit:
            return None
    return [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]


def common_colours(images: Sequence[Pixels], limit: int) -> list[Colour]:
    """Return the commonest colours of flat regions, each standing for those close to it."""
    colours, counts = np.unique(_flat_pixels(images, 0), axis=0, return_counts=True)
    least = _MIN_SHARE * counts.sum()
    found: dict[Colour, int] = {}
    for _ in range(10 * limit):
        if len(found) == limit or not counts.any():
            break
        centre = colours[counts.argmax()]
        close = np.abs(colours - centre).max(axis=1) <= _RADIUS
        size = counts[close].sum()
        # JPEG surrounds a common colour with rare ones.
        near = [n for colour, n in found.items() if np.abs(centre - colour).sum() <= NEAR]
        if size >= max([least, *(n * _FRINGE_SHARE for n in near)]):
            found[tuple(centre.tolist())] = size
        counts[close] = 0
    return list(found)


def thinned(pixels: Pixels) -> Pixels:
    """Return a few thousand of an image's rows of pixels."""
    # An odd step does not keep to the same columns of an image whose width is a power of two.
    return pixels[:: len(pixels) // _SAMPLED_PER_IMAGE | 1]


def _with_thin_classes(images: Sequence[Pixels], common: list[Colour]) -> list[Colour]:
    """Add classes whose regions are too small for JPEG to leave them exactly flat."""
    found, pixels = list(common), _flat_pixels(images, NEAR // 4)
    least = _MIN_THIN_SHARE * len(pixels)
    rest = pixels[_distances(pixels, common).min(axis=1) > NEAR]
    while len(rest) > least and len(found) < MAX_COLOURS:
        some = rest[:: len(rest) // _MAX_COMPARED + 1]
        close = _distances(some, some) <= NEAR // 4
        peak = close[close.sum(axis=1).argmax()]
        if peak.mean() * len(rest) < least:
            break
        found.append(tuple(np.median(some[peak], axis=0).astype(int).tolist()))
        rest = rest[_distances(rest, found[-1:])[:, 0] > NEAR]
    return found


def _are_flat_regions(images: Sequence[Pixels], colours: list[Colour]) -> bool:
    """Tell whether regions are flat, have the colours, and end in a jump rather than a slope.

    The commonest class does not count, since glass or a dark field is flat too.
    """
    pixels = np.concatenate([thinned(image[:-2, :-2].reshape(-1, 3)) for image in images])
    steps = np.concatenate([thinned(_roughness(image).ravel()) for image in images])
    distances = _distances(pixels, colours)
    contrasts = distances[:, np.bincount(distances.argmin(axis=1)).argmax()]
    others = contrasts > NEAR // 2
    return bool(
        others.any()
        and (steps[others] == 0).mean() > _MIN_FLATNESS
        and (distances[others].min(axis=1) <= NEAR // 4).mean() > _MIN_FIT
        and steps @ steps > _MIN_JUMP * contrasts[others].mean() * steps.sum()
    )


def _roughness(image: Pixels) -> Pixels:
    """Return how far each pixel is from those two below it and two to its right."""
    corner = image[:-2, :-2]
    below, right = (
        np.abs(corner - other).sum(axis=2) for other in (image[2:, :-2], image[:-2, 2:])
    )
    return np.asarray(np.maximum(below, right))


def _flat_pixels(images: Sequence[Pixels], tolerance: int) -> Pixels:
    return np.concatenate([thinned(x[:-2, :-2][_roughness(x) <= tolerance]) for x in images])


def _distances(pixels: Pixels, colours: Sequence[Colour] | Pixels) -> Pixels:
    planes = zip(pixels.T, np.asarray(colours, pixels.dtype).T, strict=True)
    return np.asarray(sum(np.abs(own[:, None] - other) for own, other in planes))
