"""Recognizing CT and labels by their values, since most formats do not say what they hold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ugac.io.arrays import Array, Pixels, bands

CT_OFFSET = 1024  # what scanners add to Hounsfield units, to store them without a sign

# In Hounsfield units.
_AIR = -1100, -900
_SOFT_TISSUE = -150, 100
_AROUND_SOFT_TISSUE = -500, 200  # little but soft tissue lies within these
_FAT = -50  # and below
_BONE = 300
_TISSUE_PEAK = 100  # wide; MRI's tissues spread further
_MIN_WINDOW = 40
_MAX_UNITS = 4096

_RESCALED_ENDS = (0, 1), (0, 255)
_MIN_SATURATED = 0.02  # of the foreground

_MAX_CLASSES = 200
_LAST_SMALL_CLASS = 32
_WHITE = 255  # the foreground of a mask, or the class to ignore
_MIN_FLATNESS = 0.4, 0.8  # of small class numbers, and of any others
_GLANCE = 4096  # values that rule most images out


class CT(NamedTuple):
    offset: int = 0  # the value of water
    window: tuple[float, float] | None = None  # that it was clipped to


def as_ct(values: Pixels) -> CT | None:
    """Tell how a scan's values hold CT, if they do."""
    air = _count(values, *_AIR)
    if air > 0.1 * np.count_nonzero(values < -200) and air > 0.01 * values.size:
        return CT()
    if _has_tissue_and_bone(values, CT_OFFSET):
        return CT(CT_OFFSET)
    least, most = ends = float(values.min()), float(values.max())
    if _is_ct_without_air(values):
        return CT()
    if ends in _RESCALED_ENDS or not _MIN_WINDOW <= most - least <= _MAX_UNITS:
        return None
    between = values[(values > least) & (values < most)]
    if not _piles_at_least(values) or 2 * _count(between, *_SOFT_TISSUE) <= between.size:
        return None
    # MRI starts at zero too, and a scan may have nothing as dense as its window's top.
    clipped = _piles_at_most(values) or (least < 0 and _is_narrow(between))
    return CT(window=ends) if clipped else None


def _is_ct_without_air(values: Pixels) -> bool:
    """MRI has no fat or padding below zero, and a difference image has a long negative tail."""
    windowed = values.min() >= _AIR[0] and _piles_at_least(values)
    tail = 4 * _count(values, _AIR[1], -_BONE) > np.count_nonzero(values > _BONE)
    fat = (values < _FAT).mean() > 0.01
    return bool(fat and not (windowed or tail) and _has_tissue_and_bone(values, 0))


def _has_tissue_and_bone(values: Pixels, offset: int) -> bool:
    """Look for soft tissue, and for some bone, with water at `offset`."""
    body = values[values >= offset + _AROUND_SOFT_TISSUE[0]].astype(np.float32) - offset
    around = body[body <= _AROUND_SOFT_TISSUE[1]]
    if around.size <= 0.2 * body.size or np.count_nonzero(body > _BONE) < 0.001 * body.size:
        return False
    return _count(around, *_SOFT_TISSUE) > 0.75 * around.size and _is_narrow(around)


def _is_narrow(values: Pixels) -> bool:
    """Tell whether about half of the values lie in one peak, as CT's soft tissue does."""
    # Fat and muscle make two peaks in a body, so the upper one is tried too.
    peaks = np.quantile(values, [0.5, 0.8])
    near = max(_count(values, peak - _TISSUE_PEAK / 2, peak + _TISSUE_PEAK / 2) for peak in peaks)
    return near > 0.45 * values.size


def _piles_at_least(values: Pixels) -> bool:
    return bool((values == values.min()).mean() > 0.05)


def _piles_at_most(values: Pixels) -> bool:
    """Tell saturated values from a peak that merely ends there."""
    least, most = float(values.min()), float(values.max())
    at_most = np.count_nonzero(values == most)
    just_below = _count(values, most - 0.01 * (most - least), most) - at_most
    return bool(at_most > max(_MIN_SATURATED * np.count_nonzero(values > least), 2 * just_below))


def is_rescaled_window(values: Pixels) -> bool:
    """Tell a scan that was clipped and then stretched, after which it has no gain of its own."""
    ends = float(values.min()), float(values.max())
    shaded = bool(((values > ends[0]) & (values < ends[1])).any())
    return ends in _RESCALED_ENDS and shaded and _piles_at_least(values) and _piles_at_most(values)


def _count(values: Pixels, least: float, most: float) -> int:
    return int(np.count_nonzero((values >= least) & (values <= most)))


class Classes(NamedTuple):
    """The few whole numbers that an image consists of."""

    values: frozenset[int]
    flatness: float  # the share of its foreground that equals the next pixel

    @property
    def are_small(self) -> bool:
        return all(0 <= value <= _LAST_SMALL_CLASS for value in self.values - {_WHITE})


def classes_in(values: Pixels, whole: Array | None = None) -> Classes | None:
    """Return the classes of one channel's `values`; in all of `whole`, if they only sample it."""
    if not _are_classes(np.unique(values.ravel()[:: values.size // _GLANCE + 1])):
        return None
    found, counts = np.unique(values, return_counts=True)
    row = values.ravel()
    inside = row[:-1] != found[counts.argmax()]
    flatness = float((row[:-1] == row[1:])[inside].mean()) if inside.any() else 1.0
    for region in bands(whole.shape) if whole is not None and _are_classes(found) else ():
        found = np.union1d(found, np.unique(whole[region]))  # type: ignore[index]
    return Classes(frozenset(map(int, found)), flatness) if _are_classes(found) else None


def _are_classes(distinct: Pixels) -> bool:
    return len(distinct) <= _MAX_CLASSES and not (distinct % 1).any()


def are_labels(images: Sequence[Classes | None]) -> bool:
    """Tell whether a domain's images are label maps: flat regions of small or recurring numbers."""
    found = [each for each in images if each]
    if len(found) < len(images):
        return False
    classes = frozenset[int]().union(*(each.values for each in found))
    flatness = np.median([each.flatness for each in found if len(each.values) > 1] or 0)
    if all(each.are_small for each in found):
        return bool(len(classes) == 2 or flatness >= _MIN_FLATNESS[0])
    images_per_class = sum(len(each.values) for each in found) / len(classes)
    recurring = images_per_class >= max(len(found) / 4, 2) and len(classes) <= _MAX_CLASSES
    return bool(recurring and flatness >= _MIN_FLATNESS[1])
