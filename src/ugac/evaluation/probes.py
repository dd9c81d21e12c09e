"""A model's maps at a sample of a pair's pixels, beside the truth there."""

from collections import defaultdict

import numpy as np

from ugac.domain import EMPTY_LEVEL
from ugac.image import Pixels
from ugac.inference.passes import Maps, Passes


def foreground(source: Pixels, truth: Pixels) -> Pixels:
    """Tell where either of two H×W×C images differs from its background, as its border shows it.

    Any interval covers empty air or glass, so counting those would flatter σ.
    """
    shown = _shows(source) | _shows(truth)
    return shown | ~shown.any()


def _shows(image: Pixels) -> Pixels:
    level = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0)
    return (np.abs(image - level * (np.abs(level) > EMPTY_LEVEL)) > EMPTY_LEVEL).any(axis=2)


def thinned(mask: Pixels, most: int, rng: np.random.Generator) -> Pixels:
    """Keep about so many of a mask's pixels."""
    return mask & (rng.random(mask.shape, np.float32) * np.count_nonzero(mask) < most)


def middle_maps(passes: Passes, slab: Pixels, wanted: Pixels) -> Maps:
    """Return pixels×channels of each map of a slab's middle slice, where `wanted`, row by row."""
    middle, parts, places = len(slab) // 2, defaultdict(list), []
    for (depths, rows, columns), maps in passes.pieces(slab):
        if depths.start <= middle < depths.stop:
            y, x = np.nonzero(wanted[rows, columns])
            places.append((rows.start + y) * wanted.shape[1] + columns.start + x)
            for name, values in maps.items():
                parts[name].append(values[middle - depths.start, y, x])
    _, order = np.unique(np.concatenate(places), return_index=True)  # pieces may repeat
    return {name: np.concatenate(values)[order] for name, values in parts.items()}
