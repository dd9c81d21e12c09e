"""Translating an `Image` into the maps that files get, on the grid of its file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from ugac.data.brightness import bright_level
from ugac.data.conversion import InDomain, to_domain
from ugac.data.foreground import measured_values
from ugac.data.normalization import Converter, Domain
from ugac.inference.glass import glass_of
from ugac.inference.maps import Maps
from ugac.inference.sharing import SharedDevice
from ugac.inference.translator import Translator, as_written, holds_labels
from ugac.io.arrays import Array, Converted, Frames, Pixels, allocate, bands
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
    device: SharedDevice | None = None,
    between_tiles: Callable[[float], None] = lambda _: None,
) -> Translation:
    """Return what `translate` writes for an image.

    `between_tiles` gets each tile's share of the image, and may raise to end it early.
    """
    source, target = translator.domains(reverse=reverse)
    predictor = replace(translator.predictor(reverse=reverse), glass=glass_of(image, source))

    def maps_of(frame: InDomain) -> Maps[Array]:
        pixels = len(frames) * math.prod(frame.pixels.shape[:3])

        def convert(maps: Maps[Pixels]) -> Maps[Pixels]:
            between_tiles(math.prod(maps.image.shape[:3]) / pixels)
            return as_written(maps, target)

        if device:
            maps = device.predict(predictor, frame.scaled, convert)
        else:
            maps = predictor.predict(frame.scaled, convert, allocate)
        return maps.apply_named(lambda name, x: frame.back(x, labels=holds_labels(name, target)))

    each, scores, frames = [], [], frames_for(image, source)
    gain = shared_gain(frames, source)
    for frame in frames:
        in_domain = to_domain(frame, source, convert=gain)
        each.append(maps_of(in_domain))
        if (score := translator.unfamiliarity(in_domain.scaled, reverse=reverse)) is not None:
            scores.append(score)
    unfamiliarity = median(scores) if scores else None
    if len(each) > 1:
        series: Maps[Array] = each[0].apply_named(
            lambda name, _: Frames([m.present()[name] for m in each])
        )
        return Translation(series, unfamiliarity, image.no_data)
    no_data = None if image.no_data is None else Converted(image.no_data, _in_any_channel)
    return Translation(each[0], unfamiliarity, no_data)


def frames_for(image: Image, domain: Domain) -> list[Image]:
    """Return a 4-D file's volumes, unless the domain reads them as the channels of one image."""
    return [image] if image.pixels.shape[3] == domain.channels else image.frames()


def shared_gain(frames: list[Image], domain: Domain, *, checked: bool = True) -> Converter | None:
    """Return one gain for all volumes of a series, which keeps its curves; None for one image."""
    if len(frames) == 1:
        return None
    brightest = max(frames, key=lambda frame: bright_level(measured_values(frame)))
    return to_domain(brightest, domain, resample=False, checked=checked).convert


def _in_any_channel(mask: Pixels) -> Pixels:
    return np.asarray(mask.any(axis=3, keepdims=True))
