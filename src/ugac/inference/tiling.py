"""Running a generator over an image or volume of any size, tile by tile, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from ugac.inference.tta import Tensors, TestTimeAugmentation
from ugac.io.arrays import Array, Pixels, Region, Writable, as_planes, slices
from ugac.nets.generator import Generator
from ugac.utils.devices import is_out_of_memory
from ugac.utils.errors import UgacError

TILE_SIDE = 512
_SAMPLE_SIDE = 256
_SAMPLES_ACROSS = 4

Area = tuple[slice, slice]  # rows and columns

_PIXELS_IN_A_BATCH = 2**18
_MAX_HALVINGS = 3

Maps = dict[str, Pixels]  # the translation as `image`, and what is known of its error
Whole = TypeVar("Whole", bound=Writable)


class Tile(NamedTuple):
    read: Area  # of the image
    keep: Area  # of the tile's output
    place: Area  # where that goes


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
        return torch.sym_max((size + self.stride - 1) // self.stride * self.stride, self.min_side)

    def padded(self, tiles: Pixels) -> Pixels:
        """Extend N×H×W×C tiles to a size that the network takes."""
        missing = [(0, self.padded_size(size) - size) for size in tiles.shape[1:3]]
        return np.pad(tiles, [(0, 0), *missing, (0, 0)], mode="edge")

    def _spans(self, size: int) -> Iterator[tuple[slice, slice, slice]]:
        halo = -(-self.reach // self.stride) * self.stride
        core = max((max(self.tile_side, 4 * halo) >> self.halvings) // self.stride, 1) * self.stride
        if size <= core + 2 * halo:
            core = size
        for start in range(0, size, core):
            stop, first = min(start + core, size), max(start - halo, 0)
            read = slice(first, min(stop + halo, size))
            yield read, slice(start - first, stop - first), slice(start, stop)


class Finish(Protocol):
    """Derives the maps that are wanted from the input and the generator's passes."""

    @property
    def reach(self) -> int: ...

    def __call__(self, maps: Tensors) -> Tensors: ...


@dataclass(frozen=True)
class TiledPredictor:
    """Input and output are in the networks' range. Without `finish`, the image is the only map."""

    generator: Generator
    tta: TestTimeAugmentation = field(default_factory=TestTimeAugmentation)
    finish: Finish | None = None
    tile_side: int = TILE_SIDE
    dtype: torch.dtype = torch.float32  # of the generator's layers
    halvings: int = 0  # of the tiles' side, after the device ran out of memory

    def pieces(self, source: Array) -> Iterator[tuple[Region, Maps]]:
        """Yield the maps of a few slices of a tile at a time, and where they belong.

        If the device runs out of memory, it starts over with smaller tiles.
        """
        for halvings in range(_MAX_HALVINGS + 1):
            try:
                yield from replace(self, halvings=halvings)._pieces(source)
                return
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
        raise UgacError("does not fit in memory, even in small tiles. Free some, or use the CPU.")

    def _pieces(self, source: Array) -> Iterator[tuple[Region, Maps]]:
        generator, tiling = self.generator, self.tiling
        depth, height, width, _ = source.shape
        tiles = tiling.tiles(height, width)
        if len(tiles) > 1:
            areas = tiling.sample(height, width)
            with torch.inference_mode():
                generator = generator.for_tiles(
                    lambda: torch.cat([self._slabs(source, depth // 2, 1, a) for a in areas])
                )
        for read, keep, place in tiles:
            if len(tiles) > 1:
                corner = read[0].start, read[1].start
                generator.place_tile(
                    corner, (tiling.padded_size(height), tiling.padded_size(width))
                )
            batches, start = self._batches(generator, source, read), 0
            for batch in _voted(batches) if self.tta.slices > 1 else batches:
                stop = start + len(batch["image"])
                yield (slice(start, stop), *place), self._finished(batch, keep)
                start = stop

    def __call__(self, images: Pixels) -> Maps:
        """Return the maps of N×H×W×C images, whole."""
        return gathered(self.pieces(images), images.shape, np.empty)

    @property
    def tiling(self) -> Tiling:
        generator, further = self.generator, self.finish.reach if self.finish else 0
        reach = generator.reach + further
        return Tiling(
            generator.stride,
            reach,
            generator.min_side,
            self.tile_side,
            self.halvings,
            generator.untiled_pixels,
        )

    @torch.inference_mode()
    def _batches(self, generator: Generator, source: Array, area: Area) -> Iterator[Tensors]:
        rows, columns = (span.stop - span.start for span in area)
        depth, count = (
            source.shape[0],
            max(_PIXELS_IN_A_BATCH // 4**self.halvings // (rows * columns), 1),
        )
        for start in range(0, depth, count):
            batch = self._slabs(source, start, min(count, depth - start), area)
            with torch.autocast(batch.device.type, torch.bfloat16, self.dtype != torch.float32):
                maps = self.forward(generator, batch, (area[0].start, area[1].start))
            yield maps

    def forward(self, generator: Generator, slabs: Tensor, corner: tuple[int, int]) -> Tensors:
        """Return what `finish` needs of N×planes×H×W slabs; without one, the image."""
        if not self.finish:
            return self.tta.translation(generator, slabs, corner)
        return self.tta.estimate(generator, slabs, corner) | {"input": slabs}

    def _slabs(self, source: Array, start: int, count: int, area: Area) -> Tensor:
        context = self.tta.slices
        reach = context // 2
        read = self.tiling.padded(slices(source, start - reach, start + count + reach, *area))
        if reach:
            read = np.stack([as_planes(read[z : z + context]) for z in range(count)])
        return (
            torch.from_numpy(read).to(next(self.generator.parameters()).device).permute(0, 3, 1, 2)
        )

    @torch.inference_mode()
    def _finished(self, batch: Tensors, keep: Area) -> Maps:
        if not torch.stack([values.sum() for values in batch.values()]).isfinite().all():
            raise UgacError("gives a non-finite translation. Check its units and the model.")
        maps = self.finish(batch) if self.finish else batch
        return {name: m[..., *keep].permute(0, 2, 3, 1).cpu().numpy() for name, m in maps.items()}


def gathered(
    pieces: Iterable[tuple[Region, Maps]],
    shape: tuple[int, ...],
    allocate: Callable[[tuple[int, ...], np.dtype[Any]], Whole],
) -> dict[str, Whole]:
    """Put each map's pieces together, in arrays as large as `shape` but for their channels."""
    results: dict[str, Whole] = {}
    for region, maps in pieces:
        for name, values in maps.items():
            if name not in results:
                results[name] = allocate((*shape[:3], values.shape[3]), values.dtype)
            results[name][region] = values
    return results


def vote(slabs: Tensor) -> Tensor:
    """Average three slabs' opinions of each slice, which steadies it against its neighbours."""

    def summed(previous: Tensor, own: Tensor, following: Tensor) -> Tensor:
        none = torch.zeros_like(own[:1])
        return own + torch.cat([none, following])[:-1] + torch.cat([previous, none])[1:]

    ones = torch.ones_like(slabs[:, :1, :1, :1])
    return summed(*slabs.chunk(3, 1)) / summed(ones, ones, ones)


@torch.inference_mode()
def _voted(batches: Iterator[Tensors]) -> Iterator[Tensors]:
    """Vote across batches. The other maps come from the slab that has the slice in its middle."""
    before, current = None, next(batches)
    for after in chain(batches, [None]):
        ends: list[Tensor] = [] if before is None else [before["image"][-1:]]
        slabs = torch.cat([*ends, current["image"], *([after["image"][:1]] if after else [])])
        image = vote(slabs)[len(ends) :][: len(current["image"])]
        yield {name: values.chunk(3, 1)[1] for name, values in current.items()} | {"image": image}
        if after:
            before, current = current, after
