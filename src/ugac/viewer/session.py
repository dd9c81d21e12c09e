"""The files that the page may show, and the work on them, one request at a time."""

import re
import shutil
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from ugac.data.layout import is_collection
from ugac.inference.jobs import Job, plan_jobs
from ugac.inference.translate import translate_jobs
from ugac.inference.translator import Translator
from ugac.io.outputs import marker
from ugac.utils.errors import UgacError, about
from ugac.utils.progress import Display
from ugac.viewer.scene import Scene

MAX_UPLOADED_BYTES = 2 * 10**9  # of all dropped files together

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.')  # in a file's name, on any system


class TooLarge(UgacError):
    """An upload would pass the limit."""


class FileList:
    """The page knows an image only by its index in `jobs`."""

    def __init__(self, folder: Path, display: Display) -> None:
        self.jobs: list[Job] = []
        self.room_bytes = MAX_UPLOADED_BYTES
        self._folder, self._display = folder, display

    def add(self, inputs: Sequence[Path]) -> int:
        """List the images that `translate` would find, and return the index of the first."""
        for path in inputs:
            if not (path.exists() or is_collection(path)):
                raise UgacError(f"{path}: does not exist. Check the path.")
        first = len(self.jobs)
        if inputs:
            self.jobs += plan_jobs(inputs, self._display)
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
                f"{name}: is past the limit of {MAX_UPLOADED_BYTES / 1e9:g} GB for all dropped "
                "files. Give it to ugac view as INPUT."
            )


class Session:
    """Holds one file open, so memory does not grow with the files that were looked at."""

    def __init__(self, translator: Translator, folder: Path) -> None:
        self.translator, self._folder = translator, folder
        self._open: dict[tuple[Job, bool], Scene] = {}
        self._archives: dict[tuple[Job, bool], Path] = {}
        self._lock = Lock()  # a generator holds state while it works through tiles or dropout

    @contextmanager
    def scene(self, job: Job, *, reverse: bool) -> Iterator[Scene]:
        """Lend a file's scene. Errors, the borrower's too, gain the file's name."""
        with self._lock, about(job.name):
            try:
                if (job, reverse) not in self._open:
                    self._open.clear()
                    self._open[job, reverse] = Scene(self.translator, job.read(), reverse=reverse)
                yield self._open[job, reverse]
            except MemoryError as error:
                raise UgacError("does not fit in memory. Split the image.") from error

    def archive(self, job: Job, *, reverse: bool) -> Path:
        """Return a ZIP file of what `translate` writes for an image."""
        with self._lock:
            if (job, reverse) not in self._archives:
                stem = self._folder / f"result-{len(self._archives)}"
                with TemporaryDirectory(dir=self._folder) as out:
                    silent = Display(silent=True)
                    translate_jobs(self.translator, lambda: [job], Path(out), silent, reverse)
                    shutil.rmtree(marker(Path(out), "translate"))
                    self._archives[job, reverse] = Path(shutil.make_archive(str(stem), "zip", out))
            return self._archives[job, reverse]
