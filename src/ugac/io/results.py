"""A result folder's record of which model made each output from which source.

Each result has an entry: a JSON file in the folder's marker, which is replaced together with the
result's other files. The summary is made from the entries.
"""

import hashlib
import json
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Self

from ugac.io.outputs import claimed, files_in, marker, replacing_together, write_bytes
from ugac.io.paths import without_suffix
from ugac.io.summary import (
    BOUNDS,
    IMAGES,
    SIGMA,
    SUMMARY,
    Outcome,
    Row,
    holds_translations,
    read_summary,
    write_summary,
)
from ugac.utils.errors import UgacError, unreadable

MAP_FOLDERS = IMAGES, SIGMA, *BOUNDS
_RECORD = marker(Path(), "translate")
_ROWS_FOR_EACH_CHANGE = 256  # a longer summary waits for more changes before it is written again
_SAME_NUMBER = 1e-4  # the summary keeps six digits, and processors round differently


def stamp_of(files: Sequence[Path]) -> str:
    """Return a hash of the files' paths, sizes and times."""
    try:
        stats = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
    except OSError as error:
        raise unreadable(error) from error
    return hashlib.sha256(ascii([files, stats]).encode()).hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    """What a source's files hold."""

    digest: str = ""
    stamp: str = ""  # of their sizes and times; while it stays, they need not be read again

    @classmethod
    def of(cls, files: Sequence[Path], known: Fingerprint | None = None) -> Fingerprint:
        stamp = stamp_of(files)
        if known and known.stamp == stamp:
            return known
        try:
            digest = hashlib.sha256()
            for path in files:
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise unreadable(error) from error
        return cls(digest.hexdigest(), stamp)


@dataclass(frozen=True)
class Entry:
    """One result. That of an earlier release knows only its outcome, stem and files."""

    outcome: Outcome
    stem: str  # of its files, within each of the map folders
    recipe: str = ""  # all but the source that decides the result
    content: Fingerprint = field(default_factory=Fingerprint)
    subject: str | None = None
    warnings: Sequence[str] = ()
    folder: str = ""  # where the result folder lay
    files: dict[str, list[int]] = field(default_factory=dict)  # each with its size and time

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return None for a damaged entry, such as one that names files outside of the maps."""
        with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
            stored = json.loads(path.read_bytes())
            parts = {
                "outcome": Outcome(**stored["outcome"]),
                "content": Fingerprint(**stored["content"]),
            }
            entry = cls(**stored | parts)
            names = [Path(name).parts for name in entry.files]
            inside = all(name[0] in MAP_FOLDERS and ".." not in name for name in names)
            if inside and path.name == entry.path.name:
                return entry
        return None

    @property
    def path(self) -> Path:
        name = hashlib.sha256(os.fsencode(folded(self.outcome.file))).hexdigest()[:24]
        return _RECORD / f"{name}.json"

    def write(self, folder: Path) -> None:
        write_bytes(folder / self.path, json.dumps(asdict(self), indent=1).encode(), durable=False)

    def is_intact(self, folder: Path) -> bool:
        try:
            return _stamps(folder, self.files) == self.files
        except OSError:
            return False

    def is_of(self, source: Path, files: Callable[[], Sequence[Path]], folder: Path) -> bool:
        """Tell whether this is the result of the file at `source`, which may have moved there."""
        if self.outcome.source in (None, str(source)):  # if unknown, `stored` has the last word
            return True
        if self.folder == str(folder.resolve()) and os.path.lexists(self.outcome.source or ""):
            return False
        try:
            return Fingerprint.of(files()).digest == self.content.digest
        except UgacError:
            return False


def folded(name: str | Path) -> str:
    """Return a name as the file systems of Windows and macOS compare it."""
    return Path(name).as_posix().casefold()


def _stamps(folder: Path, names: Iterable[str | Path]) -> dict[str, list[int]]:
    stats = {Path(name).as_posix(): (folder / name).stat() for name in names}
    return {name: [stat.st_size, stat.st_mtime_ns] for name, stat in stats.items()}


@contextmanager
def staging(folder: Path, earlier: Entry | None) -> Iterator[Path]:
    """Yield a place for a result's files and `stored` entry, which then replace `earlier`."""
    own = list(map(Path, earlier.files if earlier else ()))
    with replacing_together(folder, own) as stage:
        yield stage
        known = set(map(folded, own))
        for name in files_in(stage):
            is_new = name.parts[0] in MAP_FOLDERS and folded(name) not in known
            if is_new and os.path.lexists(folder / name):
                raise UgacError(
                    f"would replace {folder / name}, which is not its result. "
                    "Move that away, or choose another --out."
                )


def stored(entry: Entry, earlier: Entry | None, stage: Path, folder: Path) -> Entry:
    """Add an entry to the files in `stage`, unless `earlier` turns out to be another source's."""
    if earlier:
        _require_same_source(entry, earlier, folder)
    files = _stamps(stage, files_in(stage))
    outcome = replace(entry.outcome, output=_output(files, entry.stem))
    entry = replace(entry, outcome=outcome, files=files, folder=str(folder.resolve()))
    entry.write(stage)
    return entry


def _require_same_source(entry: Entry, earlier: Entry, folder: Path) -> None:
    remedy = "Delete that result's files, or choose another --out."
    place = folder / (earlier.outcome.output or IMAGES)
    if earlier.subject and entry.subject != earlier.subject:
        raise UgacError(f"would replace {place}, which is another patient's. {remedy}")
    if earlier.outcome.source is None:
        old, new = earlier.outcome.mean_sigma, entry.outcome.mean_sigma
        if not (old and new and math.isclose(old, new, rel_tol=_SAME_NUMBER)):
            raise UgacError(
                f"would replace {place}, whose source an earlier ugac did not record. {remedy}"
            )


def _output(files: Iterable[str], stem: str) -> str | None:
    """Return what a user opens: the image's file, or the folder of its series."""
    images = [name for name in files if name.startswith(f"{IMAGES}/")]
    series = f"{IMAGES}/{stem}"
    if any(name.startswith(f"{series}/") for name in images):
        return series
    return min(images, key=_is_companion, default=None)


def _is_companion(name: str) -> tuple[bool, str]:
    return without_suffix(Path(name)) == Path(name), name


def read_entries(folder: Path) -> dict[str, Entry]:
    """Return the results that still have files, by their `folded` name."""
    entries = {
        folded(entry.outcome.file): entry
        for entry in map(Entry.read, sorted((folder / _RECORD).glob("*.json")))
        if entry and any((folder / name).exists() for name in entry.files)
    }
    unknown = {
        name: row
        for name, row in read_summary(folder).items()
        if row["status"] == "ok" and folded(name) not in entries
    }
    if unknown:
        taken = {name for entry in entries.values() for name in entry.files}
        entries |= {folded(e.outcome.file): e for e in _from_summary(folder, unknown, taken)}
    return entries


def _from_summary(folder: Path, rows: dict[str, Row], taken: set[str]) -> Iterator[Entry]:
    """Make entries for the rows of an earlier release, or of a copy without hidden files."""
    stems = {}
    for name, row in rows.items():
        stems[Path(name)] = name
        stems[without_suffix(Path(row.get("output", "").removeprefix(f"{IMAGES}/") or name))] = name
    files = defaultdict(list)
    for kind in MAP_FOLDERS:
        for path in files_in(folder / kind):
            owners = without_suffix(path), path.with_suffix(""), path.parent
            stem = next((stem for stem in owners if stem in stems), None)
            if stem and (kind / path).as_posix() not in taken:
                files[stems[stem], stem.as_posix()].append(kind / path)
    for (name, own_stem), paths in files.items():
        row, stamps = rows[name], _stamps(folder, paths)
        outcome = Outcome(
            name,
            mean_sigma=_number(row["mean_sigma"]),
            unfamiliarity=_number(row.get("unfamiliarity", "")),
            flagged=_truth(row.get("flagged", "")),
            calibrated=_truth(row.get("calibrated", "")),
            direction=row.get("direction") or None,
            model=row.get("model") or None,
            source=row.get("source") or None,
            output=_output(stamps, own_stem),
        )
        yield Entry(outcome, own_stem, files=stamps)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _truth(cell: str) -> bool | None:
    return {"true": True, "false": False}.get(cell.lower())


def translations_in(folder: Path) -> dict[Path, Outcome]:
    """Return each known source, with links followed, and its latest result."""
    entries = sorted(
        read_entries(folder).values(), key=lambda e: max(t for _, t in e.files.values())
    )
    outcomes = (entry.outcome for entry in entries)
    return {Path(o.source): o for o in outcomes if o.source and o.output}


class ResultFolder:
    """A result folder's entries as they were found, and its summary as it changes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = read_entries(path)
        found = read_summary(path)
        self._rows = {
            folded(name): row
            for name, row in found.items()
            if folded(name) in self.entries or row["status"].startswith("error")
        }
        self._changes, self._lock = 0, Lock()
        for name, entry in self.entries.items():
            self._rows[name] = self._rows.get(name, {}) | entry.outcome.row()
            if not entry.recipe:
                entry.write(path)

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        with claimed(path, "translate", (*MAP_FOLDERS, SUMMARY), ours=holds_translations(path)):
            results = cls(path)
            try:
                yield results
            except BaseException:  # other processes may have finished results that have no row
                with suppress(UgacError):
                    results._save()
                    cls(path)._save()
                raise
            results._save()

    def expect(self, names: Iterable[str]) -> None:
        """Give these files' rows their order, whichever finishes first."""
        for name in names:
            self._rows.setdefault(folded(name), {})

    def note(self, outcome: Outcome) -> None:
        """Put a row into the summary."""
        with self._lock:
            name = folded(outcome.file)
            if (row := self._rows.get(name, {}) | outcome.row()) == self._rows.get(name):
                return
            self._rows[name] = row
            self._changes += 1
            if self._changes * _ROWS_FOR_EACH_CHANGE >= len(self._rows):
                with suppress(UgacError):  # a spreadsheet may let go of the file before the end
                    self._save()

    def _save(self) -> None:
        self._changes = 0
        write_summary(self.path, filter(None, self._rows.values()))
