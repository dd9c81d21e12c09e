"""The training loop: steps, logging, saving and stopping."""

import gc
import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from statistics import median
from time import perf_counter
from typing import Self

import torch

from ugac.data.dataset import Dataset
from ugac.data.description import held_out
from ugac.inference.model_file import Model, write_model
from ugac.methods import method_named
from ugac.methods.base import Method, NetworkSpec, Preparation, Tensors
from ugac.training.config import MAX_STEPS, RunConfig
from ugac.training.execution import StepRunner, pick_dtype, repays_compiling
from ugac.training.initialization import load_generators
from ugac.training.loader import BatchLoader
from ugac.training.page import write_page
from ugac.training.run_folder import RunFolder
from ugac.training.samples import pairs_psnr, write_samples
from ugac.training.shipping import ModelBuilder
from ugac.training.step import MAX_FAILURES_IN_A_ROW, TrainStep
from ugac.utils.devices import is_out_of_memory, seed_torch
from ugac.utils.distributed import SINGLE, Ranks
from ugac.utils.errors import Diverged, Stopped, UgacError
from ugac.utils.progress import Display
from ugac.utils.signals import deferred

_SHEETS = 10
_TRAINING_SHARE = 0.95  # of the time that is left; the rest is for sheets and checkpoints
_MIN_TRAINING_SHARE = 0.25  # of `minutes`
_CLOSING_SECONDS = 12  # for loading Python before the run, and for the check after it
_NOMINAL_STEPS_IN_A_MINUTE = 100
_MIN_WORK_PER_SAVE = 20  # in multiples of the time that the last save took


class Trainer:
    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        device: torch.device,
        display: Display,
        ranks: Ranks = SINGLE,
    ) -> None:
        self.config = config
        self._device, self._ranks = device, ranks
        self._display = display
        self._loader = BatchLoader(dataset, config, device, ranks)

        seed_torch(config.seed, device)
        method = build_method(config, dataset, ranks.size)
        method.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        dtype = pick_dtype(config, device)
        self._step = TrainStep(method, config, dtype, ranks)
        self._runner = runner = StepRunner(self._step, self._loader.inputs(0, MAX_STEPS), display)
        self._totals = torch.zeros(len(runner.names), device=device)  # since the last log row
        self._builder = ModelBuilder(self._step, dataset, config)
        self._views = dataset.views(config.data.held_out, config.data.slices)
        self._channels_a = dataset.a.domain.channels
        sides = zip("AB", (dataset.a, dataset.b), dataset.splits(config.data.held_out), strict=True)
        self._notes = [f"Held out of {n}: {held_out(side, split)}." for n, side, split in sides]
        self._done = 0

    @classmethod
    def that_fits(
        cls,
        config: RunConfig,
        dataset: Dataset,
        device: torch.device,
        display: Display,
        ranks: Ranks = SINGLE,
    ) -> Self:
        """Halve the batch until a step fits in memory. Several processes cannot agree on that."""
        while True:
            try:
                return cls(config, dataset, device, display, ranks)
            except RuntimeError as error:
                if not is_out_of_memory(error) or config.data.batch == 1 or ranks.size > 1:
                    raise
            data = config.data.model_copy(update={"batch": config.data.batch // 2})
            config = config.model_copy(update={"data": data})
            display.warn(f"The device ran out of memory, so data.batch is lowered to {data.batch}.")
            gc.collect()  # the failed step's tensors

    @property
    def mode(self) -> str:
        """Describe how the steps run, such as "cpu, float32, eager"."""
        parts = [self._device.type, str(self._step.dtype).removeprefix("torch.")]
        parts.append("compiled" if self._runner.compiled else "eager")
        if self._runner.captured:
            parts.append("captured")
        if self._ranks.size > 1:
            parts.append(f"{self._ranks.size} processes")
        return ", ".join(parts)

    def speed_up(self) -> None:
        """Compile and capture the step, where the settings call for that."""
        method, config = self._step.method, self.config
        compiled = repays_compiling(config, self._device, len(list(method.parameters())))
        self._runner.speed_up(compiled=compiled, captured=config.runtime.capture)

    def time_step(self, seconds: float) -> float:
        """Run steps for about `seconds`, undo them, and return the usual seconds for one."""
        laps: list[float] = []
        while self._ranks.all_max(len(laps) < 3 or sum(laps) < seconds):
            started = perf_counter()
            self._runner(self._loader.inputs(len(laps), MAX_STEPS)).cpu()
            laps.append(perf_counter() - started)
        self._runner.reset()
        return median(laps)

    def set_up(self, folder: RunFolder, started: float, initial: Model | None = None) -> int:
        """Restore the run or prepare the method, and return the run's number of steps.

        Where that follows from `minutes`, they count from `started`, on `perf_counter`'s clock.
        """
        config, ranks = self.config, self._ranks
        if initial:
            load_generators(self._step.method, initial)
            self._builder.remember(initial)
        self._done = ranks.run_on_rank0(lambda: self._restore_or_prepare(folder))
        ranks.broadcast(self.state().values())
        self._step.method.specialize()
        self.speed_up()
        if config.steps:
            return config.steps
        seconds = 60 * (config.minutes or 0)
        step_seconds = self.time_step(min(seconds / 100, 5))
        left = _TRAINING_SHARE * (seconds - (perf_counter() - started)) - _CLOSING_SECONDS
        if left < (least := _MIN_TRAINING_SHARE * seconds):
            self._display.say("Starting took most of --minutes, so the run will take longer.")
        return ranks.run_on_rank0(lambda: max(int(max(left, least) / step_seconds), 1))

    def close(self) -> None:
        self._runner.close()

    def state(self) -> Tensors:
        names = (f"log.{name}" for name in self._runner.names)
        return self._step.state() | dict(zip(names, self._totals, strict=True))

    def run(self, folder: RunFolder, steps: int) -> None:
        """Train on to step `steps`. Only rank 0 touches the folder."""
        ranks = self._ranks
        first = done = self._done
        if not done:  # so that a resumed run need not prepare again
            ranks.run_on_rank0(lambda: folder.checkpoints.save(0, self.state()))
        log_steps = min(100, max(1, steps // 20))
        sheet_steps = log_steps * max(1, round(steps / log_steps / _SHEETS))
        timer, stop = Timer(done, 2 * self.config.data.share(ranks.size) * ranks.size), 0

        board = ranks.is_rank0 and self.config.runtime.tensorboard
        with (
            folder.log.tensorboard(folder.path / "tensorboard", done) if board else nullcontext(),
            deferred("SIGINT", "SIGTERM") as signals,
            self._display.bar("Training", steps, done) as advance,
        ):
            while done < steps and not (stop := ranks.all_max(max(signals, default=0))):
                with timer.waiting():
                    inputs = self._loader.inputs(done, steps)
                self._totals += self._runner(inputs).nan_to_num(0, 0, 0)
                done += 1
                advance()

                sheet_due = done % sheet_steps == 0 or done == steps
                if done % log_steps == 0 or done == steps:
                    self._require_progress(done, steps)
                    row = self._row(done, steps, (done - 1) % log_steps + 1) | timer.row(done)
                    if ranks.is_rank0:
                        folder.log.append(row | (self._sheet(folder, done) if sheet_due else {}))
                if sheet_due and ranks.is_rank0:
                    write_page(folder.page, folder.log.rows, steps, folder.samples, self._notes)
                    left = timedelta(seconds=round(timer.seconds * (steps - done) / (done - first)))
                    self._display.milestone(f"Step {done} of {steps}, {left} left.")
                interval = 0 if sheet_due else self.config.runtime.checkpoint_seconds
                if ranks.is_rank0 and done < steps and timer.may_save(interval):
                    with timer.saving():
                        self._save(folder, done, steps)
            saved = ranks.run_on_rank0(lambda: self._save(folder, done, steps))

        if done < steps:
            outcome = "and saved" if saved else "and kept the last checkpoint"
            raise Stopped(
                f"Stopped by {signal.Signals(stop).name} at step {done} of {steps}, "
                f"{outcome}. Run the same command to resume.",
                stop,
            )

    def _restore_or_prepare(self, folder: RunFolder) -> int:
        restored = folder.checkpoints.restore(self.state(), self._display)
        if restored:
            self._display.say(f"Resuming from step {restored.step}.")
        elif folder.model.exists():
            raise UgacError(
                f"{folder.path}: its checkpoints are gone, so it cannot resume. "
                "Restore them, or choose another --out."
            )
        if not (restored and restored.prepared):
            config, step = self.config, self._step
            # Not the measured number, or the same settings could give another model.
            steps = config.minutes * _NOMINAL_STEPS_IN_A_MINUTE if config.minutes else config.steps
            seed_torch(config.seed, self._device)
            samplers = self._loader.samplers
            step.method.prepare(
                Preparation(samplers, math.ceil(steps or 1), step.dtype, self._display)
            )
        done = restored.step if restored else 0
        folder.log.rewind(done)
        return done

    def _sheet(self, folder: RunFolder, done: int) -> dict[str, float]:
        path, nets = folder.samples / f"step-{done:09d}.png", self._builder.generators()
        shown = [self._views[f"held_out_{name}"] for name in "ab"]
        slices = self.config.data.slices
        scores = write_samples(path, nets, shown, slices, self._device)
        if pairs := self._views.get("pairs"):
            scores["pairs_psnr"] = pairs_psnr(nets["a_to_b"], pairs, self._channels_a, slices)
        return scores

    def _require_progress(self, done: int, steps: int) -> None:
        limit = min(steps, MAX_FAILURES_IN_A_ROW)
        if self._step.failures_in_a_row >= limit:
            raise Diverged(
                f"training diverged: by step {done}, {limit} steps in a row were not finite. They "
                "changed nothing, and any earlier checkpoint is kept. Look for extreme values in "
                "the images, or lower optimizer.rate, and train into a new --out."
            )

    def _row(self, done: int, steps: int, count: int) -> dict[str, float]:
        """Return the means of the last `count` steps, and start the next stretch."""
        totals = dict(zip(self._runner.names, self._totals.tolist(), strict=True))
        self._totals.zero_()
        optimizer = self.config.optimizer
        return {
            "step": done,
            "rate": optimizer.rate * optimizer.rate_factor(done - 1, steps),
            "skipped": round(totals.pop("skipped")),
            **{name: total / count for name, total in totals.items()},
        }

    def _save(self, folder: RunFolder, done: int, steps: int) -> bool:
        """Write a checkpoint and the model, unless the state may be on its way to diverging."""
        if done == 0 or (self._step.failures_in_a_row > 0 and done < steps):
            return False
        model = self._builder.model(done, steps)
        folder.checkpoints.save(done, self.state())
        write_model(folder.model, model)
        return True


class Timer:
    """Where a run's time goes, and when it may save."""

    def __init__(self, done: int, images_in_a_step: int) -> None:
        self._logged, self._images_in_a_step = done, images_in_a_step
        self._began = self._logged_at = self._saved_at = perf_counter()
        self._waited = self._save_seconds = 0.0

    @property
    def seconds(self) -> float:
        return perf_counter() - self._began

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time within as spent waiting for data."""
        started = perf_counter()
        yield
        self._waited += perf_counter() - started

    def row(self, done: int) -> dict[str, float]:
        """Return the log's figures for the stretch since the last call."""
        now, images = perf_counter(), self._images_in_a_step * (done - self._logged)
        row = {
            "images_per_second": round(images / (now - self._logged_at), 1),
            "data_seconds": round(self._waited, 3),
        }
        self._logged, self._logged_at, self._waited = done, now, 0.0
        return row

    def may_save(self, interval_seconds: float) -> bool:
        worked = perf_counter() - self._saved_at
        return worked >= max(interval_seconds, _MIN_WORK_PER_SAVE * self._save_seconds)

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = perf_counter()
        yield
        self._saved_at = perf_counter()
        self._save_seconds = self._saved_at - started


def build_method(config: RunConfig, dataset: Dataset, processes: int = 1) -> Method:
    """Build the method's networks, or say why these settings do not suit it."""
    a, b, data = dataset.a.domain, dataset.b.domain, config.data
    spec = NetworkSpec(
        a=a.slab(data.slices),
        b=b.slab(data.slices),
        generator=config.generator,
        discriminator=config.discriminator,
        crop=data.crop,
        batch=data.share(processes),
        framing=replace(
            dataset.framing, flip_vertical=data.flip_vertical, flip_horizontal=data.flip_horizontal
        ),
        quantitative=(a.quantitative, b.quantitative),
    )
    return method_named(config.method, label_maps=bool(a.palette or b.palette))(spec, config.loss)
