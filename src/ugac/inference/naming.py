"""Which files to translate, and what their outputs are called."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from os.path import abspath, commonpath
from pathlib import Path

from ugac.errors import UgacError
from ugac.io.folders import find_images
from ugac.io.summary import IMAGES, SIGMA, SUMMARY, holds_translations
from ugac.progress import Display


@dataclass(frozen=True)
class Job:
    source: Path
    name: Path  # relative; unique among the jobs
    stem: Path  # `name` without its extension, unless another job would then share it

    def output(self, out: Path, folder: str, suffix: str) -> Path:
        return out / folder / f"{self.stem}{suffix}"


def plan_jobs(inputs: Sequence[Path], out: Path, display: Display) -> list[Job]:
    """List the inputs' images under names that overwrite neither each other nor an input."""
    written = [(out / folder).resolve() for folder in (IMAGES, SIGMA)]
    is_earlier_output = holds_translations(out)
    for path in (out / IMAGES, out / SIGMA, out / SUMMARY):
        if not is_earlier_output and (path.is_file() or any(path.glob("*"))):
            raise UgacError(f"{path}: exists, and ugac did not write it. Choose another --out.")

    names: dict[Path, Path] = {}
    for given in inputs:
        if given.is_dir():
            found = find_images(given)
            if found.skipped:
                display.say(found.skipped_note())
            names |= {Path(abspath(path)): path.relative_to(given) for path in found.images}  # noqa: PTH100
        else:
            names[Path(abspath(given))] = Path(given.name)  # noqa: PTH100
    if not names:
        raise UgacError("nothing to translate. Give at least one file or folder.")
    for source in names:
        if any(map(source.resolve().is_relative_to, written)):
            raise UgacError(f"{source}: lies where the outputs go. Choose another --out.")

    if _repeated(list(names.values())):
        parent = commonpath([source.parent for source in names])
        names = {source: source.relative_to(parent) for source in names}
    stems = {source: name.with_suffix("") for source, name in names.items()}
    for _ in range(2):  # a.png and a.jpg keep their extensions, which may then meet a.png.tif
        shared = _repeated(list(stems.values()))
        stems = {s: names[s] if _folded(stem) in shared else stem for s, stem in stems.items()}
    if clash := _repeated(list(stems.values())):
        raise UgacError(f"two inputs are called {min(clash)}, apart from case. Rename one.")
    return [Job(source, name, stems[source]) for source, name in names.items()]


def _folded(name: Path) -> str:
    """Return a name as the file systems of Windows and macOS compare it."""
    return name.as_posix().casefold()


def _repeated(names: Sequence[Path]) -> set[str]:
    return {name for name, count in Counter(map(_folded, names)).items() if count > 1}
