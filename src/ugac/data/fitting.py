"""Describing a set of images as one domain."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from ugac.data.foreground import usual_background
from ugac.data.image_stats import AllStats, ImageStats, Levels
from ugac.data.layout import Source, sequence_of
from ugac.data.normalization import HOUNSFIELD_RANGE, Domain, Plane, Range, Scaling
from ugac.data.planes import best_plane, turned
from ugac.data.recognition import CT, are_labels
from ugac.data.resampling import MAX_RESAMPLING
from ugac.io.image import MAX_CHANNELS
from ugac.utils.errors import UgacError, listing
from ugac.utils.settings import Settings

_MODALITIES: dict[Scaling, str] = {"hounsfield": "CT", "per_image": "MR"}
_KINDS: dict[Scaling, str] = {"hounsfield": "CT", "labels": "labels"}
_QUANTITATIVE = re.compile(r"adc|fa|pet|suv|\w+map", re.IGNORECASE)  # mostly suffixes of BIDS
_OTHER_KIND = "neither CT nor labels"


class ReadSettings(Settings):
    """The settings that bear on how files are read. What is None follows from the files."""

    scaling_a: Scaling | None = None
    """How the intensities of domain A are scaled. By default it follows from the files."""
    scaling_b: Scaling | None = None
    """The same for domain B."""
    window_a: Range | None = None
    """A range to clip domain A to, such as `[-160,240]` in Hounsfield units."""
    window_b: Range | None = None
    """The same for domain B."""
    plane: Plane | Literal["any"] | None = None
    """The plane that volumes are sliced in. By default it follows from the files."""
    pixel_size_um: PositiveFloat | None = None
    """The pixel size that slides are resampled to. By default it is the coarser domain's."""
    subject: str | None = None
    """A regular expression that finds the subject in a file's relative path, as `--subject`."""


def fit_domains(
    sources: Sequence[Source], all_stats: Sequence[AllStats], settings: ReadSettings
) -> tuple[Domain, Domain]:
    """Fit A and B, in one plane and on one size of pixels."""
    plane = settings.plane or best_plane(p for files in all_stats for p in files.values()) or "any"
    chosen = (settings.scaling_a, settings.window_a), (settings.scaling_b, settings.window_b)
    a, b = (
        fit_domain(source, files, *own, plane).model_copy(update={"name": source.name})
        for source, files, own in zip(sources, all_stats, chosen, strict=True)
    )
    if size := settings.pixel_size_um:
        if not (a.pixel_size_um and b.pixel_size_um):
            raise UgacError(
                f"{sources[bool(a.pixel_size_um)]}: no image states its pixel size, so "
                "data.pixel_size_um cannot apply. Leave it out."
            )
        a, b = (each.model_copy(update={"pixel_size_um": (size, size)}) for each in (a, b))
    # Both get the coarser one's pixels, or translation would learn to stretch.
    for key in ("spacing_mm", "pixel_size_um"):
        if all(sizes := [getattr(a, key), getattr(b, key)]):
            coarser, finer = np.max(sizes, axis=0), np.min(sizes, axis=0)
            if (coarser <= MAX_RESAMPLING * finer).all():  # or else one states no real size
                a, b = (each.model_copy(update={key: tuple(coarser.tolist())}) for each in (a, b))
            elif key == "pixel_size_um":  # which no format has a default for
                raise UgacError(
                    f"{sources[0]} has pixels of {sizes[0][0]:g} µm, and {sources[1]} of "
                    f"{sizes[1][0]:g} µm, which is over {MAX_RESAMPLING} times apart. Check their "
                    "headers, or --set data.pixel_size_um to a size between the two."
                )
    return a, b


def fit_domain(
    where: Source | Path,
    files: AllStats,
    chosen: Scaling | None = None,
    window: tuple[float, float] | None = None,
    plane: Plane | Literal["any"] | None = None,
) -> Domain:
    """Describe images as one domain, or name those that do not belong with the rest."""
    all_stats = list(files.values())
    if all(least == most for least, most in (stats.extremes for stats in all_stats)):
        raise UgacError(f"{where}: every image is blank. Check how they were exported.")
    scaling = chosen or _usual_scaling(where, files)
    if window and scaling in ("per_image", "labels"):
        scaling = "calibrated"
    if scaling in ("fitted", "calibrated"):
        # A float image's precision says nothing of its units; an integer picture's depth does.
        types = [p.dtype if p.modality is None and "int" in p.dtype else "float" for p in all_stats]
        _require_alike(where, files, types)
    counts = [1 if stats.grey else stats.shape[3] for stats in all_stats]
    channels = _most_common(counts)
    if channels > MAX_CHANNELS:
        raise UgacError(
            f"{where}: its series have {channels} frames, which training takes for channels, of "
            f"which {MAX_CHANNELS} are the limit. Train on single frames; translate takes a series."
        )
    # Photo collections hold the odd grey picture.
    _require_alike(
        where, files, [f"{channels if (n, channels) == (1, 3) else n}-channel" for n in counts]
    )

    dtype = _most_common(stats.dtype for stats in all_stats)
    intensity = _intensity(all_stats, scaling, dtype, window)
    # No DICOM output may pass for Hounsfield units that is not.
    implied = None if intensity.get("ct_offset") else _MODALITIES.get(scaling)
    domain = Domain.model_validate(
        {
            "channels": channels,
            "dtype": dtype,
            "grey_as_rgb": channels == 1 and _most_common(p.shape[3] for p in all_stats) == 3,
            "scaling": scaling,
            "modality": _most_common(p.modality for p in all_stats) or implied,
            **intensity,
            **_geometry(all_stats, plane or best_plane(all_stats)),
        }
    )
    if scaling not in ("fitted", "calibrated"):
        return domain
    kept = [np.broadcast_to(p.some_pixels, (len(p.some_pixels), channels)) for p in all_stats]
    pixels = np.concatenate(kept).clip(*domain.ends)
    background = usual_background(pixels, domain.scale(pixels))
    return domain.model_copy(update={"background": tuple(map(float, background))})


def are_label_maps(files: AllStats) -> bool:
    """Tell by all of a domain's images, since a dark or plain one may look like labels alone."""
    known = any(stats.modality or stats.ct for stats in files.values())
    return not known and are_labels([stats.classes for stats in files.values()])


def _usual_scaling(where: Source | Path, files: AllStats) -> Scaling:
    varied = {path: p for path, p in files.items() if p.extremes[1] > p.extremes[0]}
    scaling: Scaling = _most_common(stats.scaling for stats in varied.values())
    if scaling == "hounsfield":
        # With an offset or a window, a piece of CT may look like MRI.
        if all(p.ct == CT() for p in varied.values() if p.ct):
            kinds = ["not CT" if p.scaling == "per_image" else "CT" for p in varied.values()]
            _require_alike(where, varied, kinds)
        return scaling
    if are_label_maps(files):
        return "labels"
    _require_alike(where, varied, [_KINDS.get(p.scaling, _OTHER_KIND) for p in varied.values()])
    if scaling == "per_image" and all(_QUANTITATIVE.fullmatch(sequence_of(p)) for p in files):
        return "calibrated"
    return scaling


def _intensity(
    all_stats: Sequence[ImageStats],
    scaling: Scaling,
    dtype: str,
    window: tuple[float, float] | None,
) -> dict[str, Any]:
    """Return the fields of a `Domain` that tell which values become 0 and 1."""
    if scaling == "hounsfield":
        cts = [stats.ct or CT() for stats in all_stats]
        offset, floor = _most_common((ct.offset, ct.window and ct.window[0]) for ct in cts)
        found = max((ct.window for ct in cts if ct.window and ct.window[0] == floor), default=None)
        low, high = window or found or HOUNSFIELD_RANGE
        clipped = bool(window or found)
        return {"low": low + offset, "high": high + offset, "ct_offset": offset, "clipped": clipped}
    if window:
        return {"low": window[0], "high": window[1], "clipped": True}
    if scaling == "labels":
        found_classes = [stats.classes.values for stats in all_stats if stats.classes]
        known = len(found_classes) == len(all_stats)
        leasts, mosts = zip(*(stats.extremes for stats in all_stats), strict=True)
        classes = sorted(frozenset[int]().union(*found_classes)) if known else None
        low, high = (classes[0], classes[-1]) if classes else (min(leasts), max(mosts))
        return {"low": low, "high": high, "classes": classes}
    count = _most_common(len(stats.levels) for stats in all_stats)
    whole_type = dtype == "uint8" and count == 1
    ranges = [
        _range([p.levels[min(index, len(p.levels) - 1)] for p in all_stats], scaling, whole_type)
        for index in range(count)
    ]
    low, high = max(ranges, key=lambda ends: ends[1] - ends[0])
    return {"low": low, "high": high, "channel_ranges": ranges if count > 1 else None}


def _range(images: Sequence[Levels], scaling: Scaling, whole_type: bool) -> tuple[float, float]:
    """Return the intensities of a channel that become 0 and 1.

    8-bit grey and colour use their whole type. Other fitted data, such as 12 bits stored in 16,
    gets a range that neither a few hot pixels in every image nor a few bright images can stretch.
    """
    if scaling == "per_image" and (brights := [each.bright for each in images if each.bright]):
        return 0.0, median_low(brights)
    if whole_type:
        return 0.0, 255.0
    if ends := [each.ends for each in images if each.ends[1] > each.ends[0]]:
        lows, highs = zip(*ends, strict=True)
        return (
            float(np.quantile(lows, 0.05, method="lower")),
            float(np.quantile(highs, 0.95, method="higher")),
        )
    least, most = min(p.extremes[0] for p in images), max(p.extremes[1] for p in images)
    return least, most if most > least else least + max(abs(least), 1)  # an unused channel


def _geometry(all_stats: Sequence[ImageStats], plane: str | None) -> dict[str, Any]:
    # Counted once for each slice, so that scouts weigh little.
    volumes = _most_common(stats.shape[0] > 1 for stats in all_stats for _ in stats.filled)
    spacings, depths = [], []
    for stats in all_stats:
        if stats.grid:
            cut_in = plane if plane and plane != "any" and stats.shape[0] > 1 else stats.grid.plane
            axes = turned(stats.grid, stats.shape, cut_in)
            gap, *spacing = (axes.grid or stats.grid).spacing_mm
            spacings += [spacing] * len(stats.filled)
            depths.append(gap * stats.shape[axes.order[0]])
    scans = volumes and bool(spacings)
    return {
        "volumes": volumes,
        "plane": plane if scans and plane != "any" else None,
        "depth_mm": median_low(depths) if scans else None,
        "spacing_mm": _usual_size(spacings),
        "pixel_size_um": _usual_size([p.pixel_size_um for p in all_stats if p.pixel_size_um]),
    }


def _usual_size(sizes: Sequence[Sequence[float]]) -> list[float] | None:
    return [*map(median_low, zip(*sizes, strict=True))] or None


def _most_common[T](values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def _require_alike(where: Source | Path, files: Iterable[Path], kinds: Sequence[str]) -> None:
    usual = _most_common(kinds)
    odd = [
        f"{path}: is {kind}, but most images in {where} are {usual}. Convert or remove it."
        for path, kind in zip(files, kinds, strict=True)
        if kind != usual
    ]
    if odd:
        raise UgacError(listing(odd))
