"""Stacking DICOM frames into a volume: their order, their spacing, and slices that are missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ugac.io.arrays import Pixels
from ugac.io.dicom.series import Frame, sweeps
from ugac.io.geometry import Axes

_SAME_GAP = 0.2  # a share; positions are often rounded to 0.1 mm
_MAX_GROWTH = 4  # of a volume, by slices that stand in for missing ones


@dataclass(frozen=True)
class Stacking:
    slots: Sequence[int]  # each frame's slice; those of missing frames are left free
    first: Frame | None = None  # the lowest, if the frames are parallel
    step_mm: Pixels | None = None  # under a tilted gantry it leaves the frames' normal
    placed: bool = False  # the frames are the slices of one volume, with a place in the patient
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, frames: Sequence[Frame]) -> Self:
        if not all(frame.parallel_to(frames[0]) for frame in frames):
            return cls(range(len(frames)))
        runs = sweeps(frames)
        ranks = np.argsort([index for run in runs for index in run])
        first, placed = frames[runs[0][0]], len(runs) == 1 and all(f.spacing for f in frames)
        steps = np.diff(np.array([frames[index].position for index in runs[0]]), axis=0)
        if not len(steps):
            return cls(ranks.tolist(), first, None, placed)

        gaps = steps @ first.normal
        multiples = gaps / np.median(gaps[gaps <= (1 + _SAME_GAP) * gaps.min()])
        counts = multiples.round().astype(int)
        total, is_whole = counts.sum() + 1, np.abs(multiples - counts).max() <= _SAME_GAP
        uneven = f"is unevenly spaced, by {gaps.min():.3g} to {gaps.max():.3g} mm"
        warnings: tuple[str, ...] = ()
        if total > len(runs[0]) or not is_whole:
            warnings = (f"{uneven}, but is treated as even.",)
        if is_whole and len(runs) == 1 and len(frames) < total <= _MAX_GROWTH * len(frames):
            ranks, steps = np.cumsum([0, *counts])[ranks], steps / counts[:, None]
            warnings = (
                f"lacks {total - len(frames)} of {total} slices, the first after slice "
                f"{np.argmax(counts > 1) + 1}, and so {uneven}. The nearest slices stand in for "
                "the missing ones, which are not written. Look for its other files.",
            )
            if len({frame.thickness for frame in frames}) > 1:  # so nothing need be missing
                warnings = (f"{uneven}. Its thicker slices are repeated to even that out.",)
        return cls(ranks.tolist(), first, np.median(steps, axis=0), placed, warnings)

    @property
    def depth(self) -> int:
        return max(self.slots) + 1

    @property
    def gap(self) -> float | None:
        """Return the distance between slices along their normal, in mm."""
        if self.first is None or self.step_mm is None:
            return None
        return round(float(self.step_mm @ self.first.normal), 6)

    def stand_ins(self) -> Iterator[tuple[int, int]]:
        """Yield each missing slice with the nearest one that is there."""
        for below, above in pairwise(sorted(self.slots)):
            for slot in range(below + 1, above):
                yield slot, below if slot - below <= above - slot else above

    def axes(self, shape: tuple[int, ...]) -> Axes:
        first = self.first
        if not first or not first.spacing or not first.orientation:
            return Axes()
        step = first.normal * (first.thickness or 1) if self.step_mm is None else self.step_mm
        across, down = np.reshape(first.orientation, (2, 3))
        steps = step, down * first.spacing[0], across * first.spacing[-1]
        return Axes.of(np.array(first.position), np.array(steps), shape)
