"""Whose each image is. One subject's images are held out together, and count as one sample."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from ugac.data.image_stats import AllStats
from ugac.data.layout import LABEL, Source, plain_names
from ugac.io.files import relative_name
from ugac.utils.errors import UgacError
from ugac.utils.progress import plural

EACH_FILE = "one for each file"

_FIELD_END = re.compile(r"(?<=[^-_. /])(?=[-_. /]|$)")
_MAX_VOLUMES = 10  # of one subject; a larger group is a site or a cohort
_MAX_NAMED = 5


@dataclass(frozen=True)
class Subjects:
    of: dict[Path, str]  # the subject of each file
    rule: str  # how they were told apart

    @property
    def count(self) -> int:
        return len(set(self.of.values()))

    def __str__(self) -> str:
        return f"{plural(self.count, 'subject')} ({some_of([*self.of.values()])}), {self.rule}"


def some_of(names: Sequence[str]) -> str:
    """List the first few distinct names."""
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MAX_NAMED
    return ", ".join(distinct[:_MAX_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def find_subjects(
    sources: Sequence[Source], all_stats: Sequence[AllStats], pattern: str | None = None
) -> list[Subjects]:
    """Tell each source's subjects, under names that the sources share if they can.

    `pattern` is a regular expression that finds the subject in a file's relative path. Without
    it, doubt is settled towards fewer subjects, since too many would flatter every interval.
    """
    sides = list(zip(sources, all_stats, strict=True))
    if pattern is not None:
        return [_by_pattern(source, files, pattern) for source, files in sides]
    by_path = [_by_path(source, files) for source, files in sides]
    patients = _patient_names(sides)
    by_header = [
        _by_header(source, files, patients) or own
        for (source, files), own in zip(sides, by_path, strict=True)
    ]
    return max(by_header, by_path, key=_share_any)


def _share_any(sides: Sequence[Subjects]) -> bool:
    return not set(sides[0].of.values()).isdisjoint(sides[-1].of.values())


def _by_pattern(source: Source, files: AllStats, pattern: str) -> Subjects:
    try:
        expression = re.compile(pattern)
    except re.PatternError as error:
        raise UgacError(
            f"--subject {pattern!r} is not a regular expression ({error}). "
            r"Give one such as 'patient\d+'."
        ) from error
    found = {}
    for path in files:
        name = relative_name(path, source.folder).as_posix()
        match = expression.search(name)
        if not match or not (subject := "_".join(match.groups("")) or match[0]):
            raise UgacError(
                f"{path}: --subject {pattern!r} finds nothing in {name}. Give a regular "
                r"expression that every relative path matches, such as '^[^/]+' for its top folder."
            )
        found[path] = subject
    return Subjects(found, f"identified by the pattern {pattern}")


def _patient_names(sides: Sequence[tuple[Source, AllStats]]) -> dict[str | None, str]:
    """Name each DICOM patient after its first file, since a header's ID is private."""
    patients: dict[str | None, str] = {}
    taken: Counter[str] = Counter()
    for source, files in sides:
        for path, name in _names(source, files).items():
            if (patient := files[path].subject) not in patients:
                taken[name] += 1
                patients[patient] = f"{name} ({taken[name]})" if taken[name] > 1 else name
    return patients


def _by_header(
    source: Source, files: AllStats, patients: Mapping[str | None, str]
) -> Subjects | None:
    ids = [stats.subject for stats in files.values()]
    names = _names(source, files)
    if not ids or not all(ids) or all(map(LABEL.search, names.values())):
        return None
    # One ID in several folders is what an anonymizer leaves.
    if len(set(ids)) == 1 and (source.series or any("/" in name for name in names.values())):
        return None
    found = {path: patients[stats.subject] for path, stats in files.items()}
    return Subjects(found, "identified by DICOM patient ID")


def _by_path(source: Source, files: AllStats) -> Subjects:
    """Go by a label such as sub-01, or else by the shortest start in which the paths differ."""
    names = _names(source, files)
    labels = {path: match[0] for path, name in names.items() if (match := LABEL.search(name))}
    if len(labels) == len(names):
        return Subjects(labels, "identified by the labels in their paths")
    if len(names) == 1:
        return Subjects({p: name.partition("/")[0] for p, name in names.items()}, "in one file")
    volumes = all(stats.shape[0] > 1 for stats in files.values())
    ends = {path: _field_ends(name) for path, name in names.items()}
    for field in range(max(map(len, ends.values()))):
        starts = {p: names[p][: own[min(field, len(own) - 1)]] for p, own in ends.items()}
        sizes = Counter(starts.values())
        usual_size = median_low(sizes[start] for start in starts.values())
        if len(sizes) > 1 and not (volumes and usual_size > _MAX_VOLUMES):
            names = starts
            break
    grouped = len(set(names.values())) < len(names)
    return Subjects(names, "identified by the start of their paths" if grouped else EACH_FILE)


def _field_ends(name: str) -> list[int]:
    """Return where each folder of a path ends, and each part of its file's name."""
    folders = [index for index, character in enumerate(name) if character == "/"]
    parts = [match.start() for match in _FIELD_END.finditer(name, name.rfind("/") + 1)]
    return folders + (parts or [len(name)])


def _names(source: Source, files: AllStats) -> dict[Path, str]:
    names = dict(zip(source.files, plain_names(source), strict=True))
    return {path: names[path] for path in files}
