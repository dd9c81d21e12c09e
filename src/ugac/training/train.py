"""`ugac.train`: from folders to a trained model."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch

from ugac.data.dataset import Dataset
from ugac.data.description import describe_data, subject_table
from ugac.data.layout import find_sources, oriented, require_outside, source_in
from ugac.inference.model_file import read_model
from ugac.inference.translator import Translator, load
from ugac.io.outputs import write_table
from ugac.io.paths import AnyPath, as_path
from ugac.nets.shrunken import shrink_of
from ugac.training import initialization
from ugac.training.classes import with_classes
from ugac.training.config import merge_settings, reading_settings
from ugac.training.execution import training_state
from ugac.training.presets import resolve_config
from ugac.training.run_folder import RunFolder
from ugac.training.trainer import Trainer
from ugac.utils import extras
from ugac.utils.devices import pick_device
from ugac.utils.distributed import SINGLE, init_distributed
from ugac.utils.progress import Display


def train(
    a: AnyPath,
    b: AnyPath | None = None,
    *,
    out: AnyPath,
    method: str | None = None,
    preset: str | None = None,
    size: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str | torch.device = "auto",
    pairs: tuple[AnyPath, AnyPath] | None = None,
    init: Translator | AnyPath | None = None,
    subject: str | None = None,
    swap: bool = False,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    distributed: bool = False,
    quiet: bool = False,
) -> Translator:
    """Train on the unpaired folders `a` and `b`, or on the data set `a`, into the folder `out`.

    A pattern or a text file of paths serves for a folder. What is left at None is chosen from the
    data and the device. `subject` is a regular expression that finds the subject in a path.
    `config` is a YAML file of settings, and `settings` overrides it by dotted keys. `swap`
    exchanges the two domains. `init` is a model to start from. The same call, made again, resumes.
    With `distributed`, all of torchrun's processes make this call, and train one model together.
    """
    started = time.perf_counter()
    torch_device = pick_device(device)
    options: dict[str, object] = {
        "method": method,
        "preset": preset,
        "size": size,
        "seed": seed,
        "steps": steps,
        "minutes": minutes,
        "swap": swap or None,
        "data.subject": subject,
    }
    overrides = merge_settings(as_path(config) if config else None, settings or {}, options)
    initial = None if init is None else load(init, device="cpu").model
    overrides = initialization.with_settings_of(initial, overrides)

    # Find the files.
    swapped = overrides.get("swap") is True
    sources = oriented(find_sources(as_path(a), None if b is None else as_path(b)), swapped)
    paired = None
    if pairs:
        paired = oriented((source_in(as_path(pairs[0])), source_in(as_path(pairs[1]))), swapped)
    require_outside(as_path(out), [*sources, *(paired or ())])
    folder = RunFolder(as_path(out))

    # Read them, and fill in the settings that the user left open.
    ranks = init_distributed(torch_device) if distributed else SINGLE
    display = Display(quiet, silent=not ranks.is_rank0)
    domains = ranks.run_on_rank0(folder.earlier_domains)
    dataset = Dataset.read(sources, paired, display, reading_settings(overrides), domains)
    if initial:
        initialization.require_same_channels(initial, dataset)
    if not domains:
        plain = resolve_config(overrides, dataset, torch_device, ranks.size)
        dataset = with_classes(dataset, plain, overrides, initial)
    planned, digest = resolve_config(overrides, dataset, torch_device, ranks.size), dataset.digest()
    if planned.runtime.tensorboard:
        extras.require("tensorboard", "runtime.tensorboard")
    ranks.require_same((planned, digest), "settings or images")

    # Start the run, or resume the one that the folder holds.
    with ExitStack() as stack:
        ranks.run_on_rank0(lambda: stack.enter_context(folder.locked()))
        stack.enter_context(training_state(torch_device))
        stored = ranks.run_on_rank0(lambda: folder.stored(planned, overrides, digest))
        if stored and ranks.run_on_rank0(folder.is_finished):
            display.say(f"{folder.path} has already finished its {stored.steps} steps.")
        else:
            run = stored or planned
            describe_data(sources, dataset, run.data.held_out, display)
            if run.steps is None:
                advice = (
                    "" if "minutes" in overrides else " --minutes or --steps sets another length."
                )
                display.say(f"This run will take about {run.minutes:g} minutes.{advice}")
            build = Trainer if stored or "data.batch" in overrides else Trainer.that_fits
            trainer = build(run, dataset, torch_device, display, ranks)
            stack.callback(trainer.close)
            total = trainer.set_up(folder, started, initial)
            if not stored:
                final = trainer.config.with_steps(total)
                ranks.run_on_rank0(lambda: folder.start(final, overrides, digest))
                table = subject_table(sources, dataset, run.data.held_out)
                ranks.run_on_rank0(lambda: write_table(folder.subjects, table))
            _describe_run(trainer, total, display)
            trainer.run(folder, total)
            display.say(f"Wrote {folder.model}. Look at its curves and pictures in {folder.page}.")
        translator = Translator(
            ranks.run_on_rank0(lambda: read_model(folder.model)), str(torch_device)
        )

    translator.show_warnings(display)
    if translator.card.faults:
        display.say("If the samples look wrong, train longer or add --pairs. See docs/guide.md.")
    return translator


def _describe_run(trainer: Trainer, steps: int, display: Display) -> None:
    config, data = trainer.config, trainer.config.data
    display.say(
        f"Training {config.method}: preset {config.preset}, size {config.size}, {steps} steps "
        f"with batches of {data.batch} crops of {data.crop}×{data.crop}, seed {config.seed} "
        f"({trainer.mode})."
    )
    if (shrink := shrink_of(config.generator)) > 1:
        display.say(
            f"The networks see the images shrunk {shrink} times, so translations have no finer "
            "detail. For full resolution, set data.crop and leave generator.shrink unset."
        )
