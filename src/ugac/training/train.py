"""`ugac.train`: from folders to a trained model."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ugac.data.dataset import Dataset
from ugac.data.layout import Sources, find_sources, oriented, pair_files, require_outside
from ugac.inference.model_file import read_model
from ugac.inference.translator import Translator
from ugac.io.paths import AnyPath
from ugac.training.config import RunConfig, merge_settings, scalings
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
    device: str = "auto",
    pairs: tuple[AnyPath, AnyPath] | None = None,
    swap: bool = False,
    config: AnyPath | None = None,
    settings: Mapping[str, Any] | None = None,
    distributed: bool = False,
    quiet: bool = False,
) -> Translator:
    """Train on the unpaired folders `a` and `b`, or on the data set `a`, into the folder `out`.

    What is left at None is chosen from the data and the device. `config` is a YAML file of
    settings, and `settings` overrides it by dotted keys. `swap` exchanges the two domains. The
    same call, made again, resumes. With `distributed`, all of torchrun's processes make this call,
    and train one model together.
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
    }
    overrides = merge_settings(Path(config) if config else None, settings or {}, options)

    # Find the files.
    swapped = overrides.get("swap") is True
    sources = oriented(find_sources(Path(a), None if b is None else Path(b)), swapped)
    paired = oriented(pair_files(Path(pairs[0]), Path(pairs[1])), swapped) if pairs else None
    require_outside(Path(out), [*sources, *(paired or ())])
    folder = RunFolder(Path(out))

    # Read them, and fill in the settings that the user left open.
    ranks = init_distributed(torch_device) if distributed else SINGLE
    display = Display(quiet or not ranks.is_rank0)
    dataset = Dataset.read(sources, paired, display, scalings(overrides))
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
            _describe_data(sources, dataset, run, display)
            if run.steps is None:
                advice = (
                    "" if "minutes" in overrides else " --minutes or --steps sets another length."
                )
                display.say(f"This run will take about {run.minutes:g} minutes.{advice}")
            trainer = Trainer(run, dataset, torch_device, display, ranks)
            stack.callback(trainer.close)
            total = trainer.set_up(folder, started)
            if not stored:
                ranks.run_on_rank0(lambda: folder.start(run.with_steps(total), overrides, digest))
            _describe_run(trainer, total, display)
            trainer.run(folder, total)
            display.say(f"Wrote {folder.model}. Look at the pictures in {folder.samples}.")
        translator = Translator(ranks.run_on_rank0(lambda: read_model(folder.model)), device)

    translator.show_warnings(display)
    return translator


def _describe_run(trainer: Trainer, steps: int, display: Display) -> None:
    config, data = trainer.config, trainer.config.data
    display.say(
        f"Training {config.method}: preset {config.preset}, size {config.size}, {steps} "
        f"steps of {data.batch} windows of {data.crop}×{data.crop}, seed {config.seed} "
        f"({trainer.mode})."
    )


def _describe_data(sources: Sources, dataset: Dataset, config: RunConfig, display: Display) -> None:
    sides = zip(
        "AB", sources, (dataset.a, dataset.b), dataset.splits(config.data.held_out), strict=True
    )
    for name, source, side, split in sides:
        half = "" if source.half is None else f" ({('left', 'right')[source.half]} halves)"
        held_out = str(len(split.held_out))
        if split.held_out and not split.held_whole:
            held_out = f"a slab of {len(split.held_out[0].slices)} slices"
        display.say(
            f"{name}: {len(side.parts)} {'volume(s)' if side.domain.volumes else 'images'} in "
            f"{source.folder}{half}, {held_out} held out; {side.domain}. {source.note}".rstrip()
        )
    if dataset.pairs:
        display.say(f"True pairs: {len(dataset.pairs)}.")
