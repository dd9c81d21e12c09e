"""Which images training leaves out. No seed changes that."""

from collections.abc import Sequence
from typing import NamedTuple

from ugac.data.sampling import ImageSlices
from ugac.io.arrays import spread

_MAX_HELD_OUT = 32
_MAX_EXCESS = 2.5  # whole subjects may hold so many times the share that was asked for
_MIN_SLAB = 3


class Split(NamedTuple):
    training: list[ImageSlices]
    held_out: list[ImageSlices]
    held_whole: list[int]  # the indices of the images that training never sees
    held_slabs: Sequence[int] = ()  # those of the volumes that give up a slab


def split_pictures(parts: Sequence[ImageSlices], share: float) -> Split:
    return _apart(parts, spread(len(parts), min(round(len(parts) * share), _MAX_HELD_OUT)).tolist())


def split_subjects(
    parts: Sequence[ImageSlices], subjects: Sequence[str], others: Sequence[str], share: float
) -> Split | None:
    """Hold out whole subjects, the same as among the `others` if those share most.

    Return None if even one is far more than the share.
    """
    pool, total = _candidates(subjects, others)
    chosen = {
        pool[index]
        for index in spread(len(pool), min(max(round(total * share), share > 0), _MAX_HELD_OUT))
    }
    split = _apart(parts, [index for index, subject in enumerate(subjects) if subject in chosen])
    fits = _count(split.held_out) <= _MAX_EXCESS * share * _count(parts)
    return split if fits and split.training else None


def split_slab(
    parts: Sequence[ImageSlices], subjects: Sequence[str], others: Sequence[str], share: float
) -> Split:
    """Hold out the same middle stretch of each volume of one subject, and a gap for the context."""
    chosen = _candidates(subjects, others)[0][0]
    own = [index for index, subject in enumerate(subjects) if subject == chosen]
    own_share = share * (_count(parts) / _count([parts[index] for index in own]))
    training, held_out, slabs = list(parts), [], []
    for index in own:
        image, filled = parts[index]
        count = max(min(round(len(filled) * own_share), (len(filled) - 2) // 3), _MIN_SLAB)
        slab = filled[(len(filled) - count) // 2 :][:count]
        rest = filled[(filled < slab[0] - 1) | (filled > slab[-1] + 1)]
        if len(rest) >= 2 * count:
            training[index] = ImageSlices(image, rest)
            held_out.append(ImageSlices(image, slab))
            slabs.append(index)
    return Split(training, held_out, [], slabs)


def _candidates(subjects: Sequence[str], others: Sequence[str]) -> tuple[list[str], int]:
    """Return the subjects that may be held out, and the number that the share applies to."""
    own, common = set(subjects), set(subjects) & set(others)
    smaller = min(len(own), len(set(others)))
    if 2 * len(common) >= smaller > 0:
        return sorted(common), smaller
    return sorted(own - common), len(own)  # the few that have both are needed as pairs


def _count(parts: Sequence[ImageSlices]) -> int:
    return sum(len(part.slices) for part in parts)


def _apart(parts: Sequence[ImageSlices], held: list[int]) -> Split:
    left_out = set(held)
    training = [part for index, part in enumerate(parts) if index not in left_out]
    return Split(training, [parts[index] for index in held], held)
