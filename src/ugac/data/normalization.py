"""A domain: what its images are like, and how their values are scaled for the networks."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import AfterValidator, Field, PositiveFloat, model_validator
from torch import Tensor

from ugac.data import units
from ugac.data.brightness import bright_levels
from ugac.io.arrays import Pixels
from ugac.io.image import MAX_CHANNELS
from ugac.nets.generator import Slab
from ugac.utils.settings import Settings

Direction = Literal["a_to_b", "b_to_a"]
DIRECTIONS: tuple[Direction, ...] = ("a_to_b", "b_to_a")
PixelType = Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]
Scaling = Literal["fitted", "calibrated", "per_image", "hounsfield", "labels"]
Plane = Literal["axial", "coronal", "sagittal"]
Converter = Callable[[Pixels], Pixels]

HOUNSFIELD_RANGE = -1024.0, 2048.0  # from air to dense bone
_MAX_LISTED = 8


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[1] <= ends[0]:
        raise ValueError("the second end must exceed the first")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


class Domain(Settings):
    """Networks see `(pixel − low) / (high − low)` in `channels` channels.

    With `channel_ranges`, each channel has its own ends, and `low` and `high` are the widest
    one's. With `classes`, those lie evenly from 0 to 1.
    """

    name: str = ""
    channels: int = Field(ge=1, le=MAX_CHANNELS)
    dtype: PixelType
    low: float
    high: float
    channel_ranges: tuple[Range, ...] | None = None
    classes: tuple[int, ...] | None = Field(None, min_length=2)
    # Each class's pixel, where the model treats the images as classes. Their σ is a probability.
    palette: tuple[tuple[int, ...], ...] | None = Field(None, min_length=2)
    clipped: bool = False  # input is clipped to the range, which is a window
    background: tuple[float, ...] | None = None  # of each channel; None is its low end
    grey_as_rgb: bool = False  # the files repeat their one channel three times
    scaling: Scaling = "fitted"  # with `per_image`, a gain first brings each image to `high`
    ct_offset: int = 0  # what the files add to Hounsfield units
    modality: str | None = None  # DICOM's code, for the files that are written
    volumes: bool = False
    plane: Plane | None = None  # that volumes are cut in; None leaves each in its own
    depth_mm: PositiveFloat | None = None  # of a typical volume, across its slices
    spacing_mm: tuple[PositiveFloat, PositiveFloat] | None = None  # of a scan's rows and columns
    pixel_size_um: tuple[PositiveFloat, PositiveFloat] | None = None  # of a microscope image's

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _rising((self.low, self.high))
        if any(len(e) != self.channels for e in (self.channel_ranges, self.background) if e):
            raise ValueError("ranges and background need an entry for each channel")
        if any(len(colour) != self.channels for colour in self.palette or ()):
            raise ValueError("the palette's colours need an entry for each channel")
        if self.classes and list(self.classes) != sorted(set(self.classes)):
            raise ValueError("classes must rise")
        return self

    @property
    def span(self) -> float:
        """Return what a difference of one stands for; of several channels, in the widest."""
        return self.high - self.low

    @property
    def sigma_unit(self) -> float:
        """Return what a network's σ of one stands for."""
        return 1.0 if self.palette else self.span

    @property
    def holds_labels(self) -> bool:
        return self.scaling == "labels" or self.palette is not None

    def slab(self, slices: int) -> Slab:
        """Return what a network reads or writes of this domain."""
        colours = self.scale(np.array(self.palette)).tolist() if self.palette else []
        return Slab(self.channels, slices, tuple(map(tuple, colours)))

    @property
    def ends(self) -> tuple[Pixels, Pixels] | tuple[float, float]:
        """Return what becomes 0 and what becomes 1, to broadcast over channels-last pixels."""
        if not self.channel_ranges:
            return self.low, self.high
        lows, highs = np.array(self.channel_ranges, np.float32).T
        return lows, highs

    @property
    def background_value(self) -> Pixels:
        """Return each channel's value where there is nothing to see, in the files' units."""
        return np.full(self.channels, self.background or self.ends[0], np.float64)

    @property
    def background_level(self) -> Pixels:
        """Return `background_value` in the networks' range."""
        return self.scale(self.background_value)

    @property
    def quantitative(self) -> bool:
        """Tell whether a gain or an offset would change what the values mean."""
        return self.scaling in ("calibrated", "hounsfield")

    def __str__(self) -> str:
        colours = "grey" if self.channels == 1 else f"{self.channels} channels"
        parts = [colours, self.dtype, self._scaling_text()]
        if self.plane:
            parts.append(f"in {self.plane} slices")
        if size := self.spacing_mm or self.pixel_size_um:
            unit = "mm" if self.spacing_mm else "µm"
            parts.append(f"on pixels of {size[0]:.3g}×{size[1]:.3g} {unit}")
        return ", ".join(parts)

    def _scaling_text(self) -> str:
        def listed(texts: list[str]) -> str:
            return ", ".join(texts[:_MAX_LISTED]) + (", ..." if len(texts) > _MAX_LISTED else "")

        if self.palette and not self.classes:
            colours = ", ".join(f"#{bytes(colour).hex()}" for colour in self.palette)
            return f"label maps of {len(self.palette)} classes ({colours})"
        if self.classes:
            return f"labels ({listed(list(map(str, self.classes)))})"
        limits = f"from {self.low - self.ct_offset:g} to {self.high - self.ct_offset:g}"
        if self.channel_ranges:
            ranges = listed([f"{low:g} to {high:g}" for low, high in self.channel_ranges])
            limits = f"channel by channel ({ranges})"
        scaled = "clipped and scaled" if self.clipped else "scaled"
        stored = f" stored as HU + {self.ct_offset}" if self.ct_offset else ""
        return {
            "fitted": f"{scaled} {limits}",
            "calibrated": f"calibrated units, {scaled} {limits}",
            "per_image": f"each scaled by its own brightness, typically {limits}",
            "labels": f"labels, {scaled} {limits}",
            "hounsfield": f"CT{stored}, {scaled} {limits} HU",
        }[self.scaling]

    def converter(self, sample: Pixels, *, checked: bool = True) -> Converter:
        """Return what brings an image to this domain's channels and units, or say why nothing can.

        `sample` stands for the image, with its channels last. Unless it is `checked`, its values
        are taken to be in this domain's kind of units.
        """
        return units.converter(self, sample, checked=checked)

    def scale(self, pixels: Pixels) -> Pixels:
        """Map the files' units to the networks' float32 range."""
        if self.classes:
            levels = np.linspace(0, 1, len(self.classes))
            return np.asarray(np.interp(pixels, self.classes, levels), np.float32)
        low, high = self.ends
        wide = pixels.astype(np.result_type(pixels.dtype, np.float32), copy=False)
        return ((wide - low) / (high - low)).astype(np.float32, copy=False)

    def to_units(self, values: Pixels) -> Pixels:
        """Undo `scale`."""
        if self.classes:
            levels = np.linspace(0, 1, len(self.classes))
            return np.asarray(np.interp(values, levels, self.classes), np.float32)
        low, high = self.ends
        return values * (high - low) + low

    def unscale(self, values: Pixels) -> Pixels:
        """Map network output to the files' units and channels, and to values that they can hold."""
        if self.classes:
            last = len(self.classes) - 1
            nearest = np.rint(np.nan_to_num(values).clip(0, 1) * last).astype(np.intp)
            pixels = np.array(self.classes, np.float32)[nearest]
        else:
            pixels = np.rint(self.to_units(values)) if self.palette else self.to_units(values)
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
        if self.classes:
            lower, upper = (pixels.new_tensor(c) for c in (self.classes[:-1], self.classes[1:]))
            return ((pixels[..., None] - lower) / (upper - lower)).clamp(0, 1).mean(-1)
        low, span = self._low_and_span(pixels)
        if self.scaling == "per_image":
            highs = [high for _, high in self.channel_ranges or [(self.low, self.high)]]
            parts = zip(pixels.chunk(len(highs), 1), highs, strict=True)
            pixels = torch.cat([self._with_gain(part, high) for part, high in parts], 1)
        scaled = (pixels - low) / span
        if self.clipped:
            return scaled.clamp(0, 1)
        return scaled.clamp_min(0) if self.scaling == "hounsfield" else scaled

    def _with_gain(self, pixels: Tensor, high: float) -> Tensor:
        rows = pixels.reshape(1, -1) if self.volumes else pixels.flatten(1)
        level = bright_levels(rows.sort(dim=1).values)
        known = level > 0
        if self.volumes:  # one slice does not tell its volume's brightness
            known = known & (torch.ones_like(pixels[:, 0, 0, 0]).sum() > 1)
        return pixels * (high / level.where(known, high)).view(-1, 1, 1, 1)

    def unscale_tensor(self, values: Tensor) -> Tensor:
        """Do `unscale` on N×C×H×W output, traceably."""
        if self.classes:
            nearest = (values.clamp(0, 1) * (len(self.classes) - 1)).round().long()
            pixels = values.new_tensor(self.classes)[nearest]
        else:
            low, span = self._low_and_span(values)
            pixels = (values * span + low).clamp(*self._type_limits)
            pixels = pixels.round() if self.palette else pixels
        return pixels.repeat(1, 3, 1, 1) if self.grey_as_rgb else pixels

    def _low_and_span(self, like: Tensor) -> tuple[Tensor, Tensor] | tuple[float, float]:
        if not self.channel_ranges:
            return self.low, self.span
        low, high = like.new_tensor(self.channel_ranges)[..., None, None].unbind(1)
        return low, high - low

    @property
    def _type_limits(self) -> tuple[float, float]:
        if np.dtype(self.dtype).kind == "f":
            return -np.inf, np.inf
        return float(np.iinfo(self.dtype).min), float(np.iinfo(self.dtype).max)

    @property
    def limits(self) -> tuple[float, float]:
        """Return the ends of what the files can hold in any channel, in the networks' range."""
        if self.classes:
            return 0.0, 1.0
        (low, high), (least, most) = self.ends, self._type_limits
        lowest, highest = (least - low) / (high - low), (most - low) / (high - low)
        return float(np.min(lowest)), float(np.max(highest))

    def representable(self, values: Pixels) -> Pixels:
        """Clip network output to what the files can hold, as `unscale` will."""
        if self.classes or self.channel_ranges:
            return self.scale(self.unscale(values)[..., : self.channels])
        return values.clip(*self.limits)

    def other_class(self, first: Pixels, second: Pixels) -> Pixels:
        """Tell where pixels of the networks' range are nearest to different classes."""
        colours = np.array(self.slab(1).palette, np.float32)
        own, other = (np.abs(x[..., None, :] - colours).sum(-1).argmin(-1) for x in (first, second))
        return np.asarray(own != other)

    def quantize(self, pixels: Pixels, rounding: Converter = np.rint) -> Pixels:
        """Round the result of `unscale` to the files' type."""
        whole = np.dtype(self.dtype).kind != "f"
        return (rounding(pixels) if whole else pixels).astype(self.dtype, copy=False)
