"""Translating an `Image` into the maps that files get, on the grid of its file."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ugac.data.normalization import to_domain
from ugac.data.resampling import resize_slices
from ugac.inference.maps import Maps
from ugac.inference.translator import Translator, as_written, holds_labels
from ugac.io.arrays import Array, Converted, Pixels, allocate, bands
from ugac.io.image import Image


@dataclass(frozen=True)
class Translation:
    maps: Maps[Array]  # in the target's units and type
    unfamiliarity: float | None
    no_data: Array | None

    def mean_sigma(self) -> float | None:
        """Return the mean over the pixels that hold data."""
        if (sigma := self.maps.sigma) is None:
            return None
        total, count = 0.0, 0
        for region in bands(sigma.shape):
            values = sigma[region]
            values = values if self.no_data is None else values[~self.no_data[region]]
            total, count = total + float(values.sum(dtype=np.float64)), count + values.size
        return total / count if count else None


def translated(
    translator: Translator,
    image: Image,
    *,
    reverse: bool = False,
    between_tiles: Callable[[], None] = lambda: None,
) -> Translation:
    """Return what `translate` writes for an image. `between_tiles` may raise, to end it early."""
    source, target = translator.domains(reverse=reverse)

    def convert(maps: Maps[Pixels]) -> Maps[Pixels]:
        between_tiles()
        return as_written(maps, target)

    def on_input_grid(name: str, values: Array) -> Array:
        return resize_slices(values, image.pixels.shape[1:3], labels=holds_labels(name, target))

    scaled = Converted(to_domain(image.pixels, source, image.grid, image.modality), source.scale)
    maps = translator.predictor(reverse=reverse).predict(scaled, convert, allocate)
    unfamiliarity = translator.unfamiliarity(scaled, reverse=reverse)
    return Translation(maps.apply_named(on_input_grid), unfamiliarity, image.no_data)
