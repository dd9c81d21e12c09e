"""Translating files and folders."""

import csv
import io
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from threading import Lock

import numpy as np
import torch

from ugac.errors import UgacError, listing
from ugac.image import Image
from ugac.inference.naming import IMAGES, SIGMA, SUMMARY, Job, plan_jobs
from ugac.inference.translator import Translator, load
from ugac.io import lossless_suffix, read_image, write_image
from ugac.io.atomic import write_bytes
from ugac.progress import Display

# One file in the network, while another is read or written.
_FILES_IN_FLIGHT = 2


@dataclass(frozen=True)
class Outcome:
    """One row of `summary.csv`. `status` is `ok`, or `error: ` and the cause."""

    file: str
    status: str
    mean_sigma: float | None = None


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

    def run(job: Job) -> Outcome:
        try:
            image = read_image(job.source)
            with network:
                result = translator(image.pixels, reverse=reverse)
        except UgacError as error:
            return Outcome(job.name.as_posix(), f"error: {error}")
        except (MemoryError, torch.OutOfMemoryError):
            return Outcome(job.name.as_posix(), "error: does not fit in memory. Split the image.")
        pixels = target.quantize(np.atleast_3d(result.image))
        outputs: dict[Path, Image] = {
            job.output(folder, IMAGES, lossless_suffix(job.source, pixels)): replace(
                image, pixels=pixels
            ),
            job.output(folder, SIGMA, ".tif"): replace(image, pixels=result.sigma[..., None]),
        }
        for path, output in outputs.items():
            write_image(path, output)
        return Outcome(job.name.as_posix(), "ok", float(result.sigma.mean()))

    outcomes: list[Outcome] = []
    _write_summary(folder, outcomes)  # marks the folder as ours, should this call be cut short
    with (
        ThreadPoolExecutor(_FILES_IN_FLIGHT) as pool,
        display.bar("Translating", len(jobs)) as tick,
    ):
        for outcome in pool.map(run, jobs):
            outcomes.append(outcome)
            tick()
    _write_summary(folder, outcomes)

    problems = [
        f"{job.source}: {outcome.status.removeprefix('error: ')}"
        for job, outcome in zip(jobs, outcomes, strict=True)
        if outcome.status != "ok"
    ]
    display.say(f"Translated {len(jobs) - len(problems)} of {len(jobs)} images into {folder}.")
    if problems:
        raise UgacError(listing(problems))
    return outcomes


def _write_summary(folder: Path, outcomes: Sequence[Outcome]) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["file", "status", "mean_sigma"])
    for outcome in outcomes:
        # A spreadsheet would run such a name as a formula. With "./" it is still the same path.
        is_formula = outcome.file.lstrip().startswith(("=", "+", "-", "@"))
        sigma = "" if outcome.mean_sigma is None else f"{outcome.mean_sigma:.6g}"
        table.writerow(["./" * is_formula + outcome.file, outcome.status, sigma])
    write_bytes(folder / SUMMARY, text.getvalue().encode(errors="surrogateescape"))
