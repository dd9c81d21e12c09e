"""The files that the page may show: those of the command with their targets, and dropped ones."""

import re
from collections.abc import AsyncIterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from ugac.data.layout import Source, is_collection, may_share_subject, partners
from ugac.inference.jobs import Job, plan_jobs
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display, plural

MAX_UPLOADED_BYTES = 2 * 10**9  # of all dropped files together

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.')  # in a file's name, on any system


class TooLarge(UgacError):
    """An upload would pass the limit."""


class FileList:
    """The page knows an image only by its index in `jobs`."""

    def __init__(
        self, inputs: Sequence[Path], targets: Sequence[Path], folder: Path, display: Display
    ) -> None:
        self.room_bytes = MAX_UPLOADED_BYTES
        self._folder, self._display, self._numbers = folder, display, count(1)
        self.jobs = self._listed(inputs)
        self.targets = self._matched(self._listed(targets)) if targets else {}

    def _listed(self, inputs: Sequence[Path]) -> list[Job]:
        """List the images that `translate` would find, under the names that it would give."""
        for path in inputs:
            if not (path.exists() or is_collection(path)):
                raise UgacError(f"{path}: does not exist. Check the path.")
        return plan_jobs(inputs, self._display) if inputs else []

    def _matched(self, targets: list[Job]) -> dict[Job, Job]:
        """Match inputs and real targets as pairs are matched."""
        ours, theirs = ({job.name: job for job in side} for side in (self.jobs, targets))
        names = partners(Source(Path(), list(ours)), Source(Path(), list(theirs)))
        if len(ours) == len(theirs) == 1:
            names = dict(zip(ours, theirs, strict=True))
        pairs = {ours[name]: theirs[other] for name, other in names.items()}
        pairs = {a: b for a, b in pairs.items() if may_share_subject(a.source, b.source)}
        if not pairs:
            raise UgacError(
                "--target has no partner for any input. "
                "Give each input and its target the same name, or give just one of each."
            )
        if lone := [job for job in self.jobs if job not in pairs]:
            self._display.warn(
                f"--target has no partner for {plural(len(lone), 'input')}, such as {lone[0].name}."
            )
        return pairs

    def new_drop(self) -> int:
        """Return the number of a new folder, for files that are dropped together."""
        return next(self._numbers)

    def add_drop(self, drop: int) -> int:
        """List a drop's images under its folder's name, and return the index of the first."""
        folder, first = self._place(drop), len(self.jobs)
        if not (files := sorted(folder.glob("*"))):
            raise UgacError("No file has arrived. Drop it again.")
        for job in self._listed(files):
            within = Path() if job.source == folder else Path(folder.name)  # a series is its folder
            self.jobs.append(replace(job, name=within / job.name, stem=within / job.stem))
        return first

    async def receive(
        self, drop: int, name: str, chunks: AsyncIterable[bytes], announced_bytes: int
    ) -> None:
        """Stream one file of a drop to disk. What does not arrive whole is removed."""
        self._check_room(name, announced_bytes)
        path, size = self._place(drop) / (_UNSAFE.sub("_", name) or "_"), 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                try:
                    async for chunk in chunks:
                        self._check_room(name, len(chunk))
                        size += len(chunk)
                        self.room_bytes -= len(chunk)
                        file.write(chunk)
                except BaseException:
                    self.room_bytes += size
                    file.close()
                    path.unlink()
                    raise
        except OSError as error:
            raise UgacError(
                f"{name}: cannot be stored ({error.strerror}). "
                "Name it on the command line of ugac view."
            ) from error

    def _place(self, drop: int) -> Path:
        return self._folder / f"drop-{drop}"

    def _check_room(self, name: str, size_bytes: int) -> None:
        if size_bytes > self.room_bytes:
            raise TooLarge(
                f"{name}: is past the limit of {MAX_UPLOADED_BYTES / 1e9:g} GB for all dropped "
                "files. Name it on the command line of ugac view."
            )
