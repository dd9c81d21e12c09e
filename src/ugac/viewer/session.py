"""The views and downloads of the page's files, always of what the disk holds now."""

import shutil
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from typing import Any, NamedTuple

from ugac.inference.jobs import Job
from ugac.inference.translate import translate_jobs
from ugac.inference.translator import Translator
from ugac.io.image import Image
from ugac.io.outputs import marker
from ugac.io.results import stamp_of
from ugac.utils.devices import is_out_of_memory
from ugac.utils.errors import UgacError, about
from ugac.utils.progress import Display
from ugac.viewer.pictures import Layer
from ugac.viewer.scene import Scene, View


class _Subject(NamedTuple):
    job: Job
    reverse: bool
    frame: int
    stamp: str


class Session:
    """Holds one file open, so memory does not grow with the files that were looked at."""

    def __init__(
        self, translator: Translator, targets: Mapping[Job, Job], reverse: bool, folder: Path
    ) -> None:
        """`targets` are those of the direction that `reverse` names."""
        self.translator, self.reverse = translator, reverse
        self._targets, self._folder = targets, folder
        self._open: tuple[_Subject, Scene] | None = None
        self._archives: dict[tuple[Job, bool, str], Path] = {}
        self._looking, self._archiving, self._stop = Lock(), Lock(), Event()

    def target_of(self, job: Job, reverse: bool) -> Job | None:
        return self._targets.get(job) if reverse == self.reverse else None

    def look(self, job: Job, view: View) -> dict[str, Any]:
        """Do `Scene.look`, and add the `stamp` of the files that the scene was read from."""
        with self._looking, about(job.name):
            subject = _Subject(job, view.reverse, view.frame, self._stamp(job, view.reverse))
            try:
                if not self._open or self._open[0] != subject:
                    self._open, target = None, self.target_of(job, view.reverse)
                    scene = Scene(
                        self.translator, job, target, reverse=view.reverse, frame=view.frame
                    )
                    self._open = subject, scene
                return self._open[1].look(view) | {"stamp": subject.stamp}
            except (MemoryError, RuntimeError) as error:
                if isinstance(error, RuntimeError) and not is_out_of_memory(error):
                    raise
                raise UgacError("does not fit in memory. Free some, or split it.") from error

    def layers(self, key: str) -> tuple[Image, dict[str, Layer]]:
        """Return what `look` described under a key. This does not wait for the work under way."""
        if (held := self._open) and (layers := held[1].layers(key)):
            (job, reverse, _, stamp), scene = held
            if self._stamp(job, reverse) == stamp:
                return scene.image, layers
        raise UgacError("The file has changed on disk, or another tab has opened a different one.")

    def archive(self, job: Job, reverse: bool, stamp: str) -> Path:
        """Return a ZIP file of what `translate` writes for the file that had this stamp."""
        with self._archiving:
            self._require_unchanged(job, reverse, stamp)
            if (job, reverse, stamp) not in self._archives:
                stem = self._folder / f"result-{len(self._archives)}"
                with TemporaryDirectory(dir=self._folder) as out:
                    self._translate(job, reverse, Path(out))
                    self._require_unchanged(job, reverse, stamp)
                    archive = shutil.make_archive(str(stem), "zip", out)
                self._archives[job, reverse, stamp] = Path(archive)
            return self._archives[job, reverse, stamp]

    def close(self) -> None:
        """End a download that is being prepared."""
        self._stop.set()

    def _translate(self, job: Job, reverse: bool, out: Path) -> None:
        self._stop, silent = Event(), Display(silent=True)
        try:
            translate_jobs(self.translator, lambda: [job], out, silent, reverse, stop=self._stop)
        except CancelledError as error:
            raise UgacError("The viewer was stopped before the download was ready.") from error
        shutil.rmtree(marker(out, "translate"))

    def _stamp(self, job: Job, reverse: bool) -> str:
        target = self.target_of(job, reverse)
        return stamp_of([*job.files(), *filter(Path.exists, target.files() if target else ())])

    def _require_unchanged(self, job: Job, reverse: bool, stamp: str) -> None:
        with about(job.name):
            if self._stamp(job, reverse) != stamp:
                raise UgacError(
                    "changed on disk after it was shown. Look at the new one, and download again."
                )
