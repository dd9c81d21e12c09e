"""Running a generator over an image or volume of any size, tile by tile, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ugac.inference.glass import GlassMaps, survey
from ugac.inference.maps import Maps
from ugac.inference.precision import true_float32
from ugac.inference.tta import TestTimeAugmentation
from ugac.inference.uncertainty import Uncertainty
from ugac.io.arrays import Array, Pixels, Region, Writable, slices
from ugac.nets.generator import Generator
from ugac.utils.devices import is_out_of_memory
from ugac.utils.errors import UgacError

TILE_SIDE = 512
_SAMPLE_SIDE = 256
_SAMPLES_ACROSS = 4

Area = tuple[slice, slice]  # rows and columns

PIXELS_IN_A_BATCH = 2**18
_MAX_HALVINGS = 3
_GLASS_SIDE = 32  # of the square that stands for all glass of its colour


class Tile(NamedTuple):
    read: Area  # of the image
    keep: Area  # of the tile's output
    place: Area  # where that goes


class _Batch(NamedTuple):
    slabs: Tensor
    maps: Maps[Tensor]


@dataclass(frozen=True)
class Tiling:
    """Tiles for a network that takes multiples of `stride`, and sees `reach` pixels to each side.

    They start on its grid and carry a halo that wide, so they equal the untiled result without
    any blending.
    """

    stride: int
    reach: int
    min_side: int = 1
    tile_side: int = TILE_SIDE
    halvings: int = 0  # of all sides, on a device that is short of memory
    untiled_pixels: int = 0

    def tiles(self, height: int, width: int) -> list[Tile]:
        if height * width <= self.untiled_pixels // 4**self.halvings:
            whole = slice(0, height), slice(0, width)
            return [Tile(whole, whole, whole)]
        spans = product(self._spans(height), self._spans(width))
        return [Tile(*zip(rows, columns, strict=True)) for rows, columns in spans]

    def part(self, tile: Tile, box: Sequence[range]) -> Tile:
        """Return the smallest tile that has these rows and columns of a tile's place."""
        spans = []
        for read, place, wanted in zip(tile.read, tile.place, box, strict=True):
            start = place.start + wanted.start // self.stride * self.stride
            stop = min(place.start + self._on_grid(wanted.stop), place.stop)
            spans.append(self._span(start, stop, read.stop))
        return Tile(*zip(*spans, strict=True))

    def sample(self, height: int, width: int) -> list[Area]:
        """Return areas of one size that stand for an image: all of it, or evenly spread windows."""
        # A window spans several of the coarsest cells, or padding would set their statistics.
        side = max(_SAMPLE_SIDE, 4 * self.stride >> self.halvings)
        budget = max(_SAMPLE_SIDE * _SAMPLES_ACROSS >> self.halvings, side)
        if height * width <= budget**2:
            return [(slice(0, height), slice(0, width))]
        axes = []
        for size in (height, width):
            count = min(-(-size // side), max(budget // side, 1 if self.halvings else 2))
            starts = np.linspace(0, max(size - side, 0), count).astype(int).tolist()
            axes.append([slice(start, start + side) for start in starts])
        return [(rows, columns) for rows, columns in product(*axes)]

    def padded_size(self, size: int) -> int:
        rounded = (size + self.stride - 1) // self.stride * self.stride
        return cast(int, torch.sym_max(rounded, self.min_side))  # symbolic while it is traced

    def padded(self, tiles: Pixels) -> Pixels:
        """Extend N×H×W×C tiles to a size that the network takes."""
        missing = [(0, self.padded_size(size) - size) for size in tiles.shape[1:3]]
        return np.pad(tiles, [(0, 0), *missing, (0, 0)], mode="edge")

    def _on_grid(self, size: int) -> int:
        return -(-size // self.stride) * self.stride

    def _spans(self, size: int) -> Iterator[tuple[slice, slice, slice]]:
        halo = self._on_grid(self.reach)
        core = max((max(self.tile_side, 4 * halo) >> self.halvings) // self.stride, 1) * self.stride
        if size <= core + 2 * halo:
            core = size
        for start in range(0, size, core):
            yield self._span(start, min(start + core, size), size)

    def _span(self, start: int, stop: int, size: int) -> tuple[slice, slice, slice]:
        halo = self._on_grid(self.reach)
        first = max(start - halo, 0)
        read = slice(first, min(stop + halo, size))
        return read, slice(start - first, stop - first), slice(start, stop)


@dataclass(frozen=True)
class TiledPredictor:
    """Works in the networks' range. Without `uncertainty`, it makes only the image."""

    generator: Generator
    tta: TestTimeAugmentation = field(default_factory=TestTimeAugmentation)
    uncertainty: Uncertainty | None = None
    tile_side: int = TILE_SIDE
    dtype: torch.dtype = torch.float32  # of the generator's layers
    halvings: int = 0  # of the tiles' side, after the device ran out of memory
    glass: Pixels | None = None  # the colour of a slide's background, which is translated once

    def __call__(self, images: Pixels) -> Maps[Pixels]:
        """Return the maps of N×H×W×C images, in memory."""
        return self.predict(images, lambda maps: maps, np.empty)

    def predict[Whole: Writable](
        self,
        source: Array,
        convert: Callable[[Maps[Pixels]], Maps[Pixels]],
        allocate: Callable[[tuple[int, ...], np.dtype[Any]], Whole],
    ) -> Maps[Whole]:
        """Return a D×H×W×C array's maps, converted piece by piece, in arrays from `allocate`."""
        results: dict[str, Whole] = {}
        for region, maps in self.pieces(source):
            for name, values in convert(maps).present().items():
                if name not in results:
                    results[name] = allocate((*source.shape[:3], values.shape[3]), values.dtype)
                results[name][region] = values
        return Maps(**results)

    def pieces(self, source: Array) -> Iterator[tuple[Region, Maps[Pixels]]]:
        """Yield the maps of a few slices of a tile at a time, and where they belong.

        If the device runs out of memory, it starts over with smaller tiles.
        """
        for halvings in range(_MAX_HALVINGS + 1):
            try:
                image = TiledImage(replace(self, halvings=halvings), source)
                for tile in image.tiles:
                    yield from image.pieces(tile, range(source.shape[0]))
                return
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        raise UgacError("does not fit in memory, even in small tiles. Free some, or use the CPU.")

    @property
    def reach(self) -> int:
        """Return how many pixels to each side bear on a pixel's maps."""
        return self.generator.reach + (self.uncertainty.reach if self.uncertainty else 0)

    @property
    def tiling(self) -> Tiling:
        net = self.generator
        return Tiling(
            net.stride, self.reach, net.min_side, self.tile_side, self.halvings, net.untiled_pixels
        )

    def forward(self, generator: Generator, slabs: Tensor, corner: tuple[int, int]) -> Maps[Tensor]:
        """Run the passes over N×planes×H×W slabs, whose first pixel lies at `corner`."""
        if self.uncertainty:
            return self.tta.estimate(generator, slabs, corner)
        return Maps(self.tta.translation(generator, slabs, corner))


class TiledImage:
    """Translates any tiles and slices of one D×H×W×C array, in any order."""

    @torch.inference_mode()
    def __init__(self, predictor: TiledPredictor, source: Array) -> None:
        self._predictor, self._source, self._generator = predictor, source, predictor.generator
        self._tiling, self._glass_maps = predictor.tiling, GlassMaps()
        depth, height, width, _ = source.shape
        self.tiles = self._tiling.tiles(height, width)
        if len(self.tiles) > 1:
            middle, areas = range(depth // 2, depth // 2 + 1), self._tiling.sample(height, width)
            with true_float32:
                self._generator = self._generator.for_tiles(
                    lambda: torch.cat([self._read(middle, area) for area in areas])
                )

    def tile_with(self, box: Sequence[range]) -> Tile:
        """Return the smallest tile that has these rows and columns, and their usual maps."""
        if len(self.tiles) == 1:
            return self.tiles[0]
        whole = slice(0, self._source.shape[1]), slice(0, self._source.shape[2])
        return self._tiling.part(Tile(whole, whole, whole), box)

    @torch.inference_mode()
    def pieces(self, tile: Tile, depths: range) -> Iterator[tuple[Region, Maps[Pixels]]]:
        """Yield the maps of a few slices at a time. A later piece may replace part of glass."""
        glass, known = self._predictor.glass, self._glass_maps
        if glass is None or len(self.tiles) == 1:
            yield from self._translated(tile, depths)
            return
        region, size = (slice(0, 1), *tile.place), _size(tile.place)
        box, colour = survey(self._source[region][0], glass)
        is_new = not box and known.filled(colour, size) is None
        if is_new and colour is not None and min(size) > 2 * self._tiling.reach + _GLASS_SIDE:
            centre = [range((side - _GLASS_SIDE) // 2, (side + _GLASS_SIDE) // 2) for side in size]
            ((_, maps),) = self._translated(self._tiling.part(tile, centre), depths)
            known.learn(colour, maps)
        if filled := known.filled(colour, size):
            yield region, filled
            yield from self._translated(self._tiling.part(tile, box), depths) if box else ()
        else:
            yield from self._translated(tile, depths)

    def _translated(self, tile: Tile, depths: range) -> Iterator[tuple[Region, Maps[Pixels]]]:
        (read, keep, place), (depth, height, width, _) = tile, self._source.shape
        if len(self.tiles) > 1:
            padded = self._tiling.padded_size(height), self._tiling.padded_size(width)
            self._generator.place_tile((read[0].start, read[1].start), padded)
        count = max(PIXELS_IN_A_BATCH // 4**self._tiling.halvings // math.prod(_size(read)), 1)
        stretches = [depths[start : start + count] for start in range(0, len(depths), count)]

        def run(stretch: range) -> _Batch | None:
            return self._run(stretch, read) if stretch else None

        # One batch ahead, since a slice's neighbours vote on it.
        voters = self._predictor.tta.slices // 2
        before = run(range(max(depths.start - voters, 0), depths.start))
        beyond = range(depths.stop, min(depths.stop + voters, depth))
        current = self._run(stretches[0], read)
        for stretch, following in zip(stretches, [*stretches[1:], beyond], strict=True):
            after = run(following)
            with true_float32:
                maps = self._finish(before, current, after).apply(partial(_to_host, keep=keep))
            yield (slice(stretch.start, stretch.stop), *place), maps
            before, current = current, after or current

    def _read(self, stretch: range, area: Area) -> Tensor:
        """Return an N×planes×H×W slab for each slice of a stretch, on the generator's device."""
        reach = self._predictor.tta.slices // 2
        read = self._tiling.padded(
            slices(self._source, stretch.start - reach, stretch.stop + reach, *area)
        )
        device = next(self._generator.parameters()).device
        batch = torch.from_numpy(read).to(device).permute(0, 3, 1, 2)
        return as_slabs(batch).contiguous(memory_format=torch.channels_last) if reach else batch

    def _run(self, stretch: range, area: Area) -> _Batch:
        slabs, corner = self._read(stretch, area), (area[0].start, area[1].start)
        mixed = self._predictor.dtype != torch.float32
        with true_float32, torch.autocast(slabs.device.type, torch.bfloat16, mixed):
            return _Batch(slabs, self._predictor.forward(self._generator, slabs, corner))

    def _finish(self, before: _Batch | None, batch: _Batch, after: _Batch | None) -> Maps[Tensor]:
        source, maps = batch
        if self._predictor.tta.slices > 1:
            first = [before.maps.image[-1:]] if before else []
            last = [after.maps.image[:1]] if after else []
            image = vote(torch.cat([*first, maps.image, *last]))[len(first) :][: len(source)]
            source, maps = middle_slice(source), replace(maps.apply(middle_slice), image=image)
        if not torch.stack([values.sum() for values in maps.present().values()]).isfinite().all():
            raise UgacError("gives a non-finite translation. Check its units and the model.")
        uncertainty = self._predictor.uncertainty
        return uncertainty(source, maps) if uncertainty else maps


def _size(area: Area) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in area)


def _to_host(values: Tensor, keep: Area) -> Pixels:
    return values[..., *keep].permute(0, 2, 3, 1).cpu().numpy()


def as_slabs(volume: Tensor) -> Tensor:
    """Turn (N + 2)×C×H×W slices into N slabs of three neighbours each."""
    return torch.cat([volume[:-2], volume[1:-1], volume[2:]], 1)


def middle_slice(slabs: Tensor) -> Tensor:
    return slabs.chunk(3, 1)[1]


def vote(slabs: Tensor) -> Tensor:
    """Average the three slabs that hold each slice, which steadies it against its neighbours."""

    def summed(previous: Tensor, own: Tensor, following: Tensor) -> Tensor:
        none = torch.zeros_like(own[:1])
        return own + torch.cat([none, following])[:-1] + torch.cat([previous, none])[1:]

    ones = torch.ones_like(slabs[:, :1, :1, :1])
    return summed(*slabs.chunk(3, 1)) / summed(ones, ones, ones)
