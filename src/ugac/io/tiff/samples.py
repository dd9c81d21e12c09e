"""A TIFF's stored samples, and the grey levels, colours or channels that they stand for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from ugac.io import cmyk
from ugac.io.arrays import ALL, Array, DiskArray, Pixels, Region, allocate, byte_count, sample
from ugac.io.image import as_numbers, check_size
from ugac.io.no_data import opaque_level
from ugac.utils.errors import CUT_SHORT, UgacError, unreadable

JPEG_2000 = 33003, 33004, 33005, 34712
SIGNED_IN_IMAGEJ = {"cf": 0, "c0": -32768.0, "c1": 1.0}  # a line from stored to real values
# JPEG's matrix. Pillow has it too, but rounds down, which darkens a slide at every conversion.
_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
_NO_CHROMA = np.array([0, 128, 128], np.float32)
_CODESTREAM = b"\xff\x4f\xff\x51"
_CHROMA_STEPS = slice(46, 48)  # in a codestream: the second component's subsampling
_KEPT_TILE_BYTES = 2**25


@dataclass(frozen=True)
class _Tiles:
    """Planes×H×W×C pixels of which each distinct tile is held once."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    tiles: Array  # the first is for those that the file leaves out
    numbers: Pixels  # by plane, row and column of tiles

    def __getitem__(self, region: Region) -> Pixels:
        planes, rows, columns = (range(n)[s] for n, s in zip(self.shape, region, strict=False))
        pixels = np.empty((len(planes), len(rows), len(columns), self.shape[3]), self.dtype)
        down, across = _cuts(rows, self.tiles.shape[1]), _cuts(columns, self.tiles.shape[2])
        for (to_z, z), (row, y, to_y), (column, x, to_x) in product(
            enumerate(planes), down, across
        ):
            number = self.numbers[z, row, column]
            pixels[to_z, to_y, to_x] = self.tiles[slice(number, number + 1), y, x][0]
        return pixels


class _EncodedTiles:
    """A blank tile, and then those at these places: a page, and an index among its tiles."""

    def __init__(
        self, key: Any, places: list[tuple[Any, int]], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self.shape, self.dtype = shape, dtype
        decode, header = key.decode, key.jpegheader  # while the file is open

        @lru_cache(_KEPT_TILE_BYTES // byte_count(shape[1:], dtype))
        def decoded(number: int) -> Pixels:
            pixels = np.zeros(shape[1:], dtype)
            if number:
                page, index = places[number - 1]
                try:
                    with Path(page.parent.filehandle.path).open("rb") as file:
                        file.seek(page.dataoffsets[index])
                        data = file.read(page.databytecounts[index])
                    tile = decode(data, index, jpegtables=page.jpegtables, jpegheader=header)[0]
                except Exception as error:  # decoders raise many types on a damaged file
                    raise unreadable(error) from error
                pixels[: tile.shape[1], : tile.shape[2]] = tile[0]
            return pixels

        self._decoded = decoded

    def __getitem__(self, region: Region) -> Pixels:
        return np.stack([self._decoded(n)[region[1:]] for n in range(self.shape[0])[region[0]]])


def _cuts(wanted: range, side: int) -> list[tuple[int, slice, slice]]:
    """Return each tile that is met, with what is wanted of it and where that goes."""
    cuts, done = [], 0
    while done < len(wanted):
        tile, start = divmod(wanted[done], side)
        count = min(len(range(start, side, wanted.step)), len(wanted) - done)
        within = slice(start, start + count * wanted.step, wanted.step)
        cuts.append((tile, within, slice(done, done + count)))
        done += count
    return cuts


def read_samples(
    path: Path, file: tifffile.TiffFile, series: Sequence[Any], lazy: bool = False
) -> tuple[Array, Array | None]:
    """Return planes×H×W×interleaved samples in the file's order, and where it leaves tiles out.

    If `lazy`, tiles are decoded only when they are read.
    """
    first, key = series[0], series[0].keyframe
    separate, slices, *plane = key.shaped
    shape = (len(series) * first.size // math.prod(plane), *plane)
    if len(series) == 1 and first.dataoffset is not None:  # all of it lies there, as it is
        if first.dataoffset + first.nbytes > file.filehandle.size:
            raise UgacError(CUT_SHORT)
        dtype, offset = first.dtype.newbyteorder(file.byteorder), first.dataoffset
        return DiskArray(lambda: np.memmap(path, dtype, "r", offset, shape)), None

    check_size((math.prod(key.chunks) // plane[2], 1, 1))
    pages = [page for part in series for page in part.pages]
    for page in pages:
        if page is None:
            raise UgacError("lacks some of its planes. Put its other files beside it.")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        listed = len(page.dataoffsets) >= math.prod(key.chunked)
        if not listed or max(ends) > page.parent.filehandle.size:
            raise UgacError(CUT_SHORT)
        page.parent.filehandle.open()  # OME-TIFF may span several files
    lazy &= key.is_tiled
    if slices == 1 and (lazy or any(map(_is_sparse, pages))):
        return _tiled_samples(pages, shape, first.dtype, lazy)
    samples = allocate(shape, first.dtype)
    for number, page in enumerate(pages):
        for segment, (channel, z, top, left, _), _ in page.segments(buffersize=2**22):
            if segment is not None:
                piece = segment[: slices - z, : plane[0] - top, : plane[1] - left]
                corner = (number * separate + channel) * slices + z, top, left
                z, y, x = (slice(c, c + n) for c, n in zip(corner, piece.shape, strict=False))
                samples[z, y, x] = piece
    return samples, None


def _is_sparse(page: Any) -> bool:
    """Tell whether a page leaves tiles out, or stores one for several."""
    offsets = page.dataoffsets
    return 0 in offsets or 0 in page.databytecounts or len(set(offsets)) < len(offsets)


def _tiled_samples(
    pages: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype[Any], lazy: bool
) -> tuple[Array, Array | None]:
    key = pages[0].keyframe
    sides = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, shape[2])
    counts = shape[0], math.ceil(shape[1] / sides[0]), math.ceil(shape[2] / sides[1])
    distinct: dict[tuple[Any, int], tuple[int, Any, int]] = {}  # with its number, page and index
    listed = []
    for page, index in product(pages, range(math.prod(key.chunked))):
        place = page.parent, page.dataoffsets[index]
        there = page.dataoffsets[index] and page.databytecounts[index]
        listed.append(there and distinct.setdefault(place, (len(distinct) + 1, page, index))[0])

    places = [(page, index) for _, page, index in distinct.values()]
    tiles: Array = _EncodedTiles(key, places, (len(places) + 1, *sides, shape[3]), dtype)
    if not lazy:
        decoded = allocate(tiles.shape, dtype)
        for number in range(1, len(places) + 1):
            region = slice(number, number + 1), ALL, ALL
            decoded[region] = tiles[region]
        tiles = decoded
    numbers = np.reshape(listed, counts)
    samples = _Tiles(shape, dtype, tiles, numbers)
    if numbers.all():
        return samples, None
    flags = np.broadcast_to(np.reshape([True, False], (2, 1, 1, 1)), (2, *sides, 1))
    return samples, _Tiles((*shape[:3], 1), flags.dtype, flags, numbers.clip(0, 1))


class Meaning:
    """Turns stored samples into grey levels, colours or plain channels, with any opacity last."""

    def __init__(self, file: tifffile.TiffFile, page: tifffile.TiffPage, samples: Array) -> None:
        # Without the tag tifffile reports white as zero, which is not what such writers mean.
        kind = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
        self.ycbcr = _decodes_to_ycbcr(page)
        if kind == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, *JPEG_2000):
            kind = PHOTOMETRIC.RGB
        # ImageJ's palette is a display colour; the stored values are the measurement.
        if kind == PHOTOMETRIC.PALETTE and (page.is_imagej or page.colormap is None):
            kind = PHOTOMETRIC.MINISBLACK
        if kind > PHOTOMETRIC.SEPARATED:
            name = PHOTOMETRIC(kind).name
            raise UgacError(f"is stored as {name}. Save it as RGB, or as grey with zero for black.")
        self._kind, self._bits, self._colormap = kind, page.bitspersample, page.colormap
        self._profile = page.iccprofile
        imagej = file.imagej_metadata or {}
        linear = imagej.get("cf") == 0 and page.samplesperpixel == 1 and page.bitspersample <= 16
        self._line = (imagej.get("c0", 0), imagej.get("c1", 1)) if linear else (0, 1)
        self.signed = page.bitspersample == 16 and self._line == (-(2**15), 1)

        extra = tuple(page.extrasamples)
        self._premultiplied = extra == (EXTRASAMPLE.ASSOCALPHA,)
        self.alpha = self._premultiplied or extra == (EXTRASAMPLE.UNASSALPHA,)
        self.colour = kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
        # tifffile calls any three or four channels RGB and RGBA, unless it is told otherwise.
        if kind == PHOTOMETRIC.RGB and page.software.startswith("tifffile"):
            usual = page.bitspersample == 8 and page.planarconfig == PLANARCONFIG.CONTIG
            if self.alpha and not self._premultiplied:
                self.alpha = usual and _hides_nothing(sample(samples))
            self.colour = page.bitspersample == 8
        self.colour &= self.alpha or not extra

    def __call__(self, samples: Pixels) -> Pixels:
        kind, pixels = self._kind, as_numbers(samples)
        if 1 < self._bits < 8 and kind != PHOTOMETRIC.PALETTE:
            pixels = np.rint(pixels * (255 / (2**self._bits - 1))).astype(np.uint8)
        if not self.alpha:
            return self._shown(pixels, samples)
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if self._premultiplied:
            opaque = np.float32(opaque_level(alpha.dtype))
            full = pixels * (opaque / np.where(alpha > 0, alpha, opaque))
            full = full if alpha.dtype.kind == "f" else np.rint(full).clip(0, opaque)
            pixels = full.astype(alpha.dtype)
        return np.concatenate([self._shown(pixels, samples), alpha], axis=-1)

    def _shown(self, pixels: Pixels, samples: Pixels) -> Pixels:
        kind, white = self._kind, max(255, 2**self._bits - 1)
        if self.ycbcr:
            return _from_ycbcr(pixels)
        if self.signed:
            return (pixels ^ np.uint16(2**15)).view(np.int16)
        if self._line != (0, 1):
            return pixels * np.float32(self._line[1]) + np.float32(self._line[0])
        if kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            return white - pixels
        if kind == PHOTOMETRIC.SEPARATED:
            return cmyk.to_rgb(pixels[..., :4], self._profile)
        if kind == PHOTOMETRIC.PALETTE and self._colormap is not None:
            palette = self._colormap >> 8 if self._colormap.max() > 255 else self._colormap
            return palette.T.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        return pixels


def to_ycbcr(rgb: Pixels) -> Pixels:
    return _as_bytes(rgb @ _YCBCR.T + _NO_CHROMA)


def _from_ycbcr(ycbcr: Pixels) -> Pixels:
    return _as_bytes((ycbcr - _NO_CHROMA) @ np.linalg.inv(_YCBCR).T)


def _as_bytes(values: Pixels) -> Pixels:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _hides_nothing(rgba: Pixels) -> bool:
    """Tell opacity from a fourth measurement: where it is not full, the others are blank."""
    hidden = rgba[rgba[..., 3] < 255]
    return bool((hidden == hidden[:1]).all() and not hidden[:, 3].any())


def _decodes_to_ycbcr(page: tifffile.TiffPage) -> bool:
    """Tell JPEG 2000 tiles that hold YCbCr. The decoder converts them only if it is subsampled.

    Aperio and libvips store YCbCr under the codes 33003 and 33004, and name no software.
    Bio-Formats and tifffile store RGB under the same codes.
    """
    if page.compression not in JPEG_2000 or (page.samplesperpixel, page.bitspersample) != (3, 8):
        return False
    by_code = page.compression in JPEG_2000[:2] and (page.is_svs or not page.software)
    if not by_code and page.photometric != PHOTOMETRIC.YCBCR:
        return False
    page.parent.filehandle.seek(max(page.dataoffsets))
    header = page.parent.filehandle.read(_CHROMA_STEPS.stop)
    return header.startswith(_CODESTREAM) and header[_CHROMA_STEPS] == b"\x01\x01"
