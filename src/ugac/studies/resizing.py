"""A copy of a data set at one size, since training itself never resizes."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ugac.arrays import whole
from ugac.data.layout import Source, find_split
from ugac.data.reading import half_of
from ugac.errors import UgacError, about, listing
from ugac.image import Image
from ugac.io import read_image
from ugac.io.names import suffix_of, without_suffix
from ugac.io.tiff_writer import TiffWriter
from ugac.progress import Display
from ugac.resampling import resize
from ugac.studies.held_out import SPLITS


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
        # Under the same name, so that pairs still match: pictures are read by their content.
        name = scratch / f"{job.split}{job.domain}" / job.path.relative_to(job.source.folder)
        suffix = ".tif" if image.format == ".npy" else suffix_of(name)
        TiffWriter(suffix).write_image(without_suffix(name), pixels[None], None)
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
