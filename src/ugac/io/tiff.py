"""TIFF files of any size: pictures, stacks, ImageJ hyperstacks, OME-TIFF and slides.

They are written piece by piece, in the layout and with the scale of the one that was read.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from ugac.io.arrays import (
    ALL,
    Array,
    Converted,
    DiskArray,
    Pixels,
    Writable,
    allocate,
    in_file_order,
    rearranged,
)
from ugac.io.geometry import Resolution, upright, upright_resolution
from ugac.io.image import (
    MAX_PIXELS,
    Image,
    Output,
    Writer,
    as_numbers,
    check_size,
    over_black,
)
from ugac.io.npy import MAX_UNNAMED_CHANNELS
from ugac.io.outputs import replacing
from ugac.io.paths import suffix_of, with_suffix
from ugac.utils.errors import CUT_SHORT, UgacError

_SLIDE_EXTRAS = ("thumbnail", "label", "macro", "map", "overview")
_IMAGEJ_SCALE = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit")
_MICRONS_PER_CM = 1e4

CHANNEL_AXES = "C", "S"
_TILE = 256
_MAX_CLASSIC_BYTES = 2**32 - 2**26  # BigTIFF above this
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")


def read(path: Path) -> Image:
    with tifffile.TiffFile(path) as file:
        if not file.pages or _lacks_pages(file):
            raise UgacError(CUT_SHORT)
        series, sizes = _main_series(file)
        page = series[0].keyframe
        axes = list(sizes)
        stack = {a: n for a, n in sizes.items() if a not in ("Y", "X", *CHANNEL_AXES)}
        channel_axes = [axis for axis in axes if axis in CHANNEL_AXES]
        channels = math.prod(sizes[axis] for axis in channel_axes)
        shape = math.prod(stack.values()), sizes["Y"], sizes["X"], channels
        check_size(shape, MAX_PIXELS)
        orientation = page.tags.valueof("Orientation", 1)

        def arranged(pixels: Pixels) -> Pixels:
            order = [axes.index(axis) for axis in (*stack, "Y", "X", *channel_axes)]
            named = pixels.reshape(tuple(sizes.values()))
            return upright(named.transpose(order).reshape(shape), orientation)

        pixels = Converted(rearranged(_samples(path, file, series), arranged), _Shown(page))
        suffix = suffix_of(path)
        writer = TiffWriter(
            suffix=suffix if suffix.lower() in (".tiff", ".tif", ".btf") else ".tif",
            planes={a: sizes[a] for a in axes[: axes.index("Y")]},
            tiled=page.is_tiled,
            compressed=page.compression != COMPRESSION.NONE,
            **_scale(file, page, orientation),
        )
        return Image(pixels, "TIFF", writer)


def continues_another(path: Path) -> bool:
    """Tell whether a file is a later part of an OME-TIFF set, which its first file stands for."""
    if not path.name.lower().endswith((".ome.tif", ".ome.tiff")):
        return False
    try:
        ome = ElementTree.fromstring(tifffile.tiffcomment(path) or "<OME/>")
    except Exception:  # reading it will say why
        return False
    names = [entry.get("FileName") for entry in ome.findall(".//{*}TiffData/{*}UUID")]
    return path.name in names and names[0] != path.name and (path.parent / str(names[0])).exists()


def _main_series(file: tifffile.TiffFile) -> tuple[list[Any], dict[str, int]]:
    """Return the series that make up the image, without previews, and its axes' sizes."""
    first, *others = file.series
    others = [
        other
        for other in others
        if not other.keyframe.is_reduced and other.name.lower() not in _SLIDE_EXTRAS
    ]
    sizes = dict(zip(first.axes, first.shape, strict=True))
    if others:
        # Pages that were appended one at a time are a series each.
        alike = all((s.shape, s.dtype) == (first.shape, first.dtype) for s in others)
        if not alike or first.kind == "ome" or len(first.pages) > 1:
            what = f"{len(others) + 1} separate images" if alike else "pages of different sizes"
            raise UgacError(f"holds {what}. Save each as a file of its own.")
        return [first, *others], {"I": len(others) + 1, **sizes}
    axes = first.axes
    # That is how tifffile saves an array with its channels last, unless it is told otherwise.
    if axes.endswith("QYX") and first.shape[-1] <= min(MAX_UNNAMED_CHANNELS, first.shape[-3] // 2):
        axes = axes[:-3] + "YXS"
    names = (f"Q{index}" if axis == "Q" else axis for index, axis in enumerate(axes))
    return [first], dict(zip(names, first.shape, strict=True))


def _samples(path: Path, file: tifffile.TiffFile, series: list[Any]) -> Writable:
    """Return the stored samples in the file's order, as planes×H×W×interleaved samples."""
    first, key = series[0], series[0].keyframe
    separate, slices, *plane = key.shaped
    shape = (len(series) * first.size // math.prod(plane), *plane)
    if len(series) == 1 and first.dataoffset is not None:  # all of it lies there, as it is
        if first.dataoffset + first.nbytes > file.filehandle.size:
            raise UgacError(CUT_SHORT)
        dtype = first.dtype.newbyteorder(file.byteorder)
        return DiskArray(partial(np.memmap, path, dtype, "r", first.dataoffset, shape))

    check_size((math.prod(key.chunks) // plane[2], 1, 1))
    pages = [page for part in series for page in part.pages]
    for page in pages:
        if page is None:
            raise UgacError("lacks some of its planes. Put its other files beside it.")
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        listed = len(page.dataoffsets) >= math.prod(key.chunked)
        if not listed or max(ends) > page.parent.filehandle.size:
            raise UgacError(CUT_SHORT)
    samples = allocate(shape, first.dtype)
    for number, page in enumerate(pages):
        page.parent.filehandle.open()  # OME-TIFF may span several files
        for segment, (sample, z, top, left, _), _ in page.segments(buffersize=2**22):
            if segment is not None:
                piece = segment[: slices - z, : plane[0] - top, : plane[1] - left]
                corner = (number * separate + sample) * slices + z, top, left
                z, y, x = (slice(c, c + n) for c, n in zip(corner, piece.shape, strict=False))
                samples[z, y, x] = piece
    return samples


def _lacks_pages(file: tifffile.TiffFile) -> bool:
    """Tell a stack that was cut, of which tifffile would return the first pages alone."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    following = int.from_bytes(file.filehandle.read(file.tiff.offsetsize), order)
    promised = (file.imagej_metadata or {}).get("images", 0)
    found = sum(series.size // series.keyframe.size for series in file.series)
    return following >= file.filehandle.size or found < promised


def _scale(file: tifffile.TiffFile, page: tifffile.TiffPage, orientation: int) -> dict[str, Any]:
    """Return the pixel size as the file states it, and none of its other metadata."""
    x, y = page.resolution if "XResolution" in page.tags else (0, 0)
    unit = int(page.resolutionunit)
    if file.is_svs and "|MPP = " in page.description:
        x = y = _MICRONS_PER_CM / float(page.description.split("|MPP = ")[1].partition("|")[0])
        unit = int(tifffile.RESUNIT.CENTIMETER)
    scale: dict[str, Any] = {
        "resolution": upright_resolution(x, y, orientation),
        "resolution_unit": unit,
    }
    if (
        ome := ElementTree.fromstring(file.ome_metadata or "<OME/>").find(".//{*}Pixels")
    ) is not None:
        sizes = {k: v for k, v in ome.items() if k.startswith(("PhysicalSize", "TimeIncrement"))}
        return scale | {"dialect": "ome", "scale": sizes}
    if imagej := file.imagej_metadata:
        sizes = {key: imagej[key] for key in _IMAGEJ_SCALE if key in imagej}
        return scale | {"dialect": "imagej", "scale": sizes}
    return scale


class _Shown:
    """Turns stored samples into grey levels, colours or plain channels."""

    def __init__(self, page: tifffile.TiffPage) -> None:
        # Without the tag tifffile reports white as zero, which is not what such writers mean.
        kind = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
        if kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
            kind = PHOTOMETRIC.RGB  # as it is decoded
        # ImageJ's palette is a display colour; the stored values are the measurement.
        if kind == PHOTOMETRIC.PALETTE and (page.is_imagej or page.colormap is None):
            kind = PHOTOMETRIC.MINISBLACK
        if kind > PHOTOMETRIC.SEPARATED:
            name = PHOTOMETRIC(kind).name
            raise UgacError(f"is stored as {name}. Save it as RGB, or as grey with zero for black.")
        self._kind, self._bits = kind, page.bitspersample
        self._extra, self._colormap = tuple(page.extrasamples), page.colormap
        # tifffile calls any four channels RGBA. In a picture they are 8-bit and interleaved.
        if page.is_shaped and (
            page.bitspersample > 8 or page.planarconfig == PLANARCONFIG.SEPARATE
        ):
            self._extra = ()

    def __call__(self, samples: Pixels) -> Pixels:
        kind, pixels = self._kind, as_numbers(samples)
        if 1 < self._bits < 8 and kind != PHOTOMETRIC.PALETTE:
            pixels = np.rint(pixels * (255 / (2**self._bits - 1))).astype(np.uint8)

        alpha = pixels[..., -1] if self._extra == (EXTRASAMPLE.UNASSALPHA,) else None
        if alpha is not None or self._extra == (EXTRASAMPLE.ASSOCALPHA,):  # that is blended already
            pixels = pixels[..., :-1]

        white = max(255, 2**self._bits - 1)
        if kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = white - pixels
        elif kind == PHOTOMETRIC.SEPARATED:  # CMYK, without a colour profile
            light = white - pixels.astype(np.float32)
            pixels = np.rint(light[..., :3] * light[..., 3:4] / white).astype(pixels.dtype)
        elif kind == PHOTOMETRIC.PALETTE and self._colormap is not None:
            palette = self._colormap >> 8 if self._colormap.max() > 255 else self._colormap
            pixels = palette.T.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        return pixels if alpha is None else over_black(pixels, alpha)


@dataclass(frozen=True)
class TiffWriter(Writer):
    suffix: str = ".tif"
    resolution: Resolution = None
    resolution_unit: int = 2  # TIFF's code: 1 for none, 2 for the inch, 3 for the centimetre
    dialect: Literal["plain", "imagej", "ome"] = "plain"
    scale: Mapping[str, Any] = field(default_factory=dict)  # the dialect's spacings and units
    planes: Mapping[str, int] = field(default_factory=dict)  # the axes before Y, with their sizes
    tiled: bool = False
    compressed: bool = False

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        self._write(with_suffix(stem, ".tif" if output.is_sigma else self.suffix), pixels)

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
        big = math.prod(pixels.shape) * pixels.dtype.itemsize > _MAX_CLASSIC_BYTES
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
