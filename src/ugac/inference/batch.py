"""Translating files and folders."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from ugac.arrays import Array, in_file_order
from ugac.errors import UgacError, listing
from ugac.image import Writer
from ugac.inference.familiarity import is_flagged
from ugac.inference.naming import Job, plan_jobs
from ugac.inference.translator import Translator, load
from ugac.io import read_image
from ugac.io.atomic import writing
from ugac.io.summary import BOUNDS, IMAGES, SIGMA, SUMMARY, Outcome, count_listed, update_summary
from ugac.progress import Display

# One file in the network, while another is read or written.
_FILES_IN_FLIGHT = 2


def translate(
    model: Translator | str | PathLike[str],
    inputs: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    out: str | PathLike[str],
    reverse: bool = False,
    passes: int | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> list[Outcome]:
    """Translate files and folders into `out`: `images/`, `sigma/` and `summary.csv`.

    A calibrated model adds `lower/` and `upper/`, and an uncalibrated baseline has no `sigma/`.
    A bad file does not stop the rest; once they are written, a `UgacError` names it.
    """
    translator = load(model, device=device, passes=passes)
    given = [inputs] if isinstance(inputs, str | PathLike) else inputs
    folder, display, card = Path(out), Display(quiet), translator.card
    target, calibrated = translator.domains(reverse=reverse)[1], card.calibration is not None
    jobs = plan_jobs([Path(path) for path in given], folder, display)
    if not calibrated and (stale := [name for name in BOUNDS if any((folder / name).glob("*"))]):
        raise UgacError(
            f"{folder / stale[0]}: holds a calibrated model's intervals, which would pass for "
            "this one's. Choose another --out."
        )
    translator.caution(display)
    network = Lock()

    if replaced := count_listed(folder, [job.name.as_posix() for job in jobs]):
        display.say(f"Replacing {replaced} earlier translation(s) of the same name in {folder}.")

    def run(job: Job) -> Outcome:
        try:
            image = read_image(job.source, job.parts)
            with network:
                maps, unfamiliarity = translator.translate_image(image, reverse=reverse)
            _write(maps, image.writer, folder, job.stem, target.modality)
            mean_sigma = _mean(maps["sigma"]) if "sigma" in maps else None
            flagged = is_flagged(unfamiliarity)
            return Outcome(
                job.name.as_posix(), "ok", mean_sigma, unfamiliarity, flagged, calibrated
            )
        except UgacError as error:
            return Outcome(job.name.as_posix(), f"error: {error}")
        except (MemoryError, torch.OutOfMemoryError):
            return Outcome(job.name.as_posix(), "error: does not fit in memory. Split the image.")

    outcomes: list[Outcome] = []
    update_summary(folder, outcomes)  # marks the folder as ours, should this call be cut short
    with (
        ThreadPoolExecutor(_FILES_IN_FLIGHT) as pool,
        display.bar("Translating", len(jobs)) as tick,
    ):
        for outcome in pool.map(run, jobs):
            outcomes.append(outcome)
            tick()
    update_summary(folder, outcomes)

    problems = [
        f"{job.source}: {outcome.status.removeprefix('error: ')}"
        for job, outcome in zip(jobs, outcomes, strict=True)
        if outcome.status != "ok"
    ]
    display.say(f"Translated {len(jobs) - len(problems)} of {len(jobs)} images into {folder}.")
    if card.has_sigma and not calibrated:
        display.say("σ is not calibrated, and may understate the error. See ugac calibrate.")
    if odd := [outcome.file for outcome in outcomes if outcome.flagged]:
        display.say(
            f"Warning: {len(odd)} input(s), such as {odd[0]}, are unlike the training images, and "
            f"flagged in {SUMMARY}. Check the direction, the contrast and the image's quality."
        )
    if problems:
        raise UgacError(listing(problems))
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
