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
from ugac.utils.errors import UgacError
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
    started, where = time.perf_counter(), pick_device(device)
    options = {"method": method, "preset": preset, "size": size, "seed": seed}
    options |= {"steps": steps, "minutes": minutes, "swap": swap or None}  # type: ignore[dict-item]
    overrides = merge_settings(Path(config) if config else None, settings or {}, options)

    sources = find_sources(Path(a), None if b is None else Path(b))
    paired = pair_files(Path(pairs[0]), Path(pairs[1])) if pairs else None
    swap = overrides.get("swap") is True
    sources, paired = oriented(sources, swap), paired and oriented(paired, swap)
    require_outside(Path(out), [*sources, *(paired or ())])
    folder = RunFolder(Path(out))

    ranks = init_distributed(where) if distributed else SINGLE
    display = Display(quiet or not ranks.is_rank0)
    with ExitStack() as held:
        dataset = Dataset.read(sources, paired, display, scalings(overrides))
        planned, digest = resolve_config(overrides, dataset, where, ranks.size), dataset.digest()
        if planned.runtime.tensorboard:
            extras.require("tensorboard", "runtime.tensorboard")
        ranks.require_same((planned, digest), "settings or images")
        ranks.run_on_rank0(lambda: held.enter_context(folder.locked()))
        held.enter_context(training_state(where))
        stored = ranks.run_on_rank0(lambda: folder.stored(planned, overrides, digest))
        if stored and ranks.run_on_rank0(lambda: _is_finished(folder)):
            display.say(f"{folder.path} has already finished its {stored.steps} steps.")
        else:
            _describe_data(sources, dataset, stored or planned, display)
            trainer = Trainer(stored or planned, dataset, where, display, ranks)
            held.callback(trainer.close)
            if not stored:
                if planned.minutes and "steps" not in overrides:
                    seconds = planned.minutes * 60
                    trainer.fit_length(max(seconds - (time.perf_counter() - started), seconds / 2))
                ranks.run_on_rank0(lambda: folder.start(trainer.config, overrides, digest))
            _describe_run(trainer, display)
            trainer.run(folder)
            display.say(f"Wrote {folder.model}. Look at the pictures in {folder.samples}.")
        translator = Translator(ranks.run_on_rank0(lambda: read_model(folder.model)), device)
    if choice := translator.card.choice:
        display.say(
            f"Kept the weights of step {choice.step}, which score {choice.score:.3f} of 1 on "
            "structure and realism."
        )
    translator.show_warnings(display)
    return translator


def _is_finished(folder: RunFolder) -> bool:
    try:
        card = read_model(folder.model).card
    except UgacError:  # missing or damaged; the last checkpoint restores it
        return False
    return card.steps_done == card.steps_planned


def _describe_run(trainer: Trainer, display: Display) -> None:
    config, data = trainer.config, trainer.config.data
    display.say(
        f"Training {config.method}: preset {config.preset}, size {config.size}, {config.steps} "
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
