"""A benchmark's images: those for scoring and for tuning, and a copy of all at one size."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ugac.data.dataset import Dataset
from ugac.data.fingerprints import fingerprints
from ugac.data.layout import (
    SPLITS,
    Source,
    Sources,
    find_sources,
    find_split,
    held_out_splits,
)
from ugac.data.reading import half_of
from ugac.data.resampling import resize, resize_slices
from ugac.evaluation.eval_set import EvalImage, EvalSet
from ugac.io.arrays import whole
from ugac.io.files import read_image
from ugac.io.image import Image, Output
from ugac.io.paths import suffix_of, without_suffix
from ugac.io.tiff import TiffWriter
from ugac.utils.errors import UgacError, about, listing
from ugac.utils.progress import Display

_TUNING_EVERY = 5

Reader = Callable[[Sources, bool | None], EvalSet]  # takes `paired` as its second argument


def benchmark_eval_sets(
    dataset: Path, read: Reader, paired: bool | None, unseen: Sequence[set[int]], *, tuning: bool
) -> tuple[EvalSet, EvalSet | None]:
    """Return the images to score and, if wanted, images to tune on; they share no input.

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
        origin = "There is no test or val split, so they are the images that training holds out."
    scored = replace(scored, origin=origin)
    if not tuning:
        return scored, None

    spare = read(splits[1][1], paired) if len(splits) > 1 else None
    if spare and not scored.seen_files(torch.cat([c.input.fingerprints for c in spare.cases])):
        return scored, spare
    inputs, lone_targets = [case.input for case in scored.cases], scored.lone_targets
    tuned = _tuning_subjects(inputs) | (set() if scored.pairs else _tuning_subjects(lone_targets))

    def part(for_tuning: bool) -> EvalSet:
        cases = {case for case in scored.cases if (case.input.subject in tuned) == for_tuning}
        return scored.only(cases, [x for x in lone_targets if (x.subject in tuned) == for_tuning])

    return part(False), part(True)


def _tuning_subjects(images: Sequence[EvalImage]) -> set[str]:
    subjects = list(dict.fromkeys(image.subject for image in images))
    if len(subjects) < _TUNING_EVERY:
        raise UgacError(
            "there are too few held-out subjects both to search on and to score. "
            "Add a val split beside the test split, or leave out --search."
        )
    return set(subjects[::_TUNING_EVERY])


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


class _Job(NamedTuple):
    split: str
    domain: str
    source: Source
    path: Path


def holds_pictures(source: Source) -> bool:
    """Tell by its first file whether a domain is of plain 2D images."""
    path = source.files[0]
    with about(path):
        return _is_picture(read_image(path, source.series.get(path, ())))


def _is_picture(image: Image) -> bool:
    return image.modality is None and image.pixels.shape[0] == 1


@contextmanager
def resized(
    dataset: Path, side: int | None, label_domain: str | None, scratch: Path, display: Display
) -> Iterator[tuple[Path, list[str]]]:
    """Yield the data set with every image at side×side, and the held-out files that it lacks.

    The copy lives in `scratch`. Without a side, it is the data set itself.
    """
    if side is None:
        yield dataset, []
        return

    def copy(job: _Job) -> str | None:
        try:
            image = half_of(
                read_image(job.path, job.source.series.get(job.path, ())), job.source.half
            )
        except UgacError as error:
            return f"{job.path}: {error}"
        if not _is_picture(image):
            raise UgacError(
                f"{job.path}: is a scan or a stack, which keeps its grid. Omit --resize."
            )
        pixels = resize(whole(image.pixels)[0], (side, side), labels=job.domain == label_domain)
        no_data = image.no_data
        no_data = None if no_data is None else resize_slices(no_data, (side, side), labels=True)
        # Under the same name, so that pairs still match: pictures are read by their content.
        name = scratch / f"{job.split}{job.domain}" / job.path.relative_to(job.source.folder)
        suffix = ".tif" if image.format == ".npy" else suffix_of(name)
        TiffWriter(suffix).write(without_suffix(name), pixels[None], Output(no_data=no_data))
        return None

    jobs = [
        _Job(split, domain, source, path)
        for split in ("train", *SPLITS)
        for domain, source in zip("AB", find_split(dataset, split) or (), strict=False)
        for path in source.files
    ]
    problems: dict[str, str] = {}  # each with its split
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
    try:
        with ThreadPoolExecutor() as pool, display.bar("Resizing", len(jobs)) as advance:
            for job, problem in zip(jobs, pool.map(copy, jobs), strict=True):
                problems |= {problem: job.split} if problem else {}
                advance()
        if "train" in problems.values():
            raise UgacError(listing(list(problems)))
        yield scratch, list(problems)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
