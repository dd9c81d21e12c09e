"""Bringing an image's values to a domain's channels and units, or saying why that cannot be."""

from typing import TYPE_CHECKING

import numpy as np

from ugac.data.brightness import bright_level, lost_its_zero
from ugac.data.recognition import as_ct, classes_in
from ugac.io.arrays import Pixels
from ugac.io.image import is_grey
from ugac.utils.errors import UgacError

if TYPE_CHECKING:
    from ugac.data.normalization import Converter, Domain

_MIN_UNSHIFTED_CT = 900  # water, in values that still lack their intercept
_BELOW_FAT = -100  # in Hounsfield units; no stored value with an offset is as low
_MAX_NORMALIZED = 10
_BYTE_TO_WORD = 257  # 255 × 257 = 65535


def converter(domain: Domain, sample: Pixels, *, checked: bool) -> Converter:
    channels = _match_channels(domain, sample)
    sample = channels(sample)
    if domain.scaling == "per_image":
        units = _match_gain(domain, sample, checked)
    elif domain.scaling == "hounsfield":
        units = _match_ct(domain, sample) if checked else _shifted(domain, 0)
    elif not checked:
        units = np.asarray
    else:
        units = _match_classes(domain, sample) if domain.classes else _match_depth(domain, sample)
    if not domain.clipped:
        return lambda pixels: units(channels(pixels))
    return lambda pixels: units(channels(pixels)).astype(np.float32).clip(*domain.ends)


def _match_channels(domain: Domain, sample: Pixels) -> Converter:
    """Convert between grey and grey saved as RGB; refuse any other difference."""
    channels = sample.shape[-1]
    if channels == domain.channels:
        return np.asarray
    if domain.channels in (1, 3) and is_grey(sample) and not domain.channel_ranges:
        return lambda x: np.broadcast_to(x[..., :1], (*x.shape[:-1], domain.channels))
    if (channels, domain.channels, sample.dtype.name) == (3, 1, "uint8"):
        raise UgacError(
            "is in colour (3 channels), but the training files were grey. Save it as a grey "
            "image, or check the model and the direction."
        )
    raise UgacError(
        f"has {channels} channel(s), but its domain has {domain.channels}. Check the direction, "
        "and see how ugac inspect reads its axes."
    )


def _match_gain(domain: Domain, sample: Pixels, checked: bool) -> Converter:
    highs = [high for _, high in domain.channel_ranges or [(domain.low, domain.high)]]
    parts = np.split(sample, len(highs), axis=-1)
    if checked and any(map(lost_its_zero, parts)):
        raise UgacError(
            "holds many negative values, as CT and normalized scans do, but the training "
            "files were magnitudes from zero up. Give the raw scan, or check the direction."
        )
    levels = [bright_level(part) or high for part, high in zip(parts, highs, strict=True)]
    gains = np.divide(highs, levels).astype(np.float32)
    return lambda pixels: pixels.astype(np.float32) * gains


def _match_ct(domain: Domain, sample: Pixels) -> Converter:
    ct = as_ct(sample)
    if ct and ct.window and ct.window[0] > max(domain.low - domain.ct_offset, -_MIN_UNSHIFTED_CT):
        raise UgacError(
            "is CT that was clipped from {:g} to {:g} HU, but the training files showed more. "
            "Give the whole range, or train with that window.".format(*ct.window)
        )
    if ct or sample.min() < _BELOW_FAT:
        return _shifted(domain, domain.ct_offset - (ct.offset if ct else 0))
    if not domain.ct_offset and bright_level(sample) > _MIN_UNSHIFTED_CT:
        raise UgacError(
            "holds neither air nor fat, so it is not in Hounsfield units as the training files "
            "were. Give the whole range with its rescale intercept, or check the direction."
        )
    if sample.dtype.kind == "f" and np.ptp(sample) and np.abs(sample).max() < _MAX_NORMALIZED:
        raise UgacError(
            f"holds values from {sample.min():.3g} to {sample.max():.3g}, where CT has Hounsfield "
            "units. Undo its normalization."
        )
    return _shifted(domain, 0)


def _shifted(domain: Domain, shift: int) -> Converter:
    # Scanners pad the corners with anything down to −3024.
    return lambda pixels: np.maximum(pixels.astype(np.float32) + shift, np.float32(domain.low))


def _match_classes(domain: Domain, sample: Pixels) -> Converter:
    """Refuse a label map with other numbers; a blurred or noisy one has only its units checked."""
    own, known = classes_in(sample), set(domain.classes or ())
    if own and len(own.values) <= 2 * len(known) and (unknown := own.values - known):
        raise UgacError(
            f"holds {min(unknown)}, which is no class of the training files: {domain}. "
            "Number its classes as they do, or check the direction."
        )
    return _match_depth(domain, sample)


def _match_depth(domain: Domain, pixels: Pixels) -> Converter:
    """Bridge 8 and 16 bits where both use their whole range; refuse other foreign units."""
    peak = max(float(pixels.max()), -float(pixels.min()))
    full_word = domain.dtype == "uint16" and domain.high >= 2**15
    if pixels.dtype == np.uint8 and full_word:
        return lambda x: x.astype(np.uint16) * _BYTE_TO_WORD
    if pixels.dtype == np.uint16 and domain.dtype == "uint8" and peak > 255:
        if peak >= 2**15 or not (pixels % _BYTE_TO_WORD).any():
            return lambda x: x.astype(np.float32) / _BYTE_TO_WORD
        foreign = True
    elif domain.clipped and pixels.dtype == domain.dtype:  # a window tells nothing of the rest
        foreign = False
    else:
        reach = float(np.abs(domain.ends).max())
        # In the domain's own type, a dark image is more likely background than a mistake.
        normalized = pixels.dtype.kind == "f" and reach >= 100 and 0.5 <= peak < 3
        too_small = pixels.dtype != domain.dtype and 0 < peak < reach / 100
        too_shallow = pixels.dtype == np.uint8 and reach > 512
        too_large = peak > 4 * reach and (pixels > 4 * reach).mean() > 0.05
        foreign = normalized or too_small or too_shallow or bool(too_large)
    if foreign:
        raise UgacError(
            f"holds {pixels.dtype} values up to {peak:g}, but the training files held "
            f"{domain.dtype} values from {domain.low:g} to {domain.high:g}. "
            "Rescale it to their units."
        )
    return np.asarray
