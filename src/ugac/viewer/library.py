"""The files that the page may show: those given at the start, and those dropped on it."""

import re
from collections.abc import AsyncIterable, Sequence
from pathlib import Path

from ugac.errors import UgacError
from ugac.inference.naming import Job, plan_jobs
from ugac.progress import Display

MOST_UPLOADED_BYTES = 2 * 10**9  # of all dropped files together

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.')  # in a file's name, on any system


class TooLarge(UgacError):
    """An upload would pass the limit."""


class Library:
    """The page knows an image only by its index in `jobs`."""

    def __init__(self, folder: Path, display: Display) -> None:
        self.jobs: list[Job] = []
        self.room_bytes = MOST_UPLOADED_BYTES
        self._folder, self._display = folder, display

    def add(self, inputs: Sequence[Path]) -> int:
        """List the images that `translate` would find, and return the index of the first."""
        for path in inputs:
            if not path.exists():
                raise UgacError(f"{path}: does not exist. Check the path.")
        first = len(self.jobs)
        if inputs:
            self.jobs += plan_jobs(inputs, self._folder / "unwritten", self._display)
        return first

    def add_drop(self, drop: int) -> int:
        """List files that were dropped together, so that DICOM slices form their series."""
        if not (files := sorted(self._place(drop).glob("*"))):
            raise UgacError("no file has arrived. Drop it again.")
        return self.add(files)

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
                f"{name}: cannot be stored ({error.strerror}). Give it to ugac view as INPUT."
            ) from error

    def _place(self, drop: int) -> Path:
        return self._folder / str(drop) / "dropped"  # a series takes its folder's name

    def _check_room(self, name: str, size_bytes: int) -> None:
        if size_bytes > self.room_bytes:
            raise TooLarge(
                f"{name}: is past the limit of {MOST_UPLOADED_BYTES / 1e9:g} GB for all dropped "
                "files. Give it to ugac view as INPUT."
            )
