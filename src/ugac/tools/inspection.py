"""`ugac.inspect`: what a path holds, as ugac sees it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ugac.data.dataset import read_all
from ugac.data.layout import Source, Sources, find_split, source_in
from ugac.data.normalization import Domain, ImageStats, fit_domain, on_one_grid
from ugac.inference.model_file import MODEL_NAME, model_path, on_hub, read_model
from ugac.io.paths import AnyPath
from ugac.io.tensors import holds_tensors
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

_MAX_KINDS = 4
_MAX_PROBLEMS = 50


def inspect(path: AnyPath, *, quiet: bool = False) -> str:
    """Describe an image, a folder, a data set, a run or a model. It shows no header's text."""
    given, display = Path(path), Display(quiet)
    if (
        given.suffix == ".safetensors"
        or holds_tensors(given)
        or on_hub(given)
        or (given / MODEL_NAME).exists()
        or (given / "run.json").exists()
    ):
        return "\n".join(_model(given))
    if not given.exists():
        raise UgacError(f"{given}: does not exist. Check the path.")
    if not given.is_dir():
        (found,), problems = read_all([Source(given.parent, [given])], None, display)
        if problems:
            raise UgacError(problems[0])
        all_stats = {given: found[given].stats}
        return "\n".join([str(given), *_images(all_stats), _scaling(_fit(given, all_stats))])
    splits = {name: find_split(given, name) for name in ("train", "val", "test", "pairs")}
    if not any(splits.values()):
        return "\n".join(_sources({str(given): source_in(given)}, display, scaled=True))
    lines = (
        line
        for name, sources in splits.items()
        if sources
        for line in _sources(_titled(name, sources), display, scaled=name == "train")
    )
    return "\n".join(lines)


def _titled(split: str, sources: Sources) -> dict[str, Source]:
    halves = {None: "", 0: ", left halves", 1: ", right halves"}
    return {
        f"{split} {d}: {s.folder}{halves[s.half]}": s for d, s in zip("AB", sources, strict=True)
    }


def _sources(sources: Mapping[str, Source], display: Display, *, scaled: bool) -> Iterator[str]:
    found, problems = read_all(list(sources.values()), None, display)
    all_stats = [{path: file.stats for path, file in files.items()} for files in found]
    domains = [_fit(s.folder, p) for s, p in zip(sources.values(), all_stats, strict=True)]
    if len(domains) == 2 and isinstance(domains[0], Domain) and isinstance(domains[1], Domain):
        domains = [*on_one_grid(domains[0], domains[1])]
    for (title, source), files, domain in zip(sources.items(), all_stats, domains, strict=True):
        yield title
        yield from _images(files) if files else ()
        if scaled and files:
            yield _scaling(domain)
        if source.note:
            yield f"  {source.note}"
    if problems:
        yield f"Unreadable, which stops training:\n{listing(problems, _MAX_PROBLEMS)}"


def _images(files: Mapping[Path, ImageStats]) -> Iterator[str]:
    all_stats = list(files.values())
    yield _row("Found", f"{len(all_stats)} image(s): {_tally(p.format for p in all_stats)}")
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
    if volumes := [stats for stats in all_stats if stats.shape[0] > 1]:
        filled, total = sum(len(p.filled) for p in volumes), sum(p.shape[0] for p in volumes)
        yield _row("Slices", f"{filled} of {total} are not empty")


def _fit(folder: Path, all_stats: Mapping[Path, ImageStats]) -> Domain | UgacError:
    try:
        return fit_domain(folder, all_stats)
    except UgacError as error:
        return error


def _scaling(domain: Domain | UgacError) -> str:
    return (
        _row("Scaling", str(domain)) if isinstance(domain, Domain) else f"  Cannot train:\n{domain}"
    )


def _model(path: Path) -> Iterator[str]:
    model = read_model(model_path(path))
    card, generators = model.card, model.generators
    assert card.generator
    count = sum(parameter.numel() for parameter in generators["a_to_b"].parameters())
    yield str(path)
    sigma = "with uncalibrated σ" if card.heads else "without σ"
    if fit := card.calibration:
        sigma = f"with σ and {100 * fit.coverage:g}% intervals, calibrated on {fit.subjects} pairs"
    yield _row("Method", f"{card.method}, {sigma}")
    yield _row(
        "Network", f"{card.generator.kind}, {count:,} parameters, {card.slices} slice(s) at once"
    )
    directions = "A to B and B to A" if len(generators) > 1 else "A to B"
    yield _row("Maps", f"{directions}, swapped" if card.swapped else directions)
    if card.steps_planned:
        yield _row("Trained", f"{card.steps_done:,} of {card.steps_planned:,} steps")
    yield from (_row("Warning", fault) for fault in card.faults)
    yield _row("A", str(card.a))
    yield _row("B", str(card.b))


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
