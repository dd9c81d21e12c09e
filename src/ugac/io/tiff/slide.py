"""Writing a slide as a pyramid, for OpenSlide and for readers of OME-TIFF.

OpenSlide takes the first page and the reduced pages after it, and decodes no floats. OME's readers
take the pages that the OME-XML names, with their levels in SubIFDs. So one file can serve both:
σ is stored as floats for the second kind, behind an 8-bit rendering for the first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, FILETYPE

from ugac.io.arrays import Array, Converted, Pixels, allocate, blocks, byte_count, extremes, whole
from ugac.io.image import Output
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
from ugac.io.volumes import is_rgb

_SHRINK = 4  # from one level to the next
_MAX_SIDE_OF_LAST_LEVEL = 256
# OpenSlide reads JPEG 2000 only under Aperio's two codes.
_APERIO_RGB, _APERIO_YCBCR = COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.APERIO_JP2000_YCBC
_jpeg_2000 = partial(imagecodecs.jpeg2k_encode, level=50, reversible=False, codecformat="j2k")  # dB
# Encoded here, since tifffile cannot leave out the first of the tiles that it encodes.
_LOSSY: dict[int, Callable[[Pixels], Any]] = {
    COMPRESSION.JPEG: partial(imagecodecs.jpeg8_encode, level=90, subsampling="420"),
    _APERIO_RGB: _jpeg_2000,
    _APERIO_YCBCR: lambda tile: _jpeg_2000(to_ycbcr(tile), mct=False),
}
_LOSSLESS = COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, COMPRESSION.ZSTD


class _Level(NamedTuple):
    pixels: Array
    no_data: Array | None
    shrink: int


@dataclass(frozen=True)
class SlideWriter:
    plain: TiffWriter  # has the source's layout
    ycbcr: bool  # its JPEG 2000 tiles hold that; whatever read it right then reads the output right

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        levels = list(_pyramid(pixels, output.no_data))
        plain = replace(self.plain, planes={}) if is_rgb(pixels) else self.plain
        viewable = is_picture(pixels) and plane_order(plain.sizes(pixels)) is None
        compression = self._compression(pixels, output)
        big = 3 * byte_count(pixels.shape, pixels.dtype) > MAX_CLASSIC_BYTES
        with (
            replacing(self.plain.path(stem, output)) as file,
            tifffile.TiffWriter(file, bigtiff=big, ome=False) as tiff,
        ):
            pages = _Pages(tiff, plain, output, compression)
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

    def _compression(self, pixels: Array, output: Output) -> int:
        """Keep the source's, if OpenSlide reads it. Only a colour translation may lose by it."""
        own = self.plain.compression
        may_lose = is_rgb(pixels) and output.content == "translation"
        if may_lose and self._lacks_whole_tiles(output.no_data):
            if own == COMPRESSION.JPEG:
                return own
            if own in JPEG_2000:
                return _APERIO_YCBCR if self.ycbcr else _APERIO_RGB
        return own if own in _LOSSLESS else COMPRESSION.ADOBE_DEFLATE

    def _lacks_whole_tiles(self, no_data: Array | None) -> bool:
        """Tell whether leaving tiles out marks all that is missing; lossy tiles have no opacity."""
        masks = () if no_data is None else tiles(no_data, None, self.plain.tile_sides)
        return all(mask.all() or not mask.any() for mask in masks)


@dataclass(frozen=True)
class _Pages:
    tiff: tifffile.TiffWriter
    plain: TiffWriter
    output: Output
    compression: int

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
        sizes, sides = self.plain.sizes(pixels), self.plain.tile_sides
        options = page_options(sizes, pixels.dtype, self.output, alpha=alpha)
        is_deflate = self.compression == COMPRESSION.ADOBE_DEFLATE
        options |= DEFLATE if is_deflate else {"compression": self.compression}
        options |= self.plain.scale.options(level.shrink)
        options["subfiletype"] = FILETYPE.REDUCEDIMAGE if level.shrink > 1 else 0
        pieces = (
            self._lossy_tiles(pixels, level.no_data)
            if self.compression in _LOSSY
            else tiles(pixels, plane_order(sizes), sides)
        )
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

    def _lossy_tiles(self, pixels: Array, no_data: Array | None) -> Iterator[bytes]:
        """Leave out tiles without data. Extend those at the rim by their edge; black would ring."""
        height, width = sides = self.plain.tile_sides
        encode = _LOSSY[self.compression]
        masks = repeat(np.zeros(1, bool)) if no_data is None else tiles(no_data, None, sides)
        for tile, mask in zip(tiles(pixels, None, sides), masks, strict=False):
            lacking = (0, height - tile.shape[0]), (0, width - tile.shape[1]), (0, 0)
            yield b"" if mask.all() else bytes(encode(np.pad(tile, lacking, mode="edge")))

    def _marked(self, level: _Level) -> tuple[Array, bool]:
        """Return a level's pixels as they are stored, and whether their last channel is opacity."""
        if level.no_data is None or self.compression in _LOSSY:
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
    """Return the mean of each square of pixels; of a mask, where all of it is set."""
    _, height, width, channels = array.shape
    small = allocate((1, height // _SHRINK, width // _SHRINK, channels), array.dtype)
    # As many channels as a square has values, so that the blocks that are read stay bounded.
    for z, y, x in blocks((*small.shape[:3], channels * _SHRINK**2)):
        rows, columns = (slice(s.start * _SHRINK, s.stop * _SHRINK) for s in (y, x))
        block = array[z, rows, columns].reshape(1, y.stop - y.start, _SHRINK, -1, channels)
        block = block.sum(axis=2, dtype=np.result_type(array.dtype, np.float32))
        mean = np.mean([block[:, :, start::_SHRINK] for start in range(_SHRINK)], axis=0) / _SHRINK
        if array.dtype.kind != "f":
            mean = mean == 1 if array.dtype == bool else np.rint(mean)
        small[z, y, x] = mean
    return small


def _in_8_bits(values: Array, white: float) -> Array:
    return Converted(values, lambda x: np.rint(x * (255 / white)).astype(np.uint8))
