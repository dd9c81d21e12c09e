"""The training loop: steps, logging, saving and stopping."""

import signal
import time
from bisect import bisect
from contextlib import nullcontext
from datetime import timedelta
from statistics import median

import torch

from ugac.data.dataset import Dataset
from ugac.errors import Diverged, Stopped, UgacError
from ugac.inference.model_file import write_model
from ugac.methods.base import Tensors
from ugac.progress import Display
from ugac.training.config import MOST_STEPS, RunConfig
from ugac.training.contrast import set_contrast, trial_cost, wants_trials
from ugac.training.curator import Curator
from ugac.training.execution import Runner, pick_dtype, repays_compiling
from ugac.training.feed import Feed, seed_torch
from ugac.training.folder import RunFolder
from ugac.training.pace import Pace
from ugac.training.planning import build_method
from ugac.training.samples import write_samples
from ugac.training.signals import deferred_signals
from ugac.training.step import Step
from ugac.world import ALONE, World

_SHEETS = 10
_MOST_FAILURES_IN_A_ROW = 3


class Trainer:
    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        device: torch.device,
        display: Display,
        world: World = ALONE,
    ) -> None:
        self.config = config
        self._device, self._world = device, world
        self._display = display
        self._feed = Feed(dataset, config, device, world)

        seed_torch(config.seed, device)
        method = build_method(config, dataset, world.size)
        method.observe(self._feed.sample)
        method.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        dtype = pick_dtype(config, device)
        self._step = Step(method, config, dtype, world)
        self._runner = runner = Runner(
            self._step,
            self._feed.inputs(0, config.steps),
            compiled=repays_compiling(config, device, len(list(method.parameters()))),
            captured=config.runtime.capture,
            display=display,
        )
        mode = ("compiled" if runner.compiled else "eager") + ", captured" * runner.captured
        self.mode = f"{device.type}, {str(dtype).removeprefix('torch.')}, {mode}"
        self.mode += f", {world.size} processes" * (world.size > 1)
        self._totals = torch.zeros(len(runner.names), device=device)  # since the last log row
        self._curator = Curator(self._step, self._feed, dataset, config)

    def time_step(self, seconds: float) -> float:
        """Run steps for about `seconds`, undo them, and return the usual seconds for one."""
        laps: list[float] = []
        while self._world.most(len(laps) < 3 or sum(laps) < seconds):
            started = time.perf_counter()
            self._runner(self._feed.inputs(len(laps), self.config.steps)).cpu()
            laps.append(time.perf_counter() - started)
        self._runner.reset()
        return median(laps)

    def fit_length(self, seconds: float) -> None:
        """Set the number of steps to what `seconds` from now allow."""
        end = time.perf_counter() + seconds
        trials = wants_trials(self.config, self._curator.checkup)
        step_seconds = self.time_step(min(seconds / 40, 10))
        # The margin is for sheets and checkpoints.
        budget = 0.96 * (end - time.perf_counter()) / step_seconds
        steps = bisect(
            range(1, MOST_STEPS), budget, key=lambda n: n + trials * trial_cost(self.config, n)
        )
        self.config = self.config.model_copy(
            update={"steps": self._world.lead(lambda: max(steps, 1))}
        )

    def close(self) -> None:
        self._runner.close()

    def state(self) -> Tensors:
        names = (f"log.{name}" for name in self._runner.names)
        return (
            self._step.state() | self._curator.state() | dict(zip(names, self._totals, strict=True))
        )

    def run(self, folder: RunFolder) -> None:
        """Train to the end, from the folder's newest checkpoint. Only the leader touches it."""
        steps, world = self.config.steps, self._world
        first = done = world.lead(lambda: self._resume(folder))
        world.follow(self.state().values())
        if not done:
            set_contrast(self._runner, self._feed, self._curator, self.config, self._display)
        log_steps = min(100, max(1, steps // 20))
        sheet_steps = log_steps * max(1, round(steps / log_steps / _SHEETS))
        pace, stop = Pace(done, 2 * self.config.data.share(world.size) * world.size), 0

        mirror = world.leads and self.config.runtime.tensorboard
        with (
            folder.log.mirrored(folder.path / "tensorboard", done) if mirror else nullcontext(),
            deferred_signals() as signals,
            self._display.bar("Training", steps, done) as advance,
        ):
            while done < steps and not (stop := world.most(max(signals, default=0))):
                with pace.waiting():
                    inputs = self._feed.inputs(done, steps)
                self._totals += self._runner(inputs).nan_to_num(0, 0, 0)
                done += 1
                advance()

                sheet_due = done % sheet_steps == 0 or done == steps
                if done % log_steps == 0 or done == steps:
                    self._require_progress(done)
                    row = self._row(done, (done - 1) % log_steps + 1) | pace.row(done)
                    if world.leads:
                        folder.log.append(row | (self._review(folder, done) if sheet_due else {}))
                if sheet_due:
                    world.follow(self.state().values())  # the review may have gone back
                    left = timedelta(seconds=round(pace.seconds * (steps - done) / (done - first)))
                    self._display.milestone(f"Step {done} of {steps}, {left} left.")
                interval = 0 if sheet_due else self.config.runtime.checkpoint_seconds
                if world.leads and done < steps and pace.may_save(interval):
                    with pace.saving():
                        self._save(folder, done)
            saved = world.lead(lambda: self._save(folder, done))

        if done < steps:
            outcome = "and saved" if saved else "where the last checkpoint stands"
            raise Stopped(
                f"Stopped by {signal.Signals(stop).name} at step {done} of {steps}, "
                f"{outcome}. Run the same command to resume.",
                stop,
            )

    def _resume(self, folder: RunFolder) -> int:
        done = folder.checkpoints.restore(self.state(), self._display)
        if done is None:
            if folder.model.exists():
                raise UgacError(
                    f"{folder.path}: its checkpoints are gone, so it cannot resume. "
                    "Restore them, or choose another --out."
                )
            done = 0
        else:
            self._display.say(f"Resuming from step {done}.")
        folder.log.rewind(done)
        return done

    def _review(self, folder: RunFolder, done: int) -> dict[str, float]:
        nets, path = self._curator.averaged(), folder.samples / f"step-{done:09d}.png"
        row = write_samples(path, nets, self._feed.shown, self.config.data.slices, self._device)
        return row | self._curator.review(nets, done, self.config.steps, self._display)

    def _require_progress(self, done: int) -> None:
        failures = int(self._step.failures_in_a_row)
        if failures >= min(self.config.steps, _MOST_FAILURES_IN_A_ROW):
            raise Diverged(
                f"training diverged: the last {failures} of {done} steps were not finite. They "
                "changed nothing, and any earlier checkpoint is kept. Look for extreme values in "
                "the images, or lower optimizer.rate, and train into a new --out."
            )

    def _row(self, done: int, count: int) -> dict[str, float]:
        """Return the means of the last `count` steps, and start the next stretch."""
        totals = dict(zip(self._runner.names, self._totals.tolist(), strict=True))
        self._totals.zero_()
        optimizer = self.config.optimizer
        return {
            "step": done,
            "rate": optimizer.rate * optimizer.rate_factor(done - 1, self.config.steps),
            "skipped": round(totals.pop("skipped")),
            **{name: total / count for name, total in totals.items()},
        }

    def _save(self, folder: RunFolder, done: int) -> bool:
        """Write a checkpoint and the model, unless the state may be on its way to diverging."""
        if done == 0 or (self._step.failures_in_a_row > 0 and done < self.config.steps):
            return False
        model = self._curator.model(done, self.config.steps)
        folder.checkpoints.save(done, self.state())
        write_model(folder.model, model)
        return True
