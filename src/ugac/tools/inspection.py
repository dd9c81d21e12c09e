"""`ugac.inspect`: what a path holds, as ugac sees it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ugac.data.description import pooled_sequences
from ugac.data.fitting import ReadSettings, are_label_maps, fit_domain, fit_domains
from ugac.data.image_stats import AllStats, ImageStats
from ugac.data.layout import (
    RUN_RECORD,
    Source,
    Sources,
    find_split,
    is_collection,
    source_in,
)
from ugac.data.normalization import Domain
from ugac.data.planes import require_cut
from ugac.data.reading import read_all
from ugac.data.subjects import find_subjects
from ugac.inference.model_file import MODEL_NAME, model_path, on_hub, read_model
from ugac.io.paths import AnyPath, as_path
from ugac.io.tensors import holds_tensors
from ugac.utils.errors import UgacError, about, listing
from ugac.utils.progress import Display, plural

_MAX_KINDS = 4
_MAX_PROBLEMS = 50


def inspect(path: AnyPath, *, subject: str | None = None, quiet: bool = False) -> str:
    """Describe an image, a folder or pattern, a data set, a run or a model.

    It shows no header's text. `subject` finds the subject in a path, as in `train`.
    """
    given, display = as_path(path), Display(quiet)
    if (
        given.suffix == ".safetensors"
        or holds_tensors(given)
        or on_hub(given)
        or (given / MODEL_NAME).exists()
        or (given / RUN_RECORD).exists()
    ):
        return "\n".join(_model(given))
    if not is_collection(given):
        if not given.exists():
            raise UgacError(f"{given}: does not exist. Check the path.")
        (found,), problems = read_all([Source(given.parent, [given])], None, display)
        if problems:
            raise UgacError(problems[0])
        files = {given: found[given].stats}
        return "\n".join([str(given), *_images(files), _scaling(Source(given, [given]), files)])
    names = ("train", "val", "test", "pairs") if given.is_dir() else ()
    splits = {name: both for name in names if (both := find_split(given, name))}
    groups = {name: _titled(name, sources) for name, sources in splits.items()}
    return "\n".join(
        line
        for name, sources in (groups or {"train": {str(given): source_in(given)}}).items()
        for line in _sources(sources, subject, display, scaled=name == "train")
    )


def _titled(split: str, sources: Sources) -> dict[str, Source]:
    halves = {None: "", 0: ", left halves", 1: ", right halves"}
    return {
        f"{split} {d}: {s.folder}{halves[s.half]}": s for d, s in zip("AB", sources, strict=True)
    }


def _sources(
    titled: Mapping[str, Source], subject: str | None, display: Display, *, scaled: bool
) -> Iterator[str]:
    sources = list(titled.values())
    found, problems = read_all(sources, None, display)
    all_stats = [{path: file.stats for path, file in files.items()} for files in found]
    subjects = find_subjects(sources, all_stats, subject) if all(all_stats) else None
    together = None
    if scaled and len(sources) == 2 and all(all_stats):
        with suppress(UgacError):  # each side tells its own below
            together = fit_domains(sources, all_stats, ReadSettings())
    for index, (title, source) in enumerate(titled.items()):
        yield title
        if files := all_stats[index]:
            yield from _images(files)
            if subjects:
                yield _row("Subjects", str(subjects[index]))
            if scaled:
                yield _scaling(source, files, together[index] if together else None)
            if pooled := pooled_sequences(source, files):
                yield _row("Warning", pooled)
        if source.note:
            yield f"  {source.note}"
    if problems:
        yield f"Unreadable files, which would stop training:\n{listing(problems, _MAX_PROBLEMS)}"


def _images(files: AllStats) -> Iterator[str]:
    all_stats = list(files.values())
    yield _row("Found", f"{len(all_stats)} image(s): {_tally(p.format for p in all_stats)}")
    labels = are_label_maps(files)
    yield _row("Holds", _tally("labels" if labels else _kind(stats) for stats in all_stats))
    yield _row("Size", _tally(_size(stats.shape) for stats in all_stats))
    yield _row("Type", _tally(f"{p.dtype}, {p.shape[3]} channel(s)" for p in all_stats))
    least, most = min(p.extremes[0] for p in all_stats), max(p.extremes[1] for p in all_stats)
    yield _row("Values", f"{least:g} to {most:g}")
    if grids := [stats.grid for stats in all_stats if stats.grid]:
        texts = (
            "{0} slices of {2:.3g}×{3:.3g} mm, {1:.3g} mm apart".format(g.plane, *g.spacing_mm)
            for g in grids
        )
        yield _row("Voxels", _tally(texts))
    sizes = [stats.pixel_size_um for stats in all_stats]
    if any(sizes):
        yield _row(
            "Pixels", _tally("{:.3g}×{:.3g} µm".format(*s) if s else "unknown" for s in sizes)
        )
    if any(stats.pyramid_levels > 1 for stats in all_stats):
        yield _row("Pyramid", _tally(plural(stats.pyramid_levels, "level") for stats in all_stats))
    if volumes := [stats for stats in all_stats if stats.shape[0] > 1]:
        filled, total = sum(len(p.filled) for p in volumes), sum(p.shape[0] for p in volumes)
        yield _row("Slices", f"{filled} of {total} are not empty")
    if masked := sum(stats.lacks_data for stats in all_stats):
        yield _row(
            "No data",
            f"{masked} image(s) have transparent, NaN or padded areas, read as background",
        )
    if warnings := [f"{path}: {text}" for path, p in files.items() for text in p.warnings]:
        yield from (_row("Warning", line) for line in listing(warnings).splitlines())


def _kind(stats: ImageStats) -> str:
    if stats.ct and stats.scaling == "hounsfield":
        if stats.ct.window:
            return "CT, clipped from {:g} to {:g} HU".format(*stats.ct.window)
        return f"CT, as HU + {stats.ct.offset}" if stats.ct.offset else "CT"
    if not stats.grey:
        return "colour" if stats.colour else "separate channels"
    kinds = {"labels": "labels", "per_image": "MRI, or another scan without fixed units"}
    return kinds.get(stats.scaling, "grey values")


def _scaling(source: Source, files: AllStats, domain: Domain | None = None) -> str:
    try:
        domain = domain or fit_domain(source, files)
    except UgacError as error:
        return f"  Cannot train:\n{error}"
    problems = []
    for path, stats in files.items():
        try:
            with about(path):
                require_cut(stats.grid, stats.shape, domain)
        except UgacError as error:
            problems.append(str(error))
    return f"  Cannot train:\n{listing(problems)}" if problems else _row("Scaling", str(domain))


def _model(path: Path) -> Iterator[str]:
    model = read_model(model_path(path))
    card, generators = model.card, model.generators
    assert card.generator
    count = sum(parameter.numel() for parameter in generators["a_to_b"].parameters())
    yield str(path)
    sigma = "with uncalibrated σ" if card.heads else "without σ"
    if fit := card.calibration:
        subjects = plural(fit.subjects, "subject")
        sigma = f"with σ only rescaled, on {subjects}, and no intervals"
        if fit.coverage:
            sigma = f"with σ and {100 * fit.coverage:g}% intervals, calibrated on {subjects}"
    yield _row("Method", f"{card.method}, {sigma}")
    yield _row(
        "Network", f"{card.generator.kind}, {count:,} parameters, {card.slices} slice(s) at once"
    )
    directions = "A to B and B to A" if len(generators) > 1 else "A to B"
    yield _row("Learned", f"{directions}, with --swap" if card.swapped else directions)
    if card.steps_planned:
        yield _row("Trained", f"{card.steps_done:,} of {card.steps_planned:,} steps")
    yield from (_row("Warning", fault) for fault in card.faults)
    for letter, domain in ("A", card.a), ("B", card.b):
        yield _row(letter, f"{domain.name}: {domain}" if domain.name else str(domain))


def _size(shape: tuple[int, ...]) -> str:
    plane = f"{shape[1]}×{shape[2]}"
    return f"{shape[0]} slices of {plane}" if shape[0] > 1 else plane


def _tally(kinds: Iterable[str]) -> str:
    counts = Counter(kinds)
    if len(counts) == 1:
        return next(iter(counts))
    listed = [f"{kind} ({count})" for kind, count in counts.most_common(_MAX_KINDS)]
    if len(counts) > len(listed):
        listed.append(f"and {len(counts) - len(listed)} more")
    return "; ".join(listed)


def _row(label: str, text: str) -> str:
    return f"  {label:8} {text}"
