"""The frames that DICOM headers describe, and the volumes that they make up."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from filecmp import cmp
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from ugac.io.arrays import Pixels

Numbers = tuple[float, ...] | None

_SAME_COSINE = 0.01
_SAME_POSITION = 0.05  # mm, or that share of a thinner slice

_SHARED = (
    *("SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel", "PixelRepresentation"),
    *("SOPClassUID", "EchoNumbers", "TemporalPositionIdentifier"),
)
_BY_PRODUCT = re.compile("LOCALIZER|SURVIEW|SCREEN SAVE")  # in ImageType


@dataclass(frozen=True)
class Frame:
    position: Numbers
    orientation: Numbers
    spacing: Numbers  # between rows, and between columns
    thickness: float | None
    slope: float
    intercept: float

    @property
    def normal(self) -> Pixels:
        assert self.orientation
        return np.cross(self.orientation[:3], self.orientation[3:])

    def parallel_to(self, other: Frame) -> bool:
        """Tell whether both frames have a place, and the same rows and columns but for rounding."""
        if not (self.position and self.orientation and other.position and other.orientation):
            return False
        return bool(np.abs(np.subtract(self.orientation, other.orientation)).max() < _SAME_COSINE)


def read_header(path: Path) -> Dataset:
    """Read all but the pixels. Old files lack the preamble that marks them as DICOM."""
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def other_content(header: Dataset) -> str | None:
    """Name what a file holds in place of an image, such as a plan or a report."""
    kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
    if "Rows" in header or not kind or "Image Storage" in kind.name:
        return None
    return "private data" if kind.is_private else kind.name


def whole_number(header: Dataset, name: str) -> int:
    """Return a number that only orders things; anonymizers leave all sorts there."""
    try:
        return int(header.get(name) or 0)
    except ValueError:
        return 0


def frames_of(header: Dataset) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    shared = header.get("SharedFunctionalGroupsSequence") or []
    # Dose grids and SPECT state the first frame's position, and the others' distances from it.
    offsets, detectors = _numbers(header.get("GridFrameOffsetVector")), []
    if "RECON" in str(header.get("ImageType")) and header.get("SpacingBetweenSlices"):
        detectors = list(header.get("DetectorInformationSequence") or [])[:1]
        numbers = _numbers(header.get("SliceVector")) or range(count)
        offsets = tuple(number * float(header.SpacingBetweenSlices) for number in numbers)
    frames = []
    for index in range(count):

        def value(group: str, name: str, index: int = index) -> Numbers:
            groups = (
                holder.get(f"{group}Sequence") for holder in (*own[index : index + 1], *shared)
            )
            holders = [items[0] for items in groups if items] + [header, *detectors]
            return next(filter(None, (_numbers(holder.get(name)) for holder in holders)), None)

        position = value("PlanePosition", "ImagePositionPatient")
        orientation = value("PlaneOrientation", "ImageOrientationPatient")
        if position and orientation and offsets and len(offsets) >= count:
            step = np.cross(orientation[:3], orientation[3:]) * (offsets[index] - offsets[0])
            position = tuple((position + step).tolist())
        elif count > 1 and not own:  # a film, which has one position for all its frames
            position = None
        (thickness,) = value("PixelMeasures", "SliceThickness") or (None,)
        rescale = "PixelValueTransformation"
        (slope,) = value(rescale, "RescaleSlope") or value(rescale, "DoseGridScaling") or (1,)
        (intercept,) = value(rescale, "RescaleIntercept") or (0,)
        spacing = value("PixelMeasures", "PixelSpacing")
        frames.append(Frame(position, orientation, spacing, thickness, slope, intercept))
    return frames


def sweeps(frames: Sequence[Frame]) -> list[list[int]]:
    """Sort parallel frames by position. A repeated one, as of a second echo, starts a sweep."""
    heights = np.array([np.dot(frame.position or 0, frames[0].normal) for frame in frames])
    ladder = np.sort(heights)
    tolerance = _SAME_POSITION * min(frames[0].thickness or 1, 1)
    rungs = ladder[np.diff(ladder, prepend=-np.inf) > tolerance].searchsorted(heights, "right")
    seen: Counter[int] = Counter()
    found: dict[int, list[int]] = {}
    for index, rung in enumerate(rungs.tolist()):
        found.setdefault(seen[rung], []).append(index)
        seen[rung] += 1
    return [sorted(indices, key=lambda index: heights[index]) for indices in found.values()]


def _numbers(value: Any) -> Numbers:
    return None if value is None or value == "" else tuple(map(float, np.atleast_1d(value))) or None


@dataclass(frozen=True)
class Grouping:
    single: list[Path] = field(default_factory=list)  # images by themselves, and damaged files
    series: dict[Path, tuple[Path, ...]] = field(default_factory=dict)
    skipped: dict[Path, str] = field(default_factory=dict)


class _Slice(NamedTuple):
    number: int
    path: Path
    frame: Frame
    kind: str  # its ImageType


def group(files: Iterable[Path]) -> Grouping:
    """Join the parallel slices of one series and folder.

    A volume is named after its folder or, if that holds others too, after its first file.
    """
    grouping, extras, captures = Grouping(), [], set()
    stacks: dict[tuple[object, ...], list[_Slice]] = defaultdict(list)
    has_volume = False
    for path in files:
        try:
            header = read_header(path)
            if other_content(header):
                grouping.skipped[path] = "DICOM file(s) without an image"
                continue
            frame, *others = frames_of(header)
            kind, placed = str(header.get("ImageType")), frame.parallel_to(frame)
            if header.get("SOPClassUID") == uid.SecondaryCaptureImageStorage:
                captures.add(path)
            if _BY_PRODUCT.search(kind):
                extras.append(path)
            elif placed and not others:
                key = path.parent, "DERIVED" in kind, *(str(header.get(name)) for name in _SHARED)
                stacks[key].append(
                    _Slice(whole_number(header, "InstanceNumber"), path, frame, kind)
                )
            else:
                has_volume |= placed
                (extras if path in captures else grouping.single).append(path)
        except Exception:  # reading it will say why
            grouping.single.append(path)

    volumes = defaultdict(list)
    for slices in stacks.values():
        for parts in _volumes(sorted(slices, key=lambda one: one[:2])):
            if len(parts) > 1:
                volumes[parts[0].parent].append(parts)
            elif _is_copy(parts[0], slices):
                grouping.skipped[parts[0]] = "second copies of a DICOM slice"
            else:
                (extras if parts[0] in captures else grouping.single).append(parts[0])
    for folder, found in volumes.items():
        grouping.series.update({folder if len(found) == 1 else min(p): p for p in found})
    # Beside volumes they are by-products of the examination; by themselves, they are the data.
    if volumes or has_volume:
        grouping.skipped.update(dict.fromkeys(extras, "localizer(s) or screen capture(s)"))
    else:
        grouping.single.extend(extras)
    return grouping


def _is_copy(path: Path, slices: list[_Slice]) -> bool:
    """Tell whether an earlier slice of the same number is the very same file."""
    own = next(one for one in slices if one.path == path)
    twins = (one.path for one in slices if one.number == own.number and one.path < path)
    return any(cmp(path, twin, shallow=False) for twin in twins)


def _volumes(slices: list[_Slice]) -> Iterator[tuple[Path, ...]]:
    while slices:
        parallel = [one for one in slices if one.frame.parallel_to(slices[0].frame)]
        taken = {one.path for one in parallel}
        slices = [one for one in slices if one.path not in taken]
        kinds = defaultdict(list)
        for one in parallel:
            kinds[one.kind].append(one)
        # ImageType tells magnitude from phase at one position, but may also change along a volume.
        deepest = max(len(_sweeps(own)) for own in kinds.values())
        for own in kinds.values() if len(_sweeps(parallel)) > deepest else [parallel]:
            yield from _sweeps(own)


def _sweeps(slices: list[_Slice]) -> list[tuple[Path, ...]]:
    runs = sweeps([one.frame for one in slices])
    return [tuple(slices[index].path for index in run) for run in runs]
