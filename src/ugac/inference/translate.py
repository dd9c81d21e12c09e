"""`ugac.translate`: from files and folders to their translations."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from os.path import realpath
from pathlib import Path
from threading import Event, Semaphore
from typing import NamedTuple

import torch

from ugac.data.normalization import DIRECTIONS
from ugac.inference import bids
from ugac.inference.images import Translation, translated
from ugac.inference.jobs import Job, place_jobs, plan_jobs
from ugac.inference.ood import is_flagged
from ugac.inference.sharing import SharedDevice
from ugac.inference.translator import Translator, load
from ugac.io.arrays import frames_of
from ugac.io.image import SOFTWARE, Content, Image, Output
from ugac.io.paths import AnyPath, as_path, as_paths
from ugac.io.results import MAP_FOLDERS, Entry, Fingerprint, ResultFolder, folded, staging, stored
from ugac.io.summary import BOUNDS, IMAGES, SIGMA, SUMMARY, Outcome
from ugac.utils.devices import pick_device
from ugac.utils.distributed import SINGLE, Ranks, init_distributed
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display, plural
from ugac.utils.signals import unwinding

_QUEUED = 1024
_LARGE_BYTES = 2**22
_LARGE_AT_ONCE = 3  # one is read, one translated and one written; more would only fill the disk


class _Task(NamedTuple):
    job: Job
    earlier: Entry | None  # the result that the folder has of it


class _Done(NamedTuple):
    outcome: Outcome
    warnings: Sequence[str] = ()
    kept: bool = False  # the folder already had it


def translate(
    model: Translator | AnyPath,
    inputs: AnyPath | Iterable[AnyPath],
    *,
    out: AnyPath,
    reverse: bool = False,
    level: int = 0,
    passes: int | None = None,
    precision: str | None = None,
    device: str | torch.device = "auto",
    distributed: bool = False,
    quiet: bool = False,
) -> list[Outcome]:
    """Translate files, folders, patterns and lists into `out`: `images/`, `sigma/`, `summary.csv`.

    A calibrated model adds `lower/` and `upper/`, and an uncalibrated baseline has no `sigma/`.
    `level` is that of a slide's pyramid. A bad file does not stop the rest; once they are written,
    a `UgacError` names it. The same call, made again, goes on where it stopped. With
    `distributed`, all of torchrun's processes make this call, and share out the files.
    """
    paths, folder = as_paths(inputs), as_path(out)
    torch_device = model.device if isinstance(model, Translator) else pick_device(device)
    ranks = init_distributed(torch_device) if distributed else SINGLE
    display = Display(quiet, silent=not ranks.is_rank0)
    translator = load(model, device=device, passes=passes, precision=precision)
    plan = partial(plan_jobs, paths, display)
    return translate_jobs(translator, plan, folder, display, reverse, level, ranks)


def translate_jobs(
    translator: Translator,
    plan: Callable[[], Sequence[Job]],
    folder: Path,
    display: Display,
    reverse: bool,
    level: int = 0,
    ranks: Ranks = SINGLE,
    stop: Event | None = None,
) -> list[Outcome]:
    """Do `translate` for the jobs of `plan`, which only rank 0 calls.

    Another thread may set `stop`, which ends the work with a `CancelledError`.
    """
    translator.domains(reverse=reverse)  # a one-way model refuses before anything is written
    device = SharedDevice(translator.device)
    worker = _Worker(translator, translator.name, folder, reverse, level, device, stop or Event())
    results: ResultFolder | None = None  # rank 0 holds the lock and writes the summary

    def prepare() -> list[_Task]:
        nonlocal results
        jobs = plan()
        _require_outside(jobs, folder)
        results = stack.enter_context(ResultFolder.open(folder))
        return _tasks(jobs, results, translator, reverse, display)

    def note(outcome: Outcome) -> None:
        if results:
            results.note(outcome)

    with unwinding("Run the same command to resume."), ExitStack() as stack:
        tasks = ranks.run_on_rank0(prepare)
        translator.show_warnings(display)
        shares = ranks.all_gather(worker.run(tasks[ranks.rank :: ranks.size], note, display))
        done = [shares[index % ranks.size][index // ranks.size] for index in range(len(tasks))]
        for each in done:
            note(each.outcome)
        ranks.run_on_rank0(stack.close)
    _report(tasks, done, worker, display)
    return [each.outcome for each in done]


def _require_outside(jobs: Sequence[Job], folder: Path) -> None:
    written = [realpath(folder / name) for name in MAP_FOLDERS]
    for job in jobs:
        if any(map(job.real_source.is_relative_to, written)):
            raise UgacError(f"{job.source}: lies where the outputs go. Choose another --out.")


def _tasks(
    jobs: Sequence[Job],
    results: ResultFolder,
    translator: Translator,
    reverse: bool,
    display: Display,
) -> list[_Task]:
    """Place the jobs in a folder, provided that it holds only results of the same kind."""
    folder, entries = results.path, results.entries
    outcomes = [entry.outcome for entry in entries.values()]
    if not translator.model.error_models and any(outcome.calibrated for outcome in outcomes):
        raise UgacError(
            f"{folder}: holds a calibrated model's intervals, and this model has none. "
            "Give the calibrated model, or choose another --out."
        )
    if any(outcome.direction == DIRECTIONS[not reverse] for outcome in outcomes):
        raise UgacError(
            f"{folder}: holds translations in the other direction. Choose another --out."
        )
    target = translator.domains(reverse=reverse)[1].name
    placed = place_jobs(jobs, entries, folder, target)
    if moved := [(a.name, b.name) for a, b in zip(jobs, placed, strict=True) if a.name != b.name]:
        display.warn(
            f"{folder} already holds other files' results under the names of "
            f"{plural(len(moved), 'input')}. Those are kept, and {moved[0][0]} is written as "
            f"{moved[0][1]}. {SUMMARY} names each source."
        )
    results.expect(job.name.as_posix() for job in placed)
    return [_Task(job, entries.get(folded(job.name))) for job in placed]


@dataclass(frozen=True)
class _Worker:
    """Brings results up to date, a few at a time."""

    translator: Translator
    model: str
    folder: Path
    reverse: bool
    level: int
    device: SharedDevice
    stop: Event
    room: Semaphore = field(default_factory=lambda: Semaphore(_LARGE_AT_ONCE))  # for large files

    def run(
        self, tasks: Sequence[_Task], note: Callable[[Outcome], None], display: Display
    ) -> list[_Done]:
        def work(task: _Task) -> _Done:
            left = 1.0

            def between_tiles(share: float) -> None:
                nonlocal left
                self._check_stop()
                share = min(share, left)  # it starts over if memory runs out
                left -= share
                advance(share)

            done = self._attempt(task, between_tiles)
            note(done.outcome)
            advance(left)
            return done

        # Signals reach only the main thread, so none comes between a result's files and its row.
        with display.bar("Translating", len(tasks)) as advance, self.device.pool() as pool:
            try:
                return list(pool.map(work, tasks, buffersize=_QUEUED))
            finally:
                self.stop.set()

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise CancelledError

    def _attempt(self, task: _Task, between_tiles: Callable[[float], None]) -> _Done:
        self._check_stop()
        job, earlier = task
        try:
            with self.room if _is_large(job) else nullcontext():
                self._check_stop()
                return self._update(job, earlier, between_tiles)
        except UgacError as error:
            cause = str(error)
        except MemoryError:
            cause = "does not fit in memory. Split the image."
        if earlier:
            return _Done(replace(earlier.outcome, error=f"{cause} Its earlier result stays."))
        return _Done(Outcome(job.name.as_posix(), cause, source=str(job.real_source)))

    def _update(
        self, job: Job, earlier: Entry | None, between_tiles: Callable[[float], None]
    ) -> _Done:
        translator, source, stem = self.translator, str(job.real_source), job.stem.as_posix()
        recipe = (
            f"{SOFTWARE}, {self.model}, {DIRECTIONS[self.reverse]}, level {self.level}, "
            f"{translator.tta.passes} passes, {translator.precision}"
        )
        content = Fingerprint.of(job.files(), earlier.content if earlier else None)
        if (
            earlier
            and (earlier.recipe, earlier.content.digest) == (recipe, content.digest)
            and earlier.is_intact(self.folder)
        ):
            outcome = replace(earlier.outcome, source=source)
            entry = replace(earlier, outcome=outcome, content=content, folder=realpath(self.folder))
            if entry != earlier:  # the source has moved, or was touched
                entry.write(self.folder)
            return _Done(outcome, entry.warnings, kept=True)

        image = job.read(self.level)
        result = translated(
            translator,
            image,
            reverse=self.reverse,
            device=self.device,
            between_tiles=between_tiles,
        )
        outcome = Outcome(
            job.name.as_posix(),
            mean_sigma=result.mean_sigma(),
            unfamiliarity=result.unfamiliarity,
            flagged=is_flagged(result.unfamiliarity),
            calibrated=result.maps.lower is not None,
            direction=DIRECTIONS[self.reverse],
            model=self.model,
            source=source,
        )
        entry = Entry(outcome, stem, recipe, content, image.subject, list(image.warnings))
        with staging(self.folder, earlier) as stage:
            self._write(result, image, job, stage)
            entry = stored(entry, earlier, stage, self.folder)
        return _Done(entry.outcome, entry.warnings)

    def _write(self, result: Translation, image: Image, job: Job, stage: Path) -> None:
        maps, target = result.maps, self.translator.domains(reverse=self.reverse)[1]
        sigma: Content = "uncalibrated sigma" if maps.lower is None else "calibrated sigma"
        kinds: list[Content] = ["translation", sigma, "lower bound", "upper bound"]
        arrays = maps.image, maps.sigma, maps.lower, maps.upper
        for folder, kind, values in zip((IMAGES, SIGMA, *BOUNDS), kinds, arrays, strict=True):
            if values is not None:
                self._check_stop()
                output = Output(kind, target.modality, self.model, result.no_data)
                stem, series = stage / folder / job.stem, len(frames_of(values)) > 1
                image.writer.write(stem, values, output)
                bids.write_sidecar(stem, job.source, output, series=series)


def _is_large(job: Job) -> bool:
    return sum(file.stat().st_size for file in job.files() if file.is_file()) > _LARGE_BYTES


def _report(
    tasks: Sequence[_Task], done: Sequence[_Done], worker: _Worker, display: Display
) -> None:
    """Say what was done, and raise what was not."""
    folder, card = worker.folder, worker.translator.card
    problems, warnings, replaced = [], [], 0
    for (job, earlier), each in zip(tasks, done, strict=True):
        warnings += [f"{job.source}: {warning}" for warning in each.warnings]
        if each.outcome.error is not None:
            problems.append(f"{job.source}: {each.outcome.error}")
        elif earlier and not each.kept:
            replaced += 1
    message = f"Translated {len(done) - len(problems)} of {len(done)} images into {folder}."
    if kept := sum(each.kept for each in done):
        message += f" {kept} of them were already there."
    if replaced:
        message += f" {replaced} replaced an earlier result of the same source."
    display.say(message)
    if card.has_sigma and not card.calibration:
        display.say("σ is not calibrated, and may understate the error. See ugac calibrate.")
    if warnings:
        display.warn(listing(warnings))
    if odd := [each.outcome.file for each in done if each.outcome.flagged]:
        display.warn(
            f"{len(odd)} input(s), such as {odd[0]}, are unlike the training images, and "
            f"flagged in {SUMMARY}. Check the direction, the contrast and the image's quality."
        )
    if problems:
        raise UgacError(listing(problems))
