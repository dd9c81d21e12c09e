"""Writing a TIFF, piece by piece, in the layout and with the scale of the one that was read."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile

from ugac.arrays import ALL, Array, Converted, Pixels, in_file_order
from ugac.image import Content
from ugac.io.atomic import replacing
from ugac.io.names import with_suffix
from ugac.io.orientation import Resolution

CHANNEL_AXES = "C", "S"
_TILE = 256
_MOST_CLASSIC_BYTES = 2**32 - 2**26  # BigTIFF above this
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


@dataclass(frozen=True)
class TiffWriter:
    suffix: str = ".tif"
    resolution: Resolution = None
    resolution_unit: int = 2  # TIFF's code: 1 for none, 2 for the inch, 3 for the centimetre
    dialect: Literal["plain", "imagej", "ome"] = "plain"
    scale: Mapping[str, Any] = field(default_factory=dict)  # the dialect's spacings and units
    planes: Mapping[str, int] = field(default_factory=dict)  # the axes before Y, with their sizes
    tiled: bool = False
    compressed: bool = False

    def write_image(
        self, stem: Path, pixels: Array, modality: str | None, content: Content = "translation"
    ) -> None:
        self._write(with_suffix(stem, self.suffix), pixels)

    def write_sigma(self, stem: Path, pixels: Array, content: Content) -> None:
        self._write(self.sigma_files(stem)[0], pixels)

    def sigma_files(self, stem: Path) -> list[Path]:
        return [with_suffix(stem, ".tif")]

    def _write(self, path: Path, pixels: Array) -> None:
        imagej = self.dialect == "imagej"
        if imagej and pixels.dtype.name not in _IMAGEJ_TYPES:
            pixels = Converted(pixels, lambda values: values.astype(np.float32))
        _, height, width, channels = pixels.shape
        sizes = self._leading_axes(pixels)
        planes = _plane_order(sizes)
        sizes |= {"Y": height, "X": width} | ({} if planes or channels == 1 else {"S": channels})
        options: dict[str, Any] = {
            "shape": tuple(sizes.values()),
            "dtype": pixels.dtype,
            "photometric": "rgb" if channels == 3 and "S" in sizes else "minisblack",
            "planarconfig": ("separate" if planes else "contig") if "S" in sizes else None,
            "resolution": self.resolution,
            "resolutionunit": self.resolution_unit if self.resolution else None,
            "metadata": {"axes": "".join(axis[0] for axis in sizes), **self.scale},
        }
        big = math.prod(pixels.shape) * pixels.dtype.itemsize > _MOST_CLASSIC_BYTES
        with replacing(path) as file:
            dialect = {"imagej": imagej, "ome": self.dialect == "ome", "bigtiff": big}
            with tifffile.TiffWriter(file, **dialect) as tiff:  # type: ignore[arg-type]
                if self.tiled:
                    if self.compressed:
                        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
                    tiles = _tiles(pixels, planes)
                    tiff.write(tiles, tile=(_TILE, _TILE), buffersize=2**24, **options)
                    return
                place = tiff.write(returnoffset=True, **options)
            assert place
            file.seek(place[0])
            for band in in_file_order(pixels, planes):
                file.write(band.tobytes())

    def _leading_axes(self, pixels: Array) -> dict[str, int]:
        """Return the source's axes before Y, with the channels of `pixels` in place of its own."""
        depth, _, _, channels = pixels.shape
        own = next((axis for axis in self.planes if axis in CHANNEL_AXES), None)
        sizes = {a: n for a, n in self.planes.items() if a not in CHANNEL_AXES or a == own}
        sizes = sizes or ({"Q": depth} if depth > 1 else {})
        rgb = (channels, pixels.dtype.name) == (3, "uint8")
        if self.dialect == "imagej" and own != "C" and not rgb:  # its only samples are 8-bit RGB
            own = "C"
        if own:
            sizes[own] = channels
        return {axis: size for axis, size in sizes.items() if axis != own or channels > 1}


def _plane_order(sizes: Mapping[str, int]) -> list[tuple[int, int]] | None:
    """Return each plane's slice and channel; None where the channels are interleaved."""
    channel = next((i for i, axis in enumerate(sizes) if axis in CHANNEL_AXES), None)
    if channel is None:
        return None
    shape = list(sizes.values())
    count = shape.pop(channel)
    numbers = np.moveaxis(np.arange(math.prod(shape) * count).reshape(*shape, count), -1, channel)
    return [divmod(number, count) for number in numbers.ravel().tolist()]


def _tiles(pixels: Array, planes: list[tuple[int, int]] | None) -> Iterator[Pixels]:
    depth, height, width, _ = pixels.shape
    chosen = [(z, slice(c, c + 1)) for z, c in planes or ()] or [(z, ALL) for z in range(depth)]
    for (z, plane), top in product(chosen, range(0, height, _TILE)):
        # Several tiles at a time, since each read maps the file anew.
        for start in range(0, width, 16 * _TILE):
            region = slice(z, z + 1), slice(top, top + _TILE), slice(start, start + 16 * _TILE)
            run = pixels[region][0, ..., plane]
            yield from np.hsplit(run, range(_TILE, run.shape[1], _TILE))
