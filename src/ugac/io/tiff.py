"""TIFF files that hold one 2D image."""

import io
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ugac.errors import UgacError
from ugac.image import Image, Pixels, check_size
from ugac.io.alpha import over_black
from ugac.io.orientation import upright

_CHANNEL_AXES = "CS"
_CENTIMETRE = 3
_UNITS_PER_CM = {"m": 0.01, "inch": 1 / 2.54, "cm": 1, "mm": 10, "nm": 1e7} | dict.fromkeys(
    ("micron", "microns", "um", "µm", "\\u00B5m"), 1e4
)


def read(path: Path) -> Image:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = series.keyframe
        sizes = dict(zip(series.axes, series.shape, strict=True))
        channels = math.prod(sizes.get(axis, 1) for axis in _CHANNEL_AXES)
        planes = series.size // (page.imagelength * page.imagewidth * channels)
        planes += sum(not other.keyframe.is_reduced for other in file.series[1:])
        if planes > 1:
            raise UgacError(f"holds {planes} pages or slices. Save each as a file of its own.")
        check_size(page.imagelength, page.imagewidth, channels)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > file.filehandle.size:
            raise UgacError("is cut short. Replace or remove it.")
        pixels = np.moveaxis(series.asarray(), [series.axes.index(a) for a in "YX"], [0, 1])
        pixels = _as_shown(pixels.reshape(page.imagelength, page.imagewidth, channels), page)
        image = Image(pixels, *_resolution(file, page))
        return upright(image, page.tags.valueof("Orientation", 1))


def _resolution(
    file: tifffile.TiffFile, page: tifffile.TiffPage
) -> tuple[tuple[float, float] | None, int]:
    """Return pixels per unit, and the unit. ImageJ and OME name theirs in the description."""
    x, y = page.resolution if "XResolution" in page.tags else (0, 0)
    per_cm = _UNITS_PER_CM.get((file.imagej_metadata or {}).get("unit", ""))
    ome = ElementTree.fromstring(file.ome_metadata or "<OME/>").find(".//{*}Pixels")
    if ome is not None and all(float(ome.get(f"PhysicalSize{axis}", 0)) for axis in "XY"):
        x, y = (1 / float(ome.attrib[f"PhysicalSize{axis}"]) for axis in "XY")
        per_cm = _UNITS_PER_CM.get(ome.get("PhysicalSizeXUnit", "µm"))
    if min(x, y) <= 0:
        return None, int(page.resolutionunit)
    if per_cm and max(x, y) * per_cm < 2**32:  # the most that a TIFF rational holds
        return (x * per_cm, y * per_cm), _CENTIMETRE
    return (x, y), int(page.resolutionunit)


def _as_shown(pixels: Pixels, page: tifffile.TiffPage) -> Pixels:
    """Turn stored samples into grey levels, colours or plain channels."""
    # Without the tag tifffile reports white as zero, which is not what such writers mean.
    kind = page.tags.valueof("PhotometricInterpretation", PHOTOMETRIC.MINISBLACK)
    if pixels.dtype.kind not in "buif":
        raise UgacError(f"holds {pixels.dtype} values. Save their magnitude as float32.")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    elif page.bitspersample < 8 and kind != PHOTOMETRIC.PALETTE:
        pixels = np.rint(pixels * (255 / (2**page.bitspersample - 1))).astype(np.uint8)
    elif pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    elif pixels.dtype.itemsize == 8:
        pixels = pixels.astype(np.float64)

    alpha = None
    if tuple(page.extrasamples) == (EXTRASAMPLE.UNASSALPHA,):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
    elif tuple(page.extrasamples) == (EXTRASAMPLE.ASSOCALPHA,):  # already blended onto black
        pixels = pixels[..., :-1]

    decoded_to_rgb = kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        pixels = max(255, 2**page.bitspersample - 1) - pixels
    elif kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        # ImageJ's palette is a display colour; the stored values are the measurement.
        if not page.is_imagej:
            palette = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
            pixels = palette.T.astype(np.uint8)[pixels[..., 0]]
    elif kind not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB) and not decoded_to_rgb:
        name = "CMYK" if kind == PHOTOMETRIC.SEPARATED else PHOTOMETRIC(kind).name
        raise UgacError(f"is stored as {name}. Save it as RGB, or as grey with zero for black.")
    return pixels if alpha is None else over_black(pixels, alpha)


def encode(image: Image) -> bytes:
    channels = image.pixels.shape[2]
    buffer = io.BytesIO()
    tifffile.imwrite(
        buffer,
        image.pixels[..., 0] if channels == 1 else image.pixels,
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        resolution=image.resolution,
        resolutionunit=image.resolution_unit if image.resolution else None,
    )
    return buffer.getvalue()
