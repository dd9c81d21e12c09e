"""Translating files and folders."""

import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np

from ugac.arrays import Array, in_file_order
from ugac.devices import pick_device
from ugac.domain import DIRECTIONS
from ugac.errors import UgacError, listing
from ugac.image import Writer
from ugac.inference.familiarity import is_flagged
from ugac.inference.model_file import ModelCard
from ugac.inference.naming import Job, plan_jobs
from ugac.inference.translator import Translator, load
from ugac.io import read_image
from ugac.io.atomic import writing
from ugac.io.names import AnyPath, as_paths
from ugac.io.summary import (
    BOUNDS,
    IMAGES,
    SIGMA,
    SUMMARY,
    Outcome,
    count_listed,
    directions_listed,
    update_summary,
)
from ugac.progress import Display
from ugac.world import ALONE, join

# One file is in the network while others are read or written. A GPU outruns several readers.
_FILES_IN_FLIGHT = 2, 6


def translate(
    model: Translator | AnyPath,
    inputs: AnyPath | Iterable[AnyPath],
    *,
    out: AnyPath,
    reverse: bool = False,
    passes: int | None = None,
    precision: str | None = None,
    device: str = "auto",
    distributed: bool = False,
    quiet: bool = False,
) -> list[Outcome]:
    """Translate files and folders into `out`: `images/`, `sigma/` and `summary.csv`.

    A calibrated model adds `lower/` and `upper/`, and an uncalibrated baseline has no `sigma/`.
    A bad file does not stop the rest; once they are written, a `UgacError` names it. With
    `distributed`, all of torchrun's processes make this call, and share out the files.
    """
    paths, folder = as_paths(inputs), Path(out)
    where = model.device if isinstance(model, Translator) else pick_device(device)
    world = join(where) if distributed else ALONE
    display = Display(quiet or not world.leads)
    translator = load(model, device=device, passes=passes, precision=precision)
    translator.domains(reverse=reverse)  # a one-way model refuses before anything is written
    jobs = world.lead(lambda: _begin(translator.card, paths, folder, reverse, display))
    translator.caution(display)
    shares = world.gather(
        _run(translator, jobs[world.rank :: world.size], folder, reverse, display)
    )
    outcomes = [shares[index % world.size][index // world.size] for index in range(len(jobs))]
    world.lead(lambda: update_summary(folder, outcomes))

    problems = [
        f"{job.source}: {outcome.status.removeprefix('error: ')}"
        for job, outcome in zip(jobs, outcomes, strict=True)
        if outcome.status != "ok"
    ]
    display.say(f"Translated {len(jobs) - len(problems)} of {len(jobs)} images into {folder}.")
    if translator.card.has_sigma and not translator.card.calibration:
        display.say("σ is not calibrated, and may understate the error. See ugac calibrate.")
    if odd := [outcome.file for outcome in outcomes if outcome.flagged]:
        display.say(
            f"Warning: {len(odd)} input(s), such as {odd[0]}, are unlike the training images, and "
            f"flagged in {SUMMARY}. Check the direction, the contrast and the image's quality."
        )
    if problems:
        raise UgacError(listing(problems))
    return outcomes


def _begin(
    card: ModelCard, inputs: Sequence[Path], folder: Path, reverse: bool, display: Display
) -> list[Job]:
    jobs = plan_jobs(inputs, folder, display)
    if not card.calibration and (stale := [n for n in BOUNDS if any((folder / n).glob("*"))]):
        raise UgacError(
            f"{folder / stale[0]}: holds a calibrated model's intervals, which would pass for "
            "this one's. Choose another --out."
        )
    if DIRECTIONS[not reverse] in directions_listed(folder):
        raise UgacError(f"{folder}: holds translations the other way. Choose another --out.")
    if replaced := count_listed(folder, [job.name.as_posix() for job in jobs]):
        display.say(f"Replacing {replaced} earlier translation(s) of the same name in {folder}.")
    update_summary(folder, [])  # marks the folder as ours, should this call be cut short
    return jobs


def _run(
    translator: Translator, jobs: Sequence[Job], folder: Path, reverse: bool, display: Display
) -> list[Outcome]:
    modality, network = translator.domains(reverse=reverse)[1].modality, Lock()

    def run(job: Job) -> Outcome:
        name = job.name.as_posix()
        try:
            image = read_image(job.source, job.parts)
            with network:
                maps, unfamiliarity = translator.translate_image(image, reverse=reverse)
            _write(maps, image.writer, folder, job.stem, modality)
        except UgacError as error:
            return Outcome(name, f"error: {error}")
        except MemoryError:
            return Outcome(name, "error: does not fit in memory. Split the image.")
        sigma = _mean(maps["sigma"]) if "sigma" in maps else None
        return Outcome(
            name,
            "ok",
            sigma,
            unfamiliarity,
            is_flagged(unfamiliarity),
            "lower" in maps,
            DIRECTIONS[reverse],
        )

    outcomes = []
    with (
        ThreadPoolExecutor(_FILES_IN_FLIGHT[translator.device.type != "cpu"]) as pool,
        display.bar("Translating", len(jobs)) as tick,
    ):
        for outcome in pool.map(run, jobs):
            outcomes.append(outcome)
            tick()
    return outcomes


def _write(
    maps: Mapping[str, Array], writer: Writer, folder: Path, stem: Path, modality: str | None
) -> None:
    writer.write_image(folder / IMAGES / stem, maps["image"], modality)
    if "sigma" not in maps:
        for path in writer.sigma_files(folder / SIGMA / stem):
            with writing(path):  # another model's, which would pass for this image's
                path.unlink(missing_ok=True)
    elif "lower" not in maps:
        writer.write_sigma(folder / SIGMA / stem, maps["sigma"], "uncalibrated sigma")
    else:
        writer.write_sigma(folder / SIGMA / stem, maps["sigma"], "calibrated sigma")
        writer.write_image(folder / BOUNDS[0] / stem, maps["lower"], modality, "lower bound")
        writer.write_image(folder / BOUNDS[1] / stem, maps["upper"], modality, "upper bound")


def _mean(values: Array) -> float:
    total = sum(band.sum(dtype=np.float64) for band in in_file_order(values))
    return float(total / math.prod(values.shape))
