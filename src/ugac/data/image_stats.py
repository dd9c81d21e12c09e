"""What one image says about its domain: enough to fit a scaling without keeping its pixels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ugac.data.brightness import bright_level
from ugac.data.foreground import is_blank, measured_values, with_background
from ugac.data.normalization import Scaling
from ugac.data.recognition import CT, Classes, as_ct, classes_in, is_rescaled_window
from ugac.io.arrays import ALL, Array, Pixels, sample
from ugac.io.geometry import Grid
from ugac.io.image import Image, is_grey

_VALUES_FOR_ENDS = 2**18
_VALUES_OF_A_SLICE = 2**12
_KEPT_PIXELS = 256
_EMPTY_SHARE = 0.25  # of the deviation within a volume's fuller slices
_QUANTITATIVE = ("PT", "NM", "RTDOSE")


class Levels(NamedTuple):
    """The intensities of a channel, or of all colours. In a large image, they are of a sample."""

    extremes: tuple[float, float]
    ends: tuple[float, float]  # the extremes without outliers
    bright: float


@dataclass(frozen=True)
class ImageStats:
    format: str
    shape: tuple[int, ...]
    dtype: str
    grey: bool
    colour: bool
    grid: Grid | None
    pixel_size_um: tuple[float, float] | None
    modality: str | None
    subject: str | None
    warnings: tuple[str, ...]
    lacks_data: bool  # in some area
    pyramid_levels: int
    levels: tuple[Levels, ...]  # one for each measured channel, or one for grey or colour
    scaling: Scaling  # what suits this image by itself
    ct: CT | None
    classes: Classes | None
    some_pixels: Pixels  # N×C, from all over it
    filled: Pixels  # the slices that are not empty

    @classmethod
    def of(cls, image: Image) -> Self:
        values = measured_values(image)
        grey = is_grey(values)
        values = values[..., :1] if grey else values
        parts = [values] if grey or image.colour else np.split(values, values.shape[3], axis=3)
        shown = with_background(image.pixels, image.no_data, values.min(axis=(0, 1, 2)))
        sampled = math.prod(values.shape[:3]) < math.prod(shown.shape[:3])
        classes = classes_in(values, shown if sampled else None) if grey else None
        cts = [_ct(image.modality, part) for part in parts]
        pixels = values.reshape(-1, values.shape[3])
        return cls(
            format=image.format,
            shape=image.pixels.shape,
            dtype=image.pixels.dtype.name,
            grey=grey,
            colour=image.colour and not grey,
            grid=image.grid,
            pixel_size_um=image.pixel_size_um,
            modality=image.modality,
            subject=image.subject,
            warnings=image.warnings,
            lacks_data=image.no_data is not None,
            pyramid_levels=image.levels,
            levels=tuple(_levels(image, part, len(parts) > 1) for part in parts),
            scaling=_scaling(image, parts, cts, classes),
            ct=cts[0],
            classes=classes,
            some_pixels=pixels[np.random.default_rng(0).integers(len(pixels), size=_KEPT_PIXELS)],
            filled=filled_slices(shown),
        )

    @property
    def extremes(self) -> tuple[float, float]:
        leasts, mosts = zip(*(each.extremes for each in self.levels), strict=True)
        return min(leasts), max(mosts)


AllStats = Mapping[Path, ImageStats]  # of a domain's files


def filled_slices(pixels: Array) -> Pixels:
    """Return the numbers of the slices that are not empty."""
    if pixels.shape[0] == 1:
        return np.zeros(1, np.intp)
    step = slice(None, None, max(math.isqrt(math.prod(pixels.shape[1:]) // _VALUES_OF_A_SLICE), 1))
    deviations = pixels[ALL, step, step].std(axis=(1, 2), dtype=np.float32).max(axis=1)
    return np.flatnonzero(~is_blank(deviations, _EMPTY_SHARE))


def _levels(image: Image, values: Pixels, one_of_several: bool) -> Levels:
    extremes = float(values.min()), float(values.max())
    picture = image.modality is None and image.pixels.shape[0] == 1
    return Levels(
        extremes,
        extremes if values.dtype == np.uint8 and not one_of_several else _ends(values),
        bright_level(sample(values, _VALUES_OF_A_SLICE) if picture else values),
    )


def _ends(pixels: Pixels) -> tuple[float, float]:
    """Return the extremes, or the 0.1% and 99.9% points where those lie far inside."""
    least, low, high, most = np.quantile(
        sample(pixels, _VALUES_FOR_ENDS), [0, 0.001, 0.999, 1], method="nearest"
    ).astype(np.float64)
    slack = high - low or np.inf
    return least if low - least <= slack else low, most if most - high <= slack else high


def _ct(modality: str | None, values: Pixels) -> CT | None:
    if modality == "CT":
        return as_ct(values) or CT()
    return as_ct(values) if modality in ("", "OT") and values.shape[3] == 1 else None


def _scaling(
    image: Image, channels: list[Pixels], cts: list[CT | None], classes: Classes | None
) -> Scaling:
    """Go by DICOM's modality. Other scans name none, so their values must tell."""
    if all(cts):
        return "hounsfield"
    if image.modality in _QUANTITATIVE or any(cts):
        return "calibrated"
    if image.modality not in ("", "MR") or channels[0].shape[3] > 1:
        return "fitted"
    if classes and classes.are_small:
        return "labels"
    return "per_image" if all(map(_has_own_gain, channels)) else "fitted"


def _has_own_gain(values: Pixels) -> bool:
    """Tell magnitudes, as of MRI, from values that were shifted or stretched to a fixed scale."""
    negative = np.count_nonzero(values < -0.1 * bright_level(values))
    return not (negative > 0.05 * np.count_nonzero(values) or is_rescaled_window(values))
