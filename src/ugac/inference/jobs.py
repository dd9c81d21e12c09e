"""What `translate` has to do: the images that its inputs name, and where each result goes."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from os.path import abspath, commonpath, realpath
from pathlib import Path

from ugac.data.layout import Source, is_collection, source_in
from ugac.data.reading import read_source
from ugac.inference import bids
from ugac.io.files import Series, relative_name, sort_out
from ugac.io.formats import files_of
from ugac.io.image import Image
from ugac.io.paths import without_suffix
from ugac.io.results import Entry, folded
from ugac.utils.errors import UgacError
from ugac.utils.progress import Display


@dataclass(frozen=True)
class Job:
    source: Path
    name: Path  # relative; unique among the jobs
    stem: Path  # `name` without its extension, unless another job would then share it
    parts: tuple[Path, ...] = ()  # the files of a DICOM series
    further: tuple[tuple[Path, tuple[Path, ...]], ...] = ()  # other inputs, each with its parts

    @property
    def real_source(self) -> Path:
        return Path(realpath(self.source))

    def files(self) -> Sequence[Path]:
        """Return all files that bear on the result."""
        inputs = (self.source, self.parts), *self.further
        pixels = [file for path, parts in inputs for file in parts or files_of(path)]
        return [*pixels, *bids.sidecars_of(self.source)]

    def read(self, level: int = 0) -> Image:
        """Return the image, with those of further inputs as further channels."""
        series = dict([(self.source, self.parts), *self.further])
        further = {self.source: tuple(path for path, _ in self.further)}
        source = Source(self.source.parent, [self.source], series=series, further=further)
        return read_source(source, self.source, level)


def plan_jobs(inputs: Sequence[Path], display: Display) -> list[Job]:
    """List the inputs' images under names that do not overwrite each other."""
    names: dict[Path, Path] = {}
    series: Series = {}
    further: Series = {}
    for found in map(source_in, filter(is_collection, inputs)):
        if found.note:
            display.warn(found.note)
        names |= {_absolute(path): relative_name(path, found.folder) for path in found.files}
        series |= {_absolute(path): parts for path, parts in found.series.items()}
        further |= {_absolute(path): others for path, others in found.further.items()}
    # Files that are named outright are all tried, and a shell's *.dcm is a series too.
    files = [_absolute(path) for path in inputs if not is_collection(path)]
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
        stems = {s: names[s] if folded(stem) in shared else stem for s, stem in stems.items()}
    if clash := _repeated(list(stems.values())):
        raise UgacError(f"two inputs are called {min(clash)}, apart from case. Rename one.")
    jobs = []
    for source, name in names.items():
        others = tuple((p, series.get(p, ())) for p in map(_absolute, further.get(source, ())))
        jobs.append(Job(source, name, stems[source], series.get(source, ()), others))
    return jobs


def _absolute(path: Path) -> Path:
    return Path(abspath(path))  # noqa: PTH100


def _repeated(names: Sequence[Path]) -> set[str]:
    return {name for name, times in Counter(map(folded, names)).items() if times > 1}


def place_jobs(
    jobs: Sequence[Job], entries: Mapping[str, Entry], folder: Path, target: str
) -> list[Job]:
    """Give the jobs names and stems that no other source's result in `folder` has.

    `target` is the name of the domain that they are translated to.
    """
    owners = {folded(entry.stem): name for name, entry in entries.items()}
    placed: dict[str, Job] = {}
    for job in jobs:
        prefix = _prefix(job, entries, placed, folder)
        name = folded(prefix / job.name)
        stems = (prefix / stem for stem in _stems(job, target))
        stem = next(stem for stem in stems if owners.setdefault(folded(stem), name) == name)
        placed[name] = replace(job, name=prefix / job.name, stem=stem)
    return list(placed.values())


def _prefix(job: Job, entries: Mapping[str, Entry], placed: Mapping[str, Job], out: Path) -> Path:
    """Return as many of the source's folders as its own result has, or as a free name needs."""
    folders = job.source.parts[1 : -len(job.name.parts)]
    prefixes = [Path(*folders[start:]) for start in range(len(folders), -1, -1)]
    own: list[Path] = []
    free: list[Path] = []
    while not (own or free):
        for prefix in prefixes:
            if (name := folded(prefix / job.name)) in placed:
                continue
            if name not in entries:
                free.append(prefix)
            elif entries[name].is_of(job.real_source, job.files, out):
                own.append(prefix)
        prefixes = ["other" / prefixes[-1]]
    return (own or free)[0]


def _stems(job: Job, target: str) -> Iterator[Path]:
    """Yield ever less plain stems."""
    if bids.contrast_of(job.name):
        yield from (bids.synthetic_stem(job.name, target, number) for number in count(1))
    yield from (job.stem, job.name)
    yield from (job.stem.with_name(f"{job.stem.name}-{number}") for number in count(2))
