"""A generator's passes over an image or volume of any size, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from ugac.arrays import Array, Region, as_planes, slices
from ugac.arrays.disk import Writable
from ugac.devices import is_out_of_memory
from ugac.errors import UgacError
from ugac.image import Pixels
from ugac.inference.tiling import TILE_SIDE, Area, Tiling
from ugac.inference.views import Tensors, Views
from ugac.nets.generator import Generator

_PIXELS_IN_A_BATCH = 2**18
_MOST_HALVINGS = 3

Maps = dict[str, Pixels]  # the translation as `image`, and what is known of its error
Whole = TypeVar("Whole", bound=Writable)


class Finish(Protocol):
    """Derives the maps that are wanted from slices' `input` and their `Views.estimate`."""

    @property
    def reach(self) -> int: ...

    def __call__(self, maps: Tensors) -> Tensors: ...


@dataclass(frozen=True)
class Passes:
    """Input and output are in the networks' range. Without `finish`, the image is the only map."""

    generator: Generator
    views: Views = field(default_factory=Views)
    finish: Finish | None = None
    tile_side: int = TILE_SIDE
    dtype: torch.dtype = torch.float32  # of the generator's layers
    halvings: int = 0  # of the tiles' side, after the device ran out of memory

    def pieces(self, source: Array) -> Iterator[tuple[Region, Maps]]:
        """Yield the maps of a few slices of a tile at a time, and where they belong.

        If the device runs out of memory, it starts over with smaller tiles.
        """
        for halvings in range(_MOST_HALVINGS + 1):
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
            for batch in _voted(batches) if self.views.slices > 1 else batches:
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
            generator.least_side,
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
                maps = self.look(generator, batch, (area[0].start, area[1].start))
            yield maps

    def look(self, generator: Generator, slabs: Tensor, corner: tuple[int, int]) -> Tensors:
        """Return what `finish` needs of N×planes×H×W slabs; without one, the image."""
        if not self.finish:
            return self.views.translation(generator, slabs, corner)
        return self.views.estimate(generator, slabs, corner) | {"input": slabs}

    def _slabs(self, source: Array, start: int, count: int, area: Area) -> Tensor:
        context = self.views.slices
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
