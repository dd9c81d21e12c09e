"""`ugac.translate`: from files and folders to their translations."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os.path import abspath, commonpath
from pathlib import Path
from threading import Lock

import numpy as np

from ugac.data.normalization import DIRECTIONS
from ugac.inference.model_file import ModelCard
from ugac.inference.ood import is_flagged
from ugac.inference.translator import Translator, load
from ugac.io.arrays import Array, in_file_order
from ugac.io.files import Series, find_images, read_image, relative_name, sort_out
from ugac.io.image import Writer
from ugac.io.outputs import writing
from ugac.io.paths import AnyPath, as_paths, without_suffix
from ugac.io.summary import (
    BOUNDS,
    IMAGES,
    SIGMA,
    SUMMARY,
    Outcome,
    count_listed,
    directions_listed,
    holds_translations,
    update_summary,
)
from ugac.utils.devices import pick_device
from ugac.utils.distributed import SINGLE, init_distributed
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

# One file is in the network while others are read or written. A GPU outruns several readers.
_FILES_IN_FLIGHT = 2, 6


@dataclass(frozen=True)
class Job:
    source: Path
    name: Path  # relative; unique among the jobs
    stem: Path  # `name` without its extension, unless another job would then share it
    parts: tuple[Path, ...] = ()  # the files of a DICOM series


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
    ranks = init_distributed(where) if distributed else SINGLE
    display = Display(quiet or not ranks.is_rank0)
    translator = load(model, device=device, passes=passes, precision=precision)
    translator.domains(reverse=reverse)  # a one-way model refuses before anything is written
    jobs = ranks.run_on_rank0(lambda: _begin(translator.card, paths, folder, reverse, display))
    translator.show_warnings(display)
    shares = ranks.all_gather(
        _run(translator, jobs[ranks.rank :: ranks.size], folder, reverse, display)
    )
    outcomes = [shares[index % ranks.size][index // ranks.size] for index in range(len(jobs))]
    ranks.run_on_rank0(lambda: update_summary(folder, outcomes))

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


def plan_jobs(inputs: Sequence[Path], out: Path, display: Display) -> list[Job]:
    """List the inputs' images under names that overwrite neither each other nor an input."""
    folders = [out / name for name in (IMAGES, SIGMA, *BOUNDS)]
    written = [folder.resolve() for folder in folders]
    is_earlier_output = holds_translations(out)
    for path in (*folders, out / SUMMARY):
        if not is_earlier_output and (path.is_file() or any(path.glob("*"))):
            raise UgacError(f"{path}: exists, and ugac did not write it. Choose another --out.")

    names: dict[Path, Path] = {}
    series: Series = {}
    for given in filter(Path.is_dir, inputs):
        found = find_images(given)
        if found.skipped:
            display.say(found.skipped_note())
        names |= {_absolute(path): relative_name(path, given) for path in found.images}
        series |= {_absolute(path): parts for path, parts in found.series.items()}
    # Files that are named outright are all tried, and a shell's *.dcm is a series too.
    files = [_absolute(path) for path in inputs if not path.is_dir()]
    joined = sort_out(set(files)).series
    inside = {part for parts in joined.values() for part in parts}
    names |= {
        path: Path(path.name) for path in [*joined, *files] if path in joined or path not in inside
    }
    series |= joined
    if not names:
        raise UgacError("nothing to translate. Give at least one file or folder.")
    for source in names:
        if any(map(source.resolve().is_relative_to, written)):
            raise UgacError(f"{source}: lies where the outputs go. Choose another --out.")

    if _repeated(list(names.values())):
        parent = commonpath([source.parent for source in names])
        names = {source: source.relative_to(parent) for source in names}
    stems = {source: without_suffix(name) for source, name in names.items()}
    for _ in range(2):  # a.png and a.jpg keep their extensions, which may then meet a.png.tif
        shared = _repeated(list(stems.values()))
        stems = {s: names[s] if _folded(stem) in shared else stem for s, stem in stems.items()}
    if clash := _repeated(list(stems.values())):
        raise UgacError(f"two inputs are called {min(clash)}, apart from case. Rename one.")
    return [
        Job(source, name, stems[source], series.get(source, ())) for source, name in names.items()
    ]


def _absolute(path: Path) -> Path:
    return Path(abspath(path))  # noqa: PTH100


def _folded(name: Path) -> str:
    """Return a name as the file systems of Windows and macOS compare it."""
    return name.as_posix().casefold()


def _repeated(names: Sequence[Path]) -> set[str]:
    return {name for name, count in Counter(map(_folded, names)).items() if count > 1}
