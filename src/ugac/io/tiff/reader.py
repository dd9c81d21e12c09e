"""Reading a TIFF's main image, with its axes and scale."""

import math
import re
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import tifffile

from ugac.io.arrays import Converted, Pixels, rearranged
from ugac.io.geometry import microscopic, upright, upright_resolution
from ugac.io.image import MAX_PIXELS, Image, check_level, check_size
from ugac.io.no_data import anywhere, split_alpha, union
from ugac.io.npy import MAX_UNNAMED_CHANNELS
from ugac.io.paths import suffix_of
from ugac.io.tiff.ome import set_metadata
from ugac.io.tiff.samples import Meaning, read_samples
from ugac.io.tiff.slide import SlideWriter
from ugac.io.tiff.writer import CHANNEL_AXES, Scale, TiffWriter
from ugac.utils.errors import CUT_SHORT, UgacError

_SLIDE_EXTRA = re.compile(r"(.* - )?(thumbnail|label|macro|map|overview)( image)?", re.IGNORECASE)
_APERIO_MICRONS = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)")  # written in the scanner's locale
_IMAGEJ_SCALE = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit")
_IMAGEJ_MICRON = r"\u00B5m"  # µm, as ImageJ spells it; tifffile knows the other ways
_MICRONS_PER_UNIT = {2: 25_400, 3: 10_000, 4: 1000, 5: 1}  # by ResolutionUnit
_TWO_PLANES = (
    "has two planes on an unnamed axis, which are read as slices. If they are channels, save "
    "them last, or with tifffile's metadata={'axes': 'CYX'}."
)
_MAX_SIDE_OF_A_TILE = 4096  # a larger tiled picture is a slide, even without a pyramid


def read(path: Path, level: int = 0, *, lazy: bool = False) -> Image:
    """Decode a level of the pyramid; if `lazy`, each tile only when it is read."""
    with tifffile.TiffFile(path, omexml=set_metadata(path)) as file:
        if not file.pages or _lacks_pages(file):
            raise UgacError(CUT_SHORT)
        if file.is_bif:
            raise UgacError(
                "is a Ventana slide, whose tiles overlap. Convert it with bfconvert or libvips."
            )
        series = _main_series(file)
        base, levels = series[0], len(series[0].levels)
        check_level(level, levels)
        series = [base.levels[level], *series[1:]]
        sizes, page = _sizes(series), series[0].keyframe
        axes = list(sizes)
        stack = {a: n for a, n in sizes.items() if a not in ("Y", "X", *CHANNEL_AXES)}
        channel_axes = [axis for axis in axes if axis in CHANNEL_AXES]
        channels = math.prod(sizes[axis] for axis in channel_axes)
        shape = math.prod(stack.values()), sizes["Y"], sizes["X"], channels
        check_size(shape, MAX_PIXELS)
        orientation = base.keyframe.tags.valueof("Orientation", 1)

        def arranged(pixels: Pixels) -> Pixels:
            order = [axes.index(axis) for axis in (*stack, "Y", "X", *channel_axes)]
            named = pixels.reshape(*list(sizes.values())[:-1], -1)  # a mask has no samples
            return upright(named.transpose(order).reshape(*shape[:3], -1), orientation)

        samples, absent = read_samples(path, file, series, lazy)
        in_order = samples.shape == shape and orientation == 1
        if not in_order:
            samples = rearranged(samples, arranged)
        if absent is not None and not in_order:
            absent = Converted(rearranged(absent, arranged), lambda x: x.all(3, keepdims=True))
        if "GDAL_NODATA" in page.tags:
            value = page.nodata
            marked = Converted(samples, lambda x: (x == value).all(3, keepdims=True))
            absent = union(absent, marked) if anywhere(marked) else absent
        meaning = Meaning(file, page, samples)

        microns = _pixel_size_um(file, base)
        shrink = (
            base.keyframe.imagewidth / page.imagewidth,
            base.keyframe.imagelength / page.imagelength,
        )
        scale = _scale(file, base.keyframe, microns, shrink, orientation)
        suffix = suffix_of(path)
        plain = TiffWriter(
            suffix if suffix.lower() in (".tiff", ".tif", ".btf") else ".tif",
            scale,
            planes={a: sizes[a] for a in axes[: axes.index("Y")]},
            tile=(page.tilelength, page.tilewidth) if page.is_tiled else None,
            compression=int(page.compression),
            offset_signed=meaning.signed,
        )
        large = page.is_tiled and max(shape[1:3]) > _MAX_SIDE_OF_A_TILE
        is_slide = (levels > 1 or file.is_svs or large) and shape[0] == 1
        image = Image(
            Converted(samples, meaning),
            "TIFF",
            SlideWriter(plain, meaning.ycbcr) if is_slide else plain,
            no_data=absent,
            colour=meaning.colour and len(channel_axes) <= 1,
            pixel_size_um=scale.pixel_size_um,
            levels=levels,
            warnings=(_TWO_PLANES,) if stack == {"Q0": 2} and channels == 1 else (),
        )
        return split_alpha(image) if meaning.alpha else image


def _main_series(file: tifffile.TiffFile) -> list[Any]:
    """Return the series that make up the image, without a slide's label and previews."""
    first, *others = [
        series
        for series in file.series
        if not series.keyframe.is_reduced and not _SLIDE_EXTRA.fullmatch(series.name)
    ] or file.series[:1]
    # Pages that were appended one at a time are a series each.
    alike = all((s.shape, s.dtype) == (first.shape, first.dtype) for s in others)
    if others and (not alike or first.kind == "ome" or len(first.pages) > 1):
        what = f"{len(others) + 1} separate images" if alike else "pages of different sizes"
        raise UgacError(f"holds {what}. Save each as a file of its own.")
    return [first, *others]


def _sizes(series: list[Any]) -> dict[str, int]:
    axes, shape = series[0].axes, series[0].shape
    if len(series) > 1:
        return {"I": len(series), **dict(zip(axes, shape, strict=True))}
    # That is how tifffile saves an array with its channels last, unless it is told otherwise.
    if axes.endswith("QYX") and shape[-1] <= min(MAX_UNNAMED_CHANNELS, shape[-3] // 2):
        axes = axes[:-3] + "YXS"
    names = (f"Q{index}" if axis == "Q" else axis for index, axis in enumerate(axes))
    return dict(zip(names, shape, strict=True))


def _lacks_pages(file: tifffile.TiffFile) -> bool:
    """Tell a stack that was cut, of which tifffile would return the first pages alone."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    order: Literal["little", "big"] = "little" if file.byteorder == "<" else "big"
    following = int.from_bytes(file.filehandle.read(file.tiff.offsetsize), order)
    promised = (file.imagej_metadata or {}).get("images", 0)
    found = sum(series.size // series.keyframe.size for series in file.series)
    return following >= file.filehandle.size or found < promised


def _pixel_size_um(file: tifffile.TiffFile, series: Any) -> tuple[float, float] | None:
    """Return the full-size image's pixel size along x and y."""
    page = series.keyframe
    if file.is_svs and (found := _APERIO_MICRONS.search(page.description)):
        size = float(found[1].replace(",", "."))
        return (size, size) if size else None
    if series.mpp and min(series.mpp) > 0:
        return microscopic((1 / series.mpp[0], 1 / series.mpp[1]), 1)
    unit = _MICRONS_PER_UNIT.get(page.resolutionunit)
    if (file.imagej_metadata or {}).get("unit") == _IMAGEJ_MICRON:
        unit = 1
    return microscopic(page.resolution, unit) if unit and "XResolution" in page.tags else None


def _scale(
    file: tifffile.TiffFile,
    page: tifffile.TiffPage,
    microns: tuple[float, float] | None,
    shrink: tuple[float, float],
    orientation: int,
) -> Scale:
    """Return a level's pixel size as the file states it, and none of its other metadata."""
    x, y = page.resolution if "XResolution" in page.tags else (0, 0)
    unit, imagej = int(page.resolutionunit), file.imagej_metadata
    if microns and not imagej:
        unit = int(tifffile.RESUNIT.CENTIMETER)
        x, y = (_MICRONS_PER_UNIT[unit] / size for size in microns)
    resolution = upright_resolution(x / shrink[0], y / shrink[1], orientation)
    size = microns and upright_resolution(
        microns[0] * shrink[0], microns[1] * shrink[1], orientation
    )
    by_row = size and (float(f"{size[1]:.6g}"), float(f"{size[0]:.6g}"))

    images = ElementTree.fromstring(file.ome_metadata or "<OME/>").findall("{*}Image")
    mains = [image for image in images if not _SLIDE_EXTRA.fullmatch(image.get("Name", ""))]
    for pixels in (pixels for image in mains or images for pixels in image.findall("{*}Pixels")):
        stated = {
            k: v for k, v in pixels.items() if k.startswith(("PhysicalSize", "TimeIncrement"))
        }
        for name, factor in zip(("PhysicalSizeX", "PhysicalSizeY"), shrink, strict=True):
            if name in stated:
                stated[name] = str(float(stated[name]) * factor)
        return Scale(resolution, unit, by_row, "ome", stated)
    if imagej:
        return Scale(
            resolution, unit, by_row, "imagej", {k: imagej[k] for k in _IMAGEJ_SCALE if k in imagej}
        )
    return Scale(resolution, unit, by_row)
