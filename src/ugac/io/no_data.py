"""Where a file holds no data: finding those pixels, and marking them again in what is written."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ugac.io.arrays import Array, Converted, Frames, Pixels, Region, bands, frames_of
from ugac.io.image import Image


@dataclass(frozen=True)
class _Masked:
    """Pixels and their mask, combined as they are read."""

    pixels: Array
    mask: Array
    combine: Callable[[Pixels, Pixels], Pixels]
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, region: Region) -> Pixels:
        return self.combine(self.pixels[region], self.mask[region])


class FrameMasks(Frames):
    """The mask of each volume. Read as one array, it marks what any of them lacks."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape

    def __getitem__(self, region: Region) -> Pixels:
        return super().__getitem__(region).any(axis=3, keepdims=True)


def anywhere(mask: Array) -> bool:
    return any(mask[region].any() for region in bands(mask.shape))


def union(first: Array | None, second: Array) -> Array:
    if first is None:
        return second
    return _Masked(first, second, np.logical_or, second.shape, second.dtype)


def opaque_level(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def split_alpha(image: Image) -> Image:
    """Take the last channel for opacity. Wholly transparent pixels hold no data."""
    pixels, opaque = image.pixels, opaque_level(image.pixels.dtype)
    clear = Converted(pixels, lambda values: values[..., -1:] == 0)
    faint = Converted(pixels, lambda values: (values[..., -1:] > 0) & (values[..., -1:] < opaque))
    warning = "has partly transparent pixels, which count as opaque."
    return replace(
        image,
        pixels=Converted(pixels, lambda values: values[..., :-1]),
        no_data=union(image.no_data, clear) if anywhere(clear) else image.no_data,
        warnings=(*image.warnings, warning) if anywhere(faint) else image.warnings,
    )


def split_nan(image: Image) -> Image:
    """Put zero in place of NaN and infinite values. Their pixels hold no data."""
    if image.pixels.dtype.kind != "f":
        return image
    parts = frames_of(image.pixels)
    masks = [Converted(part, _is_not_finite) for part in parts]
    if not any(map(anywhere, masks)):
        return image
    finite = [Converted(part, lambda x: np.nan_to_num(x, posinf=0, neginf=0)) for part in parts]
    if len(parts) > 1:
        return replace(image, pixels=Frames(finite), no_data=FrameMasks(masks))
    return replace(image, pixels=finite[0], no_data=union(image.no_data, masks[0]))


def _is_not_finite(values: Pixels) -> Pixels:
    return np.asarray(~np.isfinite(values).all(axis=3, keepdims=True))


def with_nan(pixels: Array, mask: Array | None) -> Array:
    """Mark by NaN, for which integers become floats."""
    if mask is None:
        return pixels
    if isinstance(pixels, Frames) and isinstance(mask, Frames):
        return Frames(list(map(with_nan, pixels.parts, mask.parts, strict=True)))
    dtype = np.result_type(pixels.dtype, np.float32)
    nan = dtype.type(np.nan)
    return _Masked(pixels, mask, lambda x, absent: np.where(absent, nan, x), pixels.shape, dtype)


def with_alpha(pixels: Array, mask: Array | None) -> Array:
    """Mark by a further channel of opacity."""
    if mask is None:
        return pixels
    opaque = pixels.dtype.type(opaque_level(pixels.dtype))

    def combine(values: Pixels, absent: Pixels) -> Pixels:
        return np.concatenate([values, ~absent * opaque], axis=3)

    return _Masked(pixels, mask, combine, (*pixels.shape[:3], pixels.shape[3] + 1), pixels.dtype)


def is_picture(pixels: Array) -> bool:
    """Tell grey or RGB of 8 or 16 bits, which viewers show and opacity can be added to."""
    return pixels.dtype.name in ("uint8", "uint16") and pixels.shape[3] in (1, 3)
