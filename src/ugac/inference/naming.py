"""Which files to translate, and what their outputs are called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import abspath, commonpath
from pathlib import Path

from ugac.errors import UgacError
from ugac.io.folders import Series, find_images, relative_name, sort_out
from ugac.io.names import without_suffix
from ugac.io.summary import BOUNDS, IMAGES, SIGMA, SUMMARY, holds_translations
from ugac.progress import Display


@dataclass(frozen=True)
class Job:
    source: Path
    name: Path  # relative; unique among the jobs
    stem: Path  # `name` without its extension, unless another job would then share it
    parts: tuple[Path, ...] = ()  # the files of a DICOM series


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
