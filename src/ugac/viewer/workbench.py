"""The model's work for the page, one request at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

from ugac.errors import UgacError, about
from ugac.inference.batch import translate
from ugac.inference.naming import Job
from ugac.inference.translator import Translator
from ugac.io import read_image
from ugac.viewer.scene import Scene


class Workbench:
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
                    image = read_image(job.source, job.parts)
                    self._open[job, reverse] = Scene(self.translator, image, reverse=reverse)
                yield self._open[job, reverse]
            except MemoryError as error:
                raise UgacError("does not fit in memory. Split the image.") from error

    def archive(self, job: Job, *, reverse: bool) -> Path:
        """Return a ZIP file of what `translate` writes for an image."""
        with self._lock:
            if (job, reverse) not in self._archives:
                stem = self._folder / f"result-{len(self._archives)}"
                with TemporaryDirectory(dir=self._folder) as out:
                    inputs = job.parts or job.source
                    translate(self.translator, inputs, out=out, reverse=reverse, quiet=True)
                    self._archives[job, reverse] = Path(shutil.make_archive(str(stem), "zip", out))
            return self._archives[job, reverse]
