"""Translating files and folders."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from ugac.errors import UgacError, listing
from ugac.inference.naming import Job, plan_jobs
from ugac.inference.translator import Translator, load
from ugac.io import lossless_suffix, read_image, write_image
from ugac.io.summary import IMAGES, SIGMA, Outcome, update_summary
from ugac.progress import Display

# One file in the network, while another is read or written.
_FILES_IN_FLIGHT = 2


def translate(
    model: Translator | str | PathLike[str],
    inputs: str | PathLike[str] | Iterable[str | PathLike[str]],
    *,
    out: str | PathLike[str],
    reverse: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> list[Outcome]:
    """Translate files and folders into `out`: `images/`, `sigma/` and `summary.csv`.

    A bad file does not stop the rest; once they are written, a `UgacError` names it.
    """
    translator = model if isinstance(model, Translator) else load(model, device=device)
    given = [inputs] if isinstance(inputs, str | PathLike) else inputs
    folder, display, card = Path(out), Display(quiet), translator.card
    jobs = plan_jobs([Path(path) for path in given], folder, display)
    if card.steps_done < card.steps_planned:
        display.say(f"This model is unfinished: step {card.steps_done} of {card.steps_planned}.")
    target = translator.domains(reverse=reverse)[1]
    network = Lock()

    if replaced := sum(os.path.exists(job.output(folder, SIGMA, ".tif")) for job in jobs):  # noqa: PTH110
        display.say(f"Replacing {replaced} earlier translation(s) of the same name in {folder}.")

    def write(job: Job) -> float:
        image = read_image(job.source)
        with network:
            result = translator(image.pixels, reverse=reverse)
        pixels, sigma = target.quantize(np.atleast_3d(result.image)), result.sigma[..., None]
        suffix = lossless_suffix(job.source, pixels)
        write_image(job.output(folder, IMAGES, suffix), replace(image, pixels=pixels))
        write_image(job.output(folder, SIGMA, ".tif"), replace(image, pixels=sigma))
        return float(sigma.mean())

    def run(job: Job) -> Outcome:
        try:
            return Outcome(job.name.as_posix(), "ok", write(job))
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
    if problems:
        raise UgacError(listing(problems))
    return outcomes
