"""One side of a translation: its channels, its pixel type and its intensity scaling."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from ugac.errors import UgacError
from ugac.image import MAX_CHANNELS, Pixels, is_grey
from ugac.settings import Settings

Direction = Literal["a_to_b", "b_to_a"]
DIRECTIONS: tuple[Direction, ...] = ("a_to_b", "b_to_a")
PixelType = Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
Scaling = Literal["fitted", "calibrated", "per_image", "hounsfield", "labels"]
Converter = Callable[[Pixels], Pixels]

EMPTY_LEVEL = 0.05  # of the range; what differs less from the background is background
HOUNSFIELD_RANGE = -1024.0, 2048.0  # from air to dense bone
MOST_RESAMPLING = 8  # the largest ratio of pixel sizes that is believed
_LEAST_UNSHIFTED_CT = 900  # water, in values that still lack their intercept
_BYTE_TO_WORD = 257  # 255 × 257 = 65535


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
    def calibrated(self) -> bool:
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
        if sample.min() >= 0 and bright_level(sample) > _LEAST_UNSHIFTED_CT:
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
    foreground = values[values > 0.1 * np.quantile(values, 0.99, method="lower")]
    return float(np.quantile(foreground, 0.99, method="lower"))
