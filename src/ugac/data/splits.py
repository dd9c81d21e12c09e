"""Which images training leaves out. No seed changes that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ugac.data.sampling import ImageSlices
from ugac.io.arrays import spread

_MAX_HELD_OUT = 32
_MIN_SUBJECTS = 3  # with fewer, a whole one is too much to spare
_MIN_SLAB = 3
_SUBJECT = re.compile(r"IXI\d+|sub-[A-Za-z0-9]+")


class Split(NamedTuple):
    training: list[ImageSlices]
    held_out: list[ImageSlices]
    held_whole: list[int]  # the indices of the images that training never sees


def subjects_of(
    names: Sequence[Sequence[str]], patients: Sequence[Sequence[str | None]]
) -> list[list[str]]:
    """Tell whose each volume of both domains is, in terms that the two share if they can."""
    by_header = [_subjects(*side) for side in zip(names, patients, strict=True)]
    by_name = [_subjects(side, [None]) for side in names]
    return max(by_header, by_name, key=lambda both: bool(set(both[0]) & set(both[-1])))


def _subjects(names: Sequence[str], patients: Sequence[str | None]) -> list[str]:
    """Go by IXI's or BIDS's names, by DICOM's patient, or by the top folder."""
    if all(matches := [_SUBJECT.search(name) for name in names]):
        return [match[0] for match in matches if match]
    folders = [name.partition("/")[0] for name in names]
    for subjects in (patients, folders):  # a shared placeholder or folder tells nothing
        if all(subjects) and len(set(subjects)) >= _MIN_SUBJECTS:
            return list(map(str, subjects))
    return list(names)


def split_pictures(parts: Sequence[ImageSlices], share: float) -> Split:
    return _apart(parts, spread(len(parts), min(round(len(parts) * share), _MAX_HELD_OUT)).tolist())


def split_volumes(
    parts: Sequence[ImageSlices], subjects: Sequence[str], others: Sequence[str], share: float
) -> Split:
    """Hold out whole subjects, the same as among the `others` if those share some; or a slab."""
    common = set(subjects) & set(others)
    pool = sorted(common if len(common) >= _MIN_SUBJECTS else set(subjects))
    if not share or len(pool) >= _MIN_SUBJECTS:
        count = min(max(round(len(pool) * share), share > 0), _MAX_HELD_OUT)
        held = {pool[index] for index in spread(len(pool), count)}
        return _apart(parts, [index for index, subject in enumerate(subjects) if subject in held])
    # Every volume of one subject gives up the same stretch, with a gap for the context.
    training, held_out = [], []
    for part, subject in zip(parts, subjects, strict=True):
        count = max(round(len(part.slices) * share), _MIN_SLAB)
        slab = part.slices[(len(part.slices) - count) // 2 :][:count]
        rest = part.slices[(part.slices < slab[0] - 1) | (part.slices > slab[-1] + 1)]
        if subject == pool[0] and len(rest) >= 2 * count:
            held_out.append(ImageSlices(part.image, slab))
            part = ImageSlices(part.image, rest)
        training.append(part)
    return Split(training, held_out, [])


def _apart(parts: Sequence[ImageSlices], held: list[int]) -> Split:
    left_out = set(held)
    training = [part for index, part in enumerate(parts) if index not in left_out]
    return Split(training, [parts[index] for index in held], held)
