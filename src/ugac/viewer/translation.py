"""An image's translation, made block by block as its parts come into view.

Every block is translated at the model's own pixel size, as `translate` does it. A view from afar
shows these blocks reduced, and never the translation of a reduced image.
"""

import math
from dataclasses import replace
from secrets import token_hex

import numpy as np

from ugac.data.resampling import Resized
from ugac.inference.glass import glass_of
from ugac.inference.tiling import TiledImage
from ugac.inference.translator import Translator, as_written, holds_labels
from ugac.io.arrays import Array, Cache, Pixels, Region
from ugac.viewer.arrays import Blocks, Corner, Damaged, Mosaic, indices
from ugac.viewer.opening import OpenImage

_PIXELS_IN_A_BLOCK = 2**18
_MAX_SLICES = 8
_MEMORY_BYTES = 2**28  # the rest of the blocks waits on disk


class Translation:
    """Holds the `maps` that `translate` writes, on the file's grid; NaN where none is made yet.

    With damage, they include the damaged `input`, and the `damage` as a share of its range.
    """

    def __init__(
        self, translator: Translator, opened: OpenImage, reverse: bool, kind: str, level: int
    ) -> None:
        self.key, self.damage = token_hex(8), (kind, level) if level else None
        self.maps: dict[str, Mosaic] = {}
        self.done: set[Corner] = set()
        self.source: Array = Damaged(opened.scaled, kind, level) if level else opened.scaled
        self._opened, self._cache = opened, Cache(_MEMORY_BYTES)
        source, self._target = translator.domains(reverse=reverse)
        glass = glass_of(opened.image, source)
        predictor = replace(translator.predictor(reverse=reverse), glass=glass)
        self._tiled = TiledImage(predictor, self.source)

        shape = opened.image.pixels.shape
        # Of the model's pixels to the file's.
        self._ratios = [self.source.shape[axis] / shape[axis] for axis in (1, 2)]
        places = zip(self._tiled.tiles[0].place, self._ratios, strict=True)
        sides = [math.ceil(place.stop / max(ratio, 0.5)) for place, ratio in places]
        sides = sides if len(self._tiled.tiles) > 1 else list(shape[1:3])
        # A block also runs on the slices that vote on its ends, so a thin one wastes work.
        depth = min(max(_PIXELS_IN_A_BLOCK // math.prod(sides), translator.context), _MAX_SLICES)
        self.blocks = Blocks(shape, (depth, *sides))

    def translate(self, corner: Corner) -> None:
        """Make the maps of the block at a corner."""
        if corner in self.done:
            return
        region = self.blocks.region(corner)
        depths, *box = indices(self.for_model(region), self.source.shape)
        tile = self._tiled.tile_with(box)
        pieces = [
            (tuple(span.start for span in place), as_written(maps, self._target).present())
            for place, maps in self._tiled.pieces(tile, depths)
        ]
        block = {}
        for name, first in pieces[0][1].items():
            parts = [(start, maps[name]) for start, maps in pieces]
            values = self._in_file(parts, region, holds_labels(name, self._target))
            block[name] = (values if first.dtype.kind == "f" else values.round()).astype(
                first.dtype
            )
        if self.damage:
            place = region[0], *tile.place
            change = self.source[place] - self._opened.scaled[place]
            block["damage"] = self._in_file([(tuple(span.start for span in place), change)], region)
            lows, highs = self._opened.ends
            block["input"] = self._opened.image.pixels[region] + block["damage"] * (highs - lows)
        kept = {name: self._cache.keep(values) for name, values in block.items()}
        for name, piece in kept.items():
            shape = *self.blocks.shape[:3], piece.shape[3]
            self.maps.setdefault(name, Mosaic(shape)).pieces.append((corner, piece))
        self.done.add(corner)

    def for_model(self, region: Region) -> Region:
        """Return the region of `source` that a region of the file is resampled from."""
        box = []
        for span, ratio, size in zip(region[1:], self._ratios, self.source.shape[1:], strict=False):
            margin = 0 if ratio == 1 else math.ceil(ratio) + 2
            start, stop = int(span.start * ratio) - margin, math.ceil(span.stop * ratio) + margin
            box.append(slice(max(start, 0), min(stop, size)))
        return region[0], box[0], box[1]

    def _in_file(
        self, parts: list[tuple[Corner, Pixels]], region: Region, labels: bool = False
    ) -> Pixels:
        """Return a region of the file, from parts on the model's grid."""
        values: Array = Mosaic((*self.source.shape[:3], parts[0][1].shape[3]), parts)
        if (size := self.blocks.shape[1:3]) != values.shape[1:3]:
            values = Resized(values, size, labels)
        return np.asarray(values[region])
