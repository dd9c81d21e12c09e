"""Writing a TIFF piece by piece, in the layout and with the scale of the one that was read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from tifffile import COMPRESSION

from ugac.io.arrays import ALL, Array, Converted, Pixels, byte_count, in_file_order
from ugac.io.geometry import Resolution
from ugac.io.image import SOFTWARE, Output
from ugac.io.no_data import is_picture, with_alpha, with_nan
from ugac.io.outputs import replacing
from ugac.io.paths import with_suffix
from ugac.io.tiff.samples import SIGNED_IN_IMAGEJ
from ugac.io.volumes import is_rgb

CHANNEL_AXES = "C", "S"
DEFLATE = {"compression": "zlib", "compressionargs": {"level": 1}}
MAX_CLASSIC_BYTES = 2**32 - 2**26  # BigTIFF above this
_DOCUMENT_NAME = 269  # a tag that no dialect has a use for
_TILE = 256
_MAX_TILE = 1024
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")

Planes = list[tuple[int, int]] | None  # each plane's slice and channel; None if interleaved


@dataclass(frozen=True)
class Scale:
    resolution: Resolution = None
    unit: int = 2  # TIFF's code: 1 for none, 2 for the inch, 3 for the centimetre
    pixel_size_um: tuple[float, float] | None = None  # of rows and columns
    dialect: Literal["plain", "imagej", "ome"] = "plain"
    stated: Mapping[str, Any] = field(default_factory=dict)  # the dialect's spacings and units

    def options(self, shrink: int = 1) -> dict[str, Any]:
        if not self.resolution:
            return {}
        resolution = tuple(value / shrink for value in self.resolution)
        return {"resolution": resolution, "resolutionunit": self.unit}


@dataclass(frozen=True)
class TiffWriter:
    suffix: str = ".tif"
    scale: Scale = field(default_factory=Scale)
    planes: Mapping[str, int] = field(default_factory=dict)  # the axes before Y, with their sizes
    tile: tuple[int, int] | None = None
    compression: int = COMPRESSION.NONE
    offset_signed: bool = False  # int16 is stored as ImageJ does it, 32,768 higher

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        imagej, metadata = self.scale.dialect == "imagej", dict(self.scale.stated)
        pixels, alpha = self.marked(pixels, output.no_data)
        if imagej and pixels.dtype.name not in _IMAGEJ_TYPES:
            pixels = Converted(pixels, lambda values: values.astype(np.float32))
        elif self.offset_signed and pixels.dtype == np.int16:
            pixels = Converted(pixels, lambda values: values.view(np.uint16) ^ np.uint16(2**15))
            metadata |= SIGNED_IN_IMAGEJ | {"vunit": "Gray Value"}
        sizes = self.sizes(pixels)
        planes = plane_order(sizes)
        options = page_options(sizes, pixels.dtype, output, alpha=alpha) | self.scale.options()
        options["metadata"] = {"axes": "".join(axis[0] for axis in sizes), **metadata}
        big = byte_count(pixels.shape, pixels.dtype) > MAX_CLASSIC_BYTES
        with replacing(self.path(stem, output)) as file:
            dialect = {"imagej": imagej, "ome": self.scale.dialect == "ome", "bigtiff": big}
            with tifffile.TiffWriter(file, **dialect) as tiff:  # type: ignore[arg-type]
                if self.tile:
                    options |= DEFLATE if self.compression != COMPRESSION.NONE else {}
                    pieces = tiles(pixels, planes, self.tile_sides)
                    tiff.write(pieces, tile=self.tile_sides, buffersize=2**24, **options)
                    return
                place = tiff.write(returnoffset=True, **options)
            assert place
            file.seek(place[0])
            for band in in_file_order(pixels, planes):
                file.write(band.tobytes())

    def path(self, stem: Path, output: Output) -> Path:
        return with_suffix(stem, ".tif" if output.is_sigma else self.suffix)

    def marked(self, pixels: Array, no_data: Array | None) -> tuple[Array, bool]:
        """Return pixels that show where there is no data, and whether they do so by opacity."""
        channels_last = not any(axis in CHANNEL_AXES for axis in self.planes)
        fits = is_picture(pixels) and channels_last and self.scale.dialect != "imagej"
        alpha = no_data is not None and fits
        return (with_alpha if alpha else with_nan)(pixels, no_data), alpha

    @property
    def tile_sides(self) -> tuple[int, int]:
        """Return the source's tile, where that is of a usual size."""
        usual = self.tile and all(side % 16 == 0 and 128 <= side <= _MAX_TILE for side in self.tile)
        return self.tile if self.tile and usual else (_TILE, _TILE)

    def sizes(self, pixels: Array) -> dict[str, int]:
        """Return the source's axes, with the channels of `pixels` in place of its own."""
        depth, height, width, channels = pixels.shape
        own = next((axis for axis in self.planes if axis in CHANNEL_AXES), None)
        sizes = {a: n for a, n in self.planes.items() if a not in CHANNEL_AXES or a == own}
        sizes = sizes or ({"Q": depth} if depth > 1 else {})
        rgb = is_rgb(pixels)
        if self.scale.dialect == "imagej" and own != "C" and not rgb:  # its only samples are RGB
            own = "C"
        if own:
            sizes[own] = channels
        sizes |= {"Y": height, "X": width} | ({} if own else {"S": channels})
        return {axis: n for axis, n in sizes.items() if axis not in CHANNEL_AXES or channels > 1}


def page_options(
    sizes: Mapping[str, int], dtype: np.dtype[Any], output: Output, *, alpha: bool
) -> dict[str, Any]:
    """Return what tifffile must know of an array with these axes, and the tags that name it."""
    samples, last = sizes.get("S", 1), list(sizes)[-1]
    return {
        "shape": tuple(sizes.values()),
        "dtype": dtype,
        "photometric": "rgb" if samples - alpha == 3 else "minisblack",
        "planarconfig": None if samples == 1 else "contig" if last == "S" else "separate",
        "extrasamples": ["unassalpha"] if alpha else None,
        "software": SOFTWARE,
        "extratags": [(_DOCUMENT_NAME, "s", 0, output.description, True)],
    }


def plane_order(sizes: Mapping[str, int]) -> Planes:
    leading = list(sizes)[: list(sizes).index("Y")]
    channel = next((i for i, axis in enumerate(leading) if axis in CHANNEL_AXES), None)
    if channel is None:
        return None
    shape = [sizes[axis] for axis in leading]
    count = shape.pop(channel)
    numbers = np.moveaxis(np.arange(math.prod(shape) * count).reshape(*shape, count), -1, channel)
    return [divmod(number, count) for number in numbers.ravel().tolist()]


def tiles(pixels: Array, planes: Planes, sides: tuple[int, int]) -> Iterator[Pixels]:
    depth, height, width, _ = pixels.shape
    rows, columns = sides
    run_width = _MAX_TILE**2 // (rows * columns) * columns
    chosen = [(z, slice(c, c + 1)) for z, c in planes or ()] or [(z, ALL) for z in range(depth)]
    for (z, plane), top in product(chosen, range(0, height, rows)):
        # Several tiles at a time, since each read maps the file anew.
        for start in range(0, width, run_width):
            region = slice(z, z + 1), slice(top, top + rows), slice(start, start + run_width)
            run = pixels[region][0, ..., plane]
            yield from np.hsplit(run, range(columns, run.shape[1], columns))
