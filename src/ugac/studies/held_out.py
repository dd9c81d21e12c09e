"""Which of a data set's images are for scoring, and which for tuning."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from os.path import abspath
from pathlib import Path

import torch
from torch import Tensor

from ugac.data.dataset import Dataset
from ugac.data.layout import Source, Sources, find_sources, find_split
from ugac.errors import UgacError
from ugac.evaluation.cases import Cases
from ugac.evaluation.leaks import prints_of
from ugac.metrics.fingerprints import among, fingerprints

SPLITS = ("test", "val", "pairs")  # the first that a data set has is scored
_TUNING_EVERY = 5

Reader = Callable[[Sources, bool | None], Cases]  # takes `paired` as its second argument


def held_out_splits(dataset: Path) -> dict[str, Sources]:
    return {split: found for split in SPLITS if (found := find_split(dataset, split))}


def scored_split(path: Path) -> Sources:
    """Return a data set's split for scoring, or the split that `path` itself is."""
    if found := held_out_splits(path):
        return next(iter(found.values()))
    folder = Path(abspath(path))  # noqa: PTH100
    if folder.name.lower() in SPLITS and (own := find_split(folder.parent, folder.name.lower())):
        return own
    raise UgacError(
        f"{path}: holds neither testA/ and testB/, nor valA/ and valB/, nor side-by-side images "
        "in test/ or val/. Give held-out images of A and of B as two folders."
    )


def benchmark_cases(
    dataset: Path, read: Reader, paired: bool | None, unseen: Sequence[set[int]], *, tuning: bool
) -> tuple[Cases, Cases | None]:
    """Return the cases to score and, if wanted, cases to tune on; they share no input.

    `unseen` are the files of A and of B that no run trains on, which serve where there is no split.
    """
    splits = list(held_out_splits(dataset).items())
    if splits:
        scored, origin = (
            read(splits[0][1], paired),
            f"They are the data set's {splits[0][0]} split.",
        )
    else:
        both = find_sources(dataset)
        left_out = _left_out(both[0], unseen[0]), _left_out(both[1], unseen[1])
        # So few images could not show whether their names make them pairs.
        unrelated = paired is None and not read(both, None).pairs
        scored = read(left_out, False if unrelated else paired)
        origin = "With no test or val split of both domains, they are those that training omits."
    scored = replace(scored, notes=[origin, *scored.notes])
    if not tuning:
        return scored, None

    spare = read(splits[1][1], paired) if len(splits) > 1 else None
    if spare and not among(prints_of(scored.inputs), prints_of(spare.inputs)).any():
        return scored, spare
    if min(len(scored.inputs), len(scored.targets)) < _TUNING_EVERY:
        raise UgacError(
            "there are too few held-out images both to search on and to score. "
            "Add a val split beside the test split, or leave out --search."
        )
    tuned = [i % _TUNING_EVERY == 0 for i in range(max(len(scored.inputs), len(scored.targets)))]
    return scored.where([not taken for taken in tuned]), scored.where(tuned)


def never_trained_on(training: Dataset, shares: Iterable[float]) -> list[set[int]]:
    """Return the indices of A's and of B's images that runs with all these shares hold out."""
    splits = zip(*map(training.splits, set(shares)), strict=True)
    return [set.intersection(*(set(split.held_whole) for split in side)) for side in splits]


def trained_on(training: Dataset, unseen: Sequence[set[int]]) -> Tensor:
    """Return the fingerprints of the images that some run trains on."""
    sides = zip((training.a, training.b), unseen, strict=True)
    parts = [part for side, left in sides for i, part in enumerate(side.parts) if i not in left]
    return torch.cat([fingerprints(*part) for part in parts])


def _left_out(source: Source, indices: set[int]) -> Source:
    if not indices:
        raise UgacError(
            f"{source.folder}: no image is held out of every run, so there is nothing to score. "
            "Add testA/ and testB/, or valA/ and valB/, or side-by-side images in test/ or val/."
        )
    return replace(source, files=[source.files[index] for index in sorted(indices)])
