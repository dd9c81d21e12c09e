"""Finding a slide's empty glass, whose translation is the same everywhere."""

from typing import NamedTuple

import numpy as np

from ugac.data.foreground import content
from ugac.data.normalization import Domain
from ugac.inference.maps import Maps
from ugac.io.arrays import Pixels
from ugac.io.image import Image

_GRAIN = 4  # glass is judged by the means of squares of this side, in which noise has faded
_MARGIN = 4  # of such squares around the content
_SAME_COLOUR = 1 / 255
_MIN_BRIGHTNESS = 0.5  # of the range; a darker background may hide a faint signal


class Survey(NamedTuple):
    box: list[range] | None  # the rows and columns that hold all of a tile's content
    colour: Pixels | None  # of the glass around them


def glass_of(image: Image, domain: Domain) -> Pixels | None:
    """Return the colour of glass in the networks' range, if the image is a bright-field slide."""
    is_slide = image.pixels.shape[0] == 1 and (image.levels > 1 or image.pixel_size_um)
    level = domain.background_level
    return level if is_slide and level.min() > _MIN_BRIGHTNESS else None


def survey(tile: Pixels, glass: Pixels) -> Survey:
    """Look at H×W×C pixels in the networks' range."""
    missing = [(0, -size % _GRAIN) for size in tile.shape[:2]]
    pixels = np.pad(tile, [*missing, (0, 0)], "edge")
    rows = pixels.reshape(-1, _GRAIN, *pixels.shape[1:]).mean(axis=1)
    means = np.mean([rows[:, start::_GRAIN] for start in range(_GRAIN)], axis=0)
    shown = content(means, glass)
    if not shown.any():
        return Survey(None, means.mean(axis=(0, 1), dtype=np.float64))
    down, across = (
        range(max(int(at.min()) - _MARGIN, 0), int(at.max()) + 1 + _MARGIN)
        for at in shown.nonzero()
    )
    shown[down.start : down.stop, across.start : across.stop] = True
    box = [range(span.start * _GRAIN, span.stop * _GRAIN) for span in (down, across)]
    return Survey(box, None if shown.all() else means[~shown].mean(axis=0, dtype=np.float64))


class GlassMaps:
    """The maps' values for each colour of glass that was translated so far."""

    def __init__(self) -> None:
        self._colours: list[Pixels] = []
        self._values: list[Maps[Pixels]] = []

    def learn(self, colour: Pixels, maps: Maps[Pixels]) -> None:
        self._colours.append(colour)
        self._values.append(maps.apply(lambda x: np.median(x, axis=(1, 2), keepdims=True)))

    def filled(self, colour: Pixels | None, size: tuple[int, ...]) -> Maps[Pixels] | None:
        """Return the maps of so many rows and columns of glass, if its colour is known."""
        if colour is None or not self._colours:
            return None
        distances = np.abs(self._colours - colour).max(axis=1)
        if distances.min() > _SAME_COLOUR:
            return None
        values = self._values[distances.argmin()]
        return values.apply(lambda x: np.broadcast_to(x, (1, *size, x.shape[3])))
