"""Pixels together with what is needed to write their translation back."""

import math
import re
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from ugac.io.arrays import Array, Pixels, frames_of
from ugac.io.geometry import Grid
from ugac.utils.errors import UgacError

MAX_PIXELS = 2**36  # of a file that is streamed; twice the largest slides
MAX_PIXELS_AT_ONCE = 2**30  # of what must be decoded in one piece
MAX_CHANNELS = 64
SOFTWARE = f"ugac {version('ugac')}"

Content = Literal[
    "translation", "lower bound", "upper bound", "calibrated sigma", "uncalibrated sigma"
]


@dataclass(frozen=True)
class Output:
    """What a written file holds. Files leave their folders, so their headers say it too."""

    content: Content = "translation"
    modality: str | None = None  # the target domain's
    model: str = ""  # the name of the model that made it
    no_data: Array | None = None  # the source's, to be marked again

    @property
    def is_sigma(self) -> bool:
        return self.content.endswith("sigma")

    @property
    def description(self) -> str:
        """Return one line of ASCII that no format's header takes for syntax."""
        model = re.sub(r"[^A-Za-z0-9 ._:/@()+-]", "_", self.model)
        return f"Synthetic {self.content}, {SOFTWARE}" + (f", model {model}" if model else "")


class Writer(Protocol):
    """Writes new pixels with a file's format and geometry."""

    def write(self, stem: Path, pixels: Array, output: Output) -> None:
        """Write to `stem` plus a fitting suffix, or a series into the folder `stem`."""


@dataclass(frozen=True)
class Image:
    """D×H×W×C finite pixels in the file's units, upright; a scan's axes follow the patient's."""

    pixels: Array
    format: str
    writer: Writer
    grid: Grid | None = None
    modality: str | None = None  # DICOM's code; "" for a scan whose format names none
    subject: str | None = None  # a hash of DICOM's patient ID
    no_data: Array | None = None  # D×H×W×1, true where transparent, NaN or padding; None if nowhere
    colour: bool = False  # the channels are red, green and blue, not separate measurements
    pixel_size_um: tuple[float, float] | None = None  # of a microscope image's rows and columns
    levels: int = 1  # of the file's pyramid
    warnings: tuple[str, ...] = ()  # each the rest of a sentence that starts with the file's name

    def frames(self) -> list[Image]:
        """Return each volume of a 4-D series, which `pixels` shows as channels; else the image."""
        parts = frames_of(self.pixels)
        masks = [None] * len(parts) if self.no_data is None else frames_of(self.no_data)
        return [replace(self, pixels=p, no_data=m) for p, m in zip(parts, masks, strict=True)]


def check_size(
    shape: tuple[int, ...], max_pixels: int = MAX_PIXELS_AT_ONCE, remedy: str = ""
) -> None:
    """Refuse a channels-last shape past the limits; readers call this before decoding."""
    *sides, channels = shape
    size = "×".join(
        str(side) for side in (sides[1:] if len(sides) > 2 and sides[0] == 1 else sides)
    )
    if min(shape) < 1:
        raise UgacError("holds no pixels. Replace or remove it.")
    if math.prod(sides) > max_pixels:
        remedy = remedy or ("Split it." if max_pixels == MAX_PIXELS else "Save it as a tiled TIFF.")
        raise UgacError(f"{size} is past the limit of {max_pixels:,} pixels. {remedy}")
    if channels > MAX_CHANNELS:
        raise UgacError(
            f"{size}×{channels} is past the limit of {MAX_CHANNELS} channels. "
            "Give one image or volume, with its channels last."
        )


def check_level(level: int, levels: int = 1) -> None:
    if not 0 <= level < levels:
        has = f"levels 0 to {levels - 1}" if levels > 1 else "no pyramid, only level 0"
        raise UgacError(f"has {has}, but level {level} was asked for. Choose one that it has.")


def as_numbers(pixels: Pixels) -> Pixels:
    """Return pixels in native byte order and in a type that a domain can have."""
    kind, size = pixels.dtype.kind, pixels.dtype.itemsize
    if kind == "b":
        return pixels.astype(np.uint8) * 255
    if kind not in "uif":
        raise UgacError(f"holds {pixels.dtype} values. Save real numbers, such as float32.")
    if size >= 8 or (kind, size) == ("f", 2):
        return pixels.astype(np.float64 if size >= 8 else np.float32, copy=False)
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def is_grey(pixels: Pixels) -> bool:
    """Tell whether channels-last pixels are one channel, or that channel saved three times."""
    channels = pixels.shape[-1]
    return channels == 1 or (channels == 3 and bool((pixels[..., 1:] == pixels[..., :1]).all()))


def with_channels(images: Pixels, channels: int) -> Pixels:
    """Return channels-last float images as they are, or, with other channels, their grey."""
    if images.shape[-1] == channels:
        return images
    return images.mean(axis=-1, keepdims=True).repeat(channels, axis=-1)
