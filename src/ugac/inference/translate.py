"""`ugac.translate`: from files and folders to their translations."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from os.path import abspath, commonpath
from pathlib import Path
from threading import Lock

import numpy as np

from ugac.data.normalization import DIRECTIONS, to_domain
from ugac.data.resampling import resize_slices
from ugac.inference.maps import Maps
from ugac.inference.model_file import ModelCard
from ugac.inference.ood import is_flagged
from ugac.inference.translator import Translator, as_written, holds_labels, load
from ugac.io.arrays import Array, Converted, allocate, in_file_order
from ugac.io.files import Series, find_images, read_image, relative_name, sort_out
from ugac.io.image import Writer
from ugac.io.outputs import require_own, writing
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

_CPU_THREADS = 2
_GPU_THREADS = 6  # a GPU outruns several readers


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
    torch_device = model.device if isinstance(model, Translator) else pick_device(device)
    ranks = init_distributed(torch_device) if distributed else SINGLE
    display = Display(quiet or not ranks.is_rank0)
    translator = load(model, device=device, passes=passes, precision=precision)
    translator.domains(reverse=reverse)  # a one-way model refuses before anything is written
    jobs = ranks.run_on_rank0(
        lambda: _prepare_folder(translator.card, paths, folder, reverse, display)
    )
    translator.show_warnings(display)
    shares = ranks.all_gather(
        _translate_files(translator, jobs[ranks.rank :: ranks.size], folder, reverse, display)
    )
    outcomes = [shares[index % ranks.size][index // ranks.size] for index in range(len(jobs))]
    ranks.run_on_rank0(lambda: update_summary(folder, outcomes))

    problems = [
        f"{job.source}: {outcome.error}"
        for job, outcome in zip(jobs, outcomes, strict=True)
        if outcome.error is not None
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


def _prepare_folder(
    card: ModelCard, inputs: Sequence[Path], folder: Path, reverse: bool, display: Display
) -> list[Job]:
    """Return the jobs, provided that their outputs replace only earlier ones of the same kind."""
    folders = [folder / name for name in (IMAGES, SIGMA, *BOUNDS)]
    require_own([*folders, folder / SUMMARY], "translate", marked=holds_translations(folder))
    jobs = plan_jobs(inputs, display)
    written = [path.resolve() for path in folders]
    for job in jobs:
        if any(map(job.source.resolve().is_relative_to, written)):
            raise UgacError(f"{job.source}: lies where the outputs go. Choose another --out.")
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


def _translate_files(
    translator: Translator, jobs: Sequence[Job], folder: Path, reverse: bool, display: Display
) -> list[Outcome]:
    network = Lock()  # one file is in the network while others are read or written

    def attempt(job: Job) -> Outcome:
        try:
            return _translate_file(translator, job, folder, reverse, network)
        except UgacError as error:
            return Outcome(job.name.as_posix(), error=str(error))
        except MemoryError:
            return Outcome(job.name.as_posix(), error="does not fit in memory. Split the image.")

    threads = _CPU_THREADS if translator.device.type == "cpu" else _GPU_THREADS
    outcomes = []
    with ThreadPoolExecutor(threads) as pool, display.bar("Translating", len(jobs)) as advance:
        for outcome in pool.map(attempt, jobs):
            outcomes.append(outcome)
            advance()
    return outcomes


def _translate_file(
    translator: Translator, job: Job, folder: Path, reverse: bool, network: Lock
) -> Outcome:
    source, target = translator.domains(reverse=reverse)
    image = read_image(job.source, job.parts)

    def on_input_grid(name: str, values: Array) -> Array:
        return resize_slices(values, image.pixels.shape[1:3], labels=holds_labels(name, target))

    with network:
        pixels = to_domain(image.pixels, source, image.grid, image.modality)
        scaled = Converted(pixels, source.scale)
        predictor = translator.predictor(reverse=reverse)
        in_units = predictor.predict(scaled, partial(as_written, target=target), allocate)
        maps = in_units.apply_named(on_input_grid)
        unfamiliarity = translator.unfamiliarity(scaled, reverse=reverse)
    _write(maps, image.writer, folder, job.stem, target.modality)
    return Outcome(
        job.name.as_posix(),
        mean_sigma=None if maps.sigma is None else _mean(maps.sigma),
        unfamiliarity=unfamiliarity,
        flagged=is_flagged(unfamiliarity),
        calibrated=maps.lower is not None,
        direction=DIRECTIONS[reverse],
    )


def _write(
    maps: Maps[Array], writer: Writer, folder: Path, stem: Path, modality: str | None
) -> None:
    writer.write_image(folder / IMAGES / stem, maps.image, modality)
    if maps.sigma is None:
        for path in writer.sigma_files(folder / SIGMA / stem):
            with writing(path):  # another model's, which would pass for this image's
                path.unlink(missing_ok=True)
    elif maps.lower is None or maps.upper is None:
        writer.write_sigma(folder / SIGMA / stem, maps.sigma, "uncalibrated sigma")
    else:
        writer.write_sigma(folder / SIGMA / stem, maps.sigma, "calibrated sigma")
        writer.write_image(folder / BOUNDS[0] / stem, maps.lower, modality, "lower bound")
        writer.write_image(folder / BOUNDS[1] / stem, maps.upper, modality, "upper bound")


def _mean(values: Array) -> float:
    total = sum(band.sum(dtype=np.float64) for band in in_file_order(values))
    return float(total / math.prod(values.shape))


def plan_jobs(inputs: Sequence[Path], display: Display) -> list[Job]:
    """List the inputs' images under names that do not overwrite each other."""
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
