"""Intensity scaling: a domain's units, how they are fitted, and bringing images into them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from ugac.data.foreground import is_blank
from ugac.data.resampling import resize_slices
from ugac.io.arrays import ALL, Array, Converted, Pixels, sample
from ugac.io.geometry import Grid
from ugac.io.image import MAX_CHANNELS, Image, is_grey
from ugac.utils.errors import UgacError, listing
from ugac.utils.settings import Settings

Direction = Literal["a_to_b", "b_to_a"]
DIRECTIONS: tuple[Direction, ...] = ("a_to_b", "b_to_a")
PixelType = Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
Scaling = Literal["fitted", "calibrated", "per_image", "hounsfield", "labels"]
Converter = Callable[[Pixels], Pixels]

HOUNSFIELD_RANGE = -1024.0, 2048.0  # from air to dense bone
MAX_RESAMPLING = 8  # the largest ratio of pixel sizes that is believed
_MIN_UNSHIFTED_CT = 900  # water, in values that still lack their intercept
_BYTE_TO_WORD = 257  # 255 × 257 = 65535

_VALUES_FOR_ENDS = 2**18
_VALUES_OF_A_SLICE = 2**12
_EMPTY_SHARE = 0.25  # of the deviation within a volume's fuller slices
_AIR = -1100, -900  # Hounsfield units
_LAST_LABEL = 32
_QUANTITATIVE = ("PT", "NM", "RTDOSE")


_MODALITIES: dict[Scaling, str] = {"hounsfield": "CT", "per_image": "MR"}
_KINDS: dict[Scaling, str] = {"hounsfield": "CT", "labels": "labels"}
_OTHER_KIND = "neither CT nor labels"

_DISTINCT = {"CT", "MR", "PT"}
_SAME_SPACING = 1.1  # pixel sizes within this ratio are left as they are


class Domain(Settings):
    """Networks see `(pixel − low) / (high − low)`, unclipped, in `channels` channels."""

    channels: int = Field(ge=1, le=MAX_CHANNELS)
    dtype: PixelType
    low: float
    high: float
    grey_as_rgb: bool = False  # the files repeat their one channel three times
    scaling: Scaling = "fitted"  # with `per_image`, a gain first brings each image to `high`
    modality: str | None = None  # DICOM's code, for the files that are written
    volumes: bool = False
    spacing_mm: tuple[PositiveFloat, PositiveFloat] | None = None  # of a scan's rows and columns

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.high <= self.low:
            raise ValueError("high must exceed low")
        return self

    @property
    def span(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        colours = "grey" if self.channels == 1 else f"{self.channels} channels"
        limits = f"from {self.low:g} to {self.high:g}"
        scaled = {
            "fitted": f"scaled {limits}",
            "calibrated": f"calibrated units, scaled {limits}",
            "per_image": f"each scaled by its own brightness, typically {limits}",
            "labels": f"labels, scaled {limits}",
            "hounsfield": f"CT, scaled {limits} HU",
        }
        grid = ", on pixels of {:g}×{:g} mm".format(*self.spacing_mm) if self.spacing_mm else ""
        return f"{colours}, {self.dtype}, {scaled[self.scaling]}{grid}"

    @property
    def quantitative(self) -> bool:
        """Tell whether a gain or an offset would change what the values mean."""
        return self.scaling in ("calibrated", "hounsfield")

    def scale(self, pixels: Pixels) -> Pixels:
        """Map the files' units to the networks' float32 range."""
        wide = pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
        return ((wide - self.low) / self.span).astype(np.float32, copy=False)

    def unscale(self, values: Pixels) -> Pixels:
        """Map network output to the files' units and channels, within their type's range."""
        pixels = values * self.span + self.low
        if np.dtype(self.dtype).kind != "f":
            limits = np.iinfo(self.dtype)
            # float32 rounds the largest 32-bit integers up, past their type.
            top = np.float32(limits.max)
            pixels = pixels.clip(
                limits.min, top if int(top) == limits.max else np.nextafter(top, 0)
            )
        return pixels.repeat(3, axis=-1) if self.grey_as_rgb else pixels

    def scale_tensor(self, pixels: Tensor) -> Tensor:
        """Do `converter` and `scale` on N×C×H×W input in the right units, traceably.

        For a domain of volumes, the batch is the slices of one.
        """
        pixels = pixels[:, : self.channels]
        if self.scaling == "hounsfield":
            pixels = pixels.clamp_min(self.low)
        elif self.scaling == "per_image":
            rows = pixels.reshape(1, -1) if self.volumes else pixels.flatten(1)
            level = _bright_levels(rows.sort(dim=1).values)
            known = level > 0
            if self.volumes:  # one slice does not tell its volume's brightness
                known = known & (torch.ones_like(pixels[:, 0, 0, 0]).sum() > 1)
            pixels = pixels * (self.high / level.where(known, self.high)).view(-1, 1, 1, 1)
        return (pixels - self.low) / self.span

    def unscale_tensor(self, values: Tensor) -> Tensor:
        """Do `unscale` on N×C×H×W output, traceably."""
        pixels = values.clamp(*self.limits) * self.span + self.low
        return pixels.repeat(1, 3, 1, 1) if self.grey_as_rgb else pixels

    @property
    def limits(self) -> tuple[float, float]:
        """Return the ends of what the files' type can hold, in the networks' range."""
        if np.dtype(self.dtype).kind == "f":
            return -np.inf, np.inf
        ends = np.iinfo(self.dtype)
        return (ends.min - self.low) / self.span, (ends.max - self.low) / self.span

    def representable(self, values: Pixels) -> Pixels:
        """Clip network output to what the files' type can hold, as `unscale` will."""
        return values.clip(*self.limits)

    def quantize(self, pixels: Pixels, rounding: Converter = np.rint) -> Pixels:
        """Round the result of `unscale` to the files' type."""
        whole = np.dtype(self.dtype).kind != "f"
        return (rounding(pixels) if whole else pixels).astype(self.dtype, copy=False)

    def converter(self, sample: Pixels) -> Converter:
        """Return what brings an image to this domain's channels and units, or say why nothing can.

        `sample` stands for the image, with its channels last.
        """
        channels = self._match_channels(sample)
        units = self._match_units(channels(sample))
        return lambda pixels: units(channels(pixels))

    def _match_channels(self, sample: Pixels) -> Converter:
        """Convert between grey and grey saved as RGB; refuse any other difference."""
        channels = sample.shape[-1]
        if channels == self.channels:
            return np.asarray
        if self.channels in (1, 3) and is_grey(sample):
            return lambda x: np.broadcast_to(x[..., :1], (*x.shape[:-1], self.channels))
        raise UgacError(
            f"has {channels} channel(s), but its domain has {self.channels}. "
            "Check the direction, and with ugac inspect how its axes are read."
        )

    def _match_units(self, sample: Pixels) -> Converter:
        if self.scaling == "per_image":
            if _lost_its_zero(sample):
                raise UgacError(
                    "holds many negative values, as CT and normalized scans do, but the training "
                    "files were magnitudes from zero up. Give the raw scan, or check the direction."
                )
            gain = np.float32(self.high / (bright_level(sample) or self.high))
            return lambda pixels: pixels.astype(np.float32) * gain
        if self.scaling != "hounsfield":
            return self._match_depth(sample)
        if sample.min() >= 0 and bright_level(sample) > _MIN_UNSHIFTED_CT:
            raise UgacError(
                "holds no negative value, so it is not in Hounsfield units as the training files "
                "were. Apply its rescale intercept, or check the direction."
            )
        # Scanners pad the corners with anything down to −3024.
        return lambda pixels: np.maximum(pixels.astype(np.float32), np.float32(self.low))

    def _match_depth(self, pixels: Pixels) -> Converter:
        """Bridge 8 and 16 bits where both use their whole range; refuse other foreign units."""
        peak = max(float(pixels.max()), -float(pixels.min()))
        full_word = self.dtype == "uint16" and self.high >= 2**15
        if pixels.dtype == np.uint8 and full_word:
            return lambda x: x.astype(np.uint16) * _BYTE_TO_WORD
        if pixels.dtype == np.uint16 and self.dtype == "uint8" and peak > 255:
            if peak >= 2**15 or not (pixels % _BYTE_TO_WORD).any():
                return lambda x: x.astype(np.float32) / _BYTE_TO_WORD
            foreign = True
        else:
            reach = max(self.high, -self.low)
            # In the domain's own type, a dark image is more likely background than a mistake.
            normalized = pixels.dtype.kind == "f" and reach >= 100 and 0.5 <= peak < 3
            too_small = pixels.dtype != self.dtype and 0 < peak < reach / 100
            too_shallow = pixels.dtype == np.uint8 and reach > 512
            too_large = peak > 4 * reach and (pixels > 4 * reach).mean() > 0.05
            foreign = normalized or too_small or too_shallow or too_large
        if foreign:
            raise UgacError(
                f"holds {pixels.dtype} values up to {peak:g}, but the training files held "
                f"{self.dtype} values from {self.low:g} to {self.high:g}. "
                "Rescale it to their units."
            )
        return np.asarray


def _lost_its_zero(pixels: Pixels) -> bool:
    """Tell shifted values from noisy ones, whose background still centres on zero."""
    values, bright = pixels[pixels != 0], bright_level(pixels)
    if not len(values):
        return False
    masked = len(values) < 0.9 * pixels.size
    quartile, median = np.quantile(values, [0.25, 0.5], method="lower")
    return bool(median < -0.05 * bright or (masked and quartile < -0.1 * bright))


def bright_level(pixels: Pixels) -> float:
    """Return the 99th percentile of the foreground. It follows a gain, and ignores hot pixels."""
    values = pixels[pixels > 0]
    if not len(values):
        return 0.0
    # NumPy sorts many times faster than PyTorch.
    ordered = np.sort(values.astype(np.result_type(values.dtype, np.float32), copy=False))
    return _bright_levels(torch.from_numpy(ordered)[None]).item()


def _bright_levels(ordered: Tensor) -> Tensor:
    """Return `bright_level` for each sorted row, with shapes that do not depend on the values."""

    def percentile_99(above: Tensor | float) -> Tensor:
        count = (ordered > above).sum(1, keepdim=True)
        return ordered.gather(1, ordered.shape[1] - 1 - (count + 98) // 100)

    return percentile_99(0.1 * percentile_99(0))


@dataclass(frozen=True)
class ImageStats:
    """What one image says about its domain: enough to fit a scaling without keeping its pixels."""

    format: str
    shape: tuple[int, ...]
    dtype: str
    grey: bool
    grid: Grid | None
    modality: str | None
    subject: str | None
    extremes: tuple[float, float]  # these three are of a sample, in a large image
    ends: tuple[float, float]  # the extremes without outliers
    bright: float
    scaling: Scaling  # what suits this image
    filled: Pixels  # the slices that are not empty

    @classmethod
    def of(cls, image: Image) -> Self:
        values = sample(image.pixels)
        grey = is_grey(values)
        values = values[..., :1] if grey else values
        extremes = float(values.min()), float(values.max())
        picture = image.modality is None and len(values) == 1
        return cls(
            image.format,
            image.pixels.shape,
            image.pixels.dtype.name,
            grey,
            image.grid,
            image.modality,
            image.subject,
            extremes,
            extremes if values.dtype == np.uint8 else _ends(values),
            bright_level(sample(values, _VALUES_OF_A_SLICE) if picture else values),
            "fitted" if image.modality is None else _scaling(image.modality, values),
            _filled(image.pixels),
        )

    def overlays(self, other: ImageStats) -> bool:
        """Tell whether two images lie in one place, as far as their files say."""
        return not self.grid or not other.grid or self.grid.overlays(other.grid)


def _ends(pixels: Pixels) -> tuple[float, float]:
    """Return the extremes, or the 0.1% and 99.9% points where those lie far inside."""
    least, low, high, most = np.quantile(
        sample(pixels, _VALUES_FOR_ENDS), [0, 0.001, 0.999, 1], method="nearest"
    ).astype(np.float64)
    slack = high - low or np.inf
    return least if low - least <= slack else low, most if most - high <= slack else high


def _scaling(modality: str, values: Pixels) -> Scaling:
    """Go by DICOM's modality. NIfTI names none, so its values must tell."""
    if modality in _QUANTITATIVE:
        return "calibrated"
    air = np.count_nonzero((values >= _AIR[0]) & (values <= _AIR[1]))
    much_air = air > 0.1 * np.count_nonzero(values < -200) and air > 0.01 * values.size
    if modality == "CT" or (modality in ("", "OT") and much_air):
        return "hounsfield"
    if modality not in ("", "MR") or (values.shape[3] == 3 and values.dtype == np.uint8):
        return "fitted"
    bright = bright_level(values)
    signed = np.count_nonzero(values < -0.1 * bright) > 0.05 * np.count_nonzero(values)
    labels = values.max() <= _LAST_LABEL and not (values % 1).any()
    return "fitted" if signed else "labels" if labels and bright else "per_image"


def _filled(pixels: Array) -> Pixels:
    if pixels.shape[0] == 1:
        return np.zeros(1, np.intp)
    step = slice(None, None, max(math.isqrt(math.prod(pixels.shape[1:]) // _VALUES_OF_A_SLICE), 1))
    deviations = pixels[ALL, step, step].std(axis=(1, 2), dtype=np.float32).max(axis=1)
    return np.flatnonzero(~is_blank(deviations, _EMPTY_SHARE))


def fit_domain(
    folder: Path, files: Mapping[Path, ImageStats], chosen: Scaling | None = None
) -> Domain:
    """Describe a folder's images as one domain, or name those that do not belong with the rest."""
    all_stats = list(files.values())
    if all(least == most for least, most in (stats.extremes for stats in all_stats)):
        raise UgacError(f"{folder}: every image is blank. Check how they were exported.")
    scaling: Scaling = chosen or _most_common(stats.scaling for stats in all_stats)
    if not chosen and scaling != "hounsfield":
        kinds = [_KINDS.get(stats.scaling, _OTHER_KIND) for stats in all_stats]
        _require_alike(folder, files, kinds)
    if scaling in ("fitted", "calibrated"):
        # A float image's precision says nothing of its units; an integer picture's depth does.
        types = [p.dtype if p.modality is None and "int" in p.dtype else "float" for p in all_stats]
        _require_alike(folder, files, types)
    channels = [1 if stats.grey else stats.shape[3] for stats in all_stats]
    usual = _most_common(channels)
    # Photo collections hold the odd grey picture.
    _require_alike(
        folder, files, [f"{usual if (n, usual) == (1, 3) else n}-channel" for n in channels]
    )

    dtype = _most_common(stats.dtype for stats in all_stats)
    low, high = _range(all_stats, scaling, dtype)
    # Counted once for each slice, so that scouts weigh little.
    by_slice = [stats for stats in all_stats for _ in stats.filled]
    spacings = [stats.grid.spacing_mm[1:] for stats in by_slice if stats.grid]
    return Domain.model_validate(
        {
            "channels": usual,
            "dtype": dtype,
            "low": low,
            "high": high,
            "grey_as_rgb": usual == 1 and _most_common(p.shape[3] for p in all_stats) == 3,
            "scaling": scaling,
            "modality": _most_common(p.modality for p in all_stats) or _MODALITIES.get(scaling),
            "volumes": _most_common(stats.shape[0] > 1 for stats in by_slice),
            "spacing_mm": [*map(median_low, zip(*spacings, strict=True))] or None,
        }
    )


def on_one_grid(a: Domain, b: Domain) -> tuple[Domain, Domain]:
    """Give two domains of scans the coarser one's pixels, or translation would learn to stretch."""
    if not a.spacing_mm or not b.spacing_mm:
        return a, b
    coarser, finer = np.maximum(a.spacing_mm, b.spacing_mm), np.minimum(a.spacing_mm, b.spacing_mm)
    if (coarser > MAX_RESAMPLING * finer).any():  # one of them states no real size
        return a, b
    update = {"spacing_mm": tuple(coarser.tolist())}
    return a.model_copy(update=update), b.model_copy(update=update)


def usual_plane(all_stats: Iterable[ImageStats]) -> str | None:
    planes = [stats.grid.plane for stats in all_stats if stats.grid for _ in stats.filled]
    return _most_common(planes) if planes else None


def _range(all_stats: Sequence[ImageStats], scaling: Scaling, dtype: str) -> tuple[float, float]:
    """Return the intensities that become 0 and 1.

    8-bit data uses its whole type. Other fitted data, such as 12 bits stored in 16, gets a range
    that neither a few hot pixels in every image nor a few very bright images can stretch.
    """
    if scaling == "hounsfield":
        return HOUNSFIELD_RANGE
    if scaling == "per_image" and (levels := [p.bright for p in all_stats if p.bright]):
        return 0.0, median_low(levels)
    if dtype == "uint8" and scaling != "labels":
        return 0.0, 255.0
    ends = [stats.ends for stats in all_stats if stats.ends[1] > stats.ends[0]]
    if ends and scaling != "labels":
        lows, highs = zip(*ends, strict=True)
        return (
            float(np.quantile(lows, 0.05, method="lower")),
            float(np.quantile(highs, 0.95, method="higher")),
        )
    return min(p.extremes[0] for p in all_stats), max(p.extremes[1] for p in all_stats)


def _most_common[T](values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def _require_alike(folder: Path, files: Iterable[Path], kinds: Sequence[str]) -> None:
    usual = _most_common(kinds)
    odd = [
        f"{path}: is {kind}, but most images in {folder} are {usual}. Convert or remove it."
        for path, kind in zip(files, kinds, strict=True)
        if kind != usual
    ]
    if odd:
        raise UgacError(listing(odd))


def to_domain(
    pixels: Array, domain: Domain, grid: Grid | None = None, modality: str | None = None
) -> Array:
    """Return a file's pixels in a domain's channels, units and pixel size."""
    if modality != domain.modality and {modality, domain.modality} <= _DISTINCT:
        raise UgacError(
            f"is {modality}, but the training files were {domain.modality}. Check the direction."
        )
    values = sample(pixels)
    if (
        modality is not None
        and (domain.dtype, domain.scaling) == ("uint8", "fitted")
        and values.max() > 256
    ):
        raise UgacError(
            "is a scan with values above 255, but the training files had 8 bits. Rescale it."
        )
    converted = Converted(pixels, domain.converter(values))
    if not grid or not domain.spacing_mm:
        return converted
    ratios = np.divide(grid.spacing_mm[1:], domain.spacing_mm)
    if np.abs(np.log(ratios)).max() > np.log(MAX_RESAMPLING):
        own, usual = (f"{y:g}×{x:g}" for y, x in (grid.spacing_mm[1:], domain.spacing_mm))
        raise UgacError(
            f"has pixels of {own} mm, but the training files' were {usual} mm. "
            "Check its header's units."
        )
    ratios[np.abs(np.log(ratios)) <= np.log(_SAME_SPACING)] = 1
    size = np.rint(pixels.shape[1:3] * ratios).clip(1).astype(int)
    return resize_slices(converted, tuple(size.tolist()), labels=domain.scaling == "labels")
