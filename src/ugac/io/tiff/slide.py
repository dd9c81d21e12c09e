"""Writing a slide as a pyramid, for OpenSlide and for readers of OME-TIFF.

OpenSlide takes the first page and the reduced pages after it, and decodes no floats. OME's readers
take the pages that the OME-XML names, with their levels in SubIFDs. So one file can serve both:
σ is stored as floats for the second kind, behind an 8-bit rendering for the first.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, FILETYPE

from ugac.io.arrays import Array, Converted, Pixels, allocate, blocks, byte_count, extremes, whole
from ugac.io.image import Output, Writer
from ugac.io.no_data import is_picture
from ugac.io.outputs import replacing
from ugac.io.tiff.samples import JPEG_2000, to_ycbcr
from ugac.io.tiff.writer import (
    DEFLATE,
    MAX_CLASSIC_BYTES,
    TiffWriter,
    page_options,
    plane_order,
    tiles,
)

_SHRINK = 4  # from one level to the next
_MAX_SIDE_OF_LAST_LEVEL = 256
_JPEG = {"compression": "jpeg", "compressionargs": {"level": 90}}
# OpenSlide reads JPEG 2000 only under Aperio's two codes. The level is a PSNR.
_WAVELET = {"level": 50, "reversible": False}
_APERIO_RGB = {"compression": 33005, "compressionargs": _WAVELET}
_APERIO_YCBCR = {"compression": 33003, "compressionargs": _WAVELET | {"mct": False}}
_LOSSLESS = COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD


class _Level(NamedTuple):
    pixels: Array
    no_data: Array | None
    shrink: int


@dataclass(frozen=True)
class SlideWriter(Writer):
    plain: TiffWriter  # has the source's layout
    ycbcr: bool  # its JPEG 2000 tiles hold that; whatever read it right then reads the output right

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        levels = list(_pyramid(pixels, output.no_data))
        viewable = is_picture(pixels) and plane_order(self.plain.sizes(pixels)) is None
        compression = self._compression(pixels, output, viewable)
        big = 3 * byte_count(pixels.shape, pixels.dtype) > MAX_CLASSIC_BYTES
        with (
            replacing(self.plain.path(stem, output)) as file,
            tifffile.TiffWriter(file, bigtiff=big, ome=False) as tiff,
        ):
            pages = _Pages(tiff, self.plain, output, compression)
            if output.is_sigma:
                white = extremes(pixels)[1] or 1
                note = f"The first pages render it in 8 bits, with 255 for {white:.6g}."
                shown = [level._replace(pixels=_in_8_bits(level.pixels, white)) for level in levels]
                pages.write_for_openslide(shown, pages.ome_xml(levels[0], len(levels), note))
                pages.write_for_ome(levels)
            elif compression in (_APERIO_RGB, _APERIO_YCBCR):
                pages.write_for_aperio(levels)
            elif viewable and self.plain.scale.dialect != "ome":
                pages.write_for_openslide(levels, output.description)
            else:
                pages.write_for_ome(levels, pages.ome_xml(levels[0]))
                for level in levels[1:] if viewable else ():
                    pages.write(level)

    def _compression(self, pixels: Array, output: Output, viewable: bool) -> dict[str, Any]:
        """Keep the source's, if OpenSlide reads it. Only a colour translation may lose by it."""
        own = self.plain.compression
        colours = viewable and (pixels.shape[3], pixels.dtype.name) == (3, "uint8")
        if colours and output.content == "translation" and self._lacks_whole_tiles(output.no_data):
            if own == COMPRESSION.JPEG:
                return _JPEG
            if own in JPEG_2000:
                return _APERIO_YCBCR if self.ycbcr else _APERIO_RGB
        return {"compression": own} if own in _LOSSLESS else DEFLATE

    def _lacks_whole_tiles(self, no_data: Array | None) -> bool:
        """Tell whether leaving tiles out marks all that is missing; lossy tiles have no opacity."""
        masks = () if no_data is None else tiles(no_data, None, self.plain.tile_sides)
        return all(mask.all() or not mask.any() for mask in masks)


@dataclass(frozen=True)
class _Pages:
    tiff: tifffile.TiffWriter
    plain: TiffWriter
    output: Output
    compression: dict[str, Any]

    def write_for_openslide(self, levels: Sequence[_Level], description: str) -> None:
        self.write(levels[0], description=description)
        for level in levels[1:]:
            self.write(level)

    def write_for_ome(self, levels: Sequence[_Level], description: str | None = None) -> None:
        self.write(levels[0], description=description, subifds=len(levels) - 1)
        for level in levels[1:]:
            self.write(level)

    def write_for_aperio(self, levels: Sequence[_Level]) -> None:
        """Write Aperio's layout, whose second page is a thumbnail."""
        size = self.plain.scale.pixel_size_um
        description = f"Aperio Image Format\n{self.output.description}"
        self.write(levels[0], description=description + (f"|MPP = {size[1]}" if size else ""))
        thumbnail = whole(levels[-1].pixels)[0]
        self.tiff.write(thumbnail, photometric="rgb", metadata=None, description=description)
        for level in levels[1:]:
            self.write(level, subfiletype=0, description=description)

    def write(self, level: _Level, **more: Any) -> None:
        pixels, alpha = self._marked(level)
        if self.compression is _APERIO_YCBCR:
            pixels = Converted(pixels, to_ycbcr)
        sizes, sides = self.plain.sizes(pixels), self.plain.tile_sides
        options = page_options(sizes, pixels.dtype, self.output, alpha=alpha) | self.compression
        options |= self.plain.scale.options(level.shrink)
        options["subfiletype"] = FILETYPE.REDUCEDIMAGE if level.shrink > 1 else 0
        pieces: Iterator[Pixels | None] = tiles(pixels, plane_order(sizes), sides)
        if level.no_data is not None and self._is_lossy:
            both = zip(pieces, tiles(level.no_data, None, sides), strict=True)
            pieces = (None if mask.all() else piece for piece, mask in both)
        self.tiff.write(pieces, tile=sides, metadata=None, buffersize=2**22, **options | more)

    def ome_xml(self, level: _Level, first_page: int = 0, note: str = "") -> str:
        pixels, _ = self._marked(level)
        sizes, scale = self.plain.sizes(pixels), self.plain.scale
        samples, planar = sizes.get("S", 1), list(sizes)[-1] != "S"
        planes = sizes.get("C", 1), samples if planar else 1, 1
        stated = dict(scale.stated) if scale.dialect == "ome" else {}
        if scale.pixel_size_um and not stated:
            stated["PhysicalSizeY"], stated["PhysicalSizeX"] = scale.pixel_size_um
        ome = tifffile.OmeXml()
        ome.addimage(
            pixels.dtype,
            tuple(sizes.values()),
            (*planes, sizes["Y"], sizes["X"], 1 if planar else samples),
            axes="".join(axis[0] for axis in sizes),
            Description=f"{self.output.description}. {note}".strip(),
            **stated,
        )
        xml = ome.tostring(declaration=True).replace('IFD="0"', f'IFD="{first_page}"')
        return xml.encode("ascii", "xmlcharrefreplace").decode()

    @property
    def _is_lossy(self) -> bool:
        return self.compression in (_JPEG, _APERIO_RGB, _APERIO_YCBCR)

    def _marked(self, level: _Level) -> tuple[Array, bool]:
        """Return a level's pixels as they are stored, and whether their last channel is opacity."""
        if level.no_data is None or self._is_lossy:
            return level.pixels, False
        return self.plain.marked(level.pixels, level.no_data)


def _pyramid(pixels: Array, no_data: Array | None) -> Iterator[_Level]:
    shrink = 1
    while True:
        yield _Level(pixels, no_data, shrink)
        sides = pixels.shape[1:3]
        if max(sides) <= _MAX_SIDE_OF_LAST_LEVEL or min(sides) < _SHRINK:
            return
        pixels, shrink = _reduced(pixels), shrink * _SHRINK
        no_data = None if no_data is None else _reduced(no_data)


def _reduced(array: Array) -> Array:
    """Return the mean of each square of pixels; of a mask, its majority."""
    _, height, width, channels = array.shape
    small = allocate((1, height // _SHRINK, width // _SHRINK, channels), array.dtype)
    # As many channels as a square has values, so that the blocks that are read stay bounded.
    for z, y, x in blocks((*small.shape[:3], channels * _SHRINK**2)):
        rows, columns = (slice(s.start * _SHRINK, s.stop * _SHRINK) for s in (y, x))
        block = array[z, rows, columns].reshape(1, y.stop - y.start, _SHRINK, -1, channels)
        block = block.sum(axis=2, dtype=np.result_type(array.dtype, np.float32))
        mean = np.mean([block[:, :, start::_SHRINK] for start in range(_SHRINK)], axis=0) / _SHRINK
        small[z, y, x] = mean if array.dtype.kind == "f" else np.rint(mean)
    return small


def _in_8_bits(values: Array, white: float) -> Array:
    return Converted(values, lambda x: np.rint(x * (255 / white)).astype(np.uint8))
