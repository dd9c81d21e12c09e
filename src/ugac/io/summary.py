"""`summary.csv`, which lists a folder of translations and marks it as one."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ugac.io.outputs import file_cell, write_table

IMAGES, SIGMA, SUMMARY = "images", "sigma", "summary.csv"
BOUNDS = "lower", "upper"
_COLUMNS = ["file", "status", "mean_sigma", "unfamiliarity", "flagged", "calibrated", "direction"]
_MARK = b"file,status,mean_sigma"


@dataclass(frozen=True)
class Outcome:
    """One row of the summary."""

    file: str
    error: str | None = None
    mean_sigma: float | None = None
    unfamiliarity: float | None = None
    flagged: bool | None = None
    calibrated: bool | None = None
    direction: str | None = None

    @property
    def status(self) -> str:
        return "ok" if self.error is None else f"error: {self.error}"


def holds_translations(folder: Path) -> bool:
    path = folder / SUMMARY
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


def count_listed(folder: Path, files: Iterable[str]) -> int:
    """Return how many of these files the folder already holds translations of."""
    done = {name for name, row in _rows(folder).items() if row[1:2] == ["ok"]}
    return len(done & set(map(file_cell, files)))


def directions_listed(folder: Path) -> set[str]:
    return {row[_COLUMNS.index("direction")] for row in _rows(folder).values()} - {""}


def update_summary(folder: Path, outcomes: Iterable[Outcome]) -> None:
    """Add or replace these files' rows, and keep those of earlier translations."""
    rows = _rows(folder)
    for outcome in outcomes:
        name = file_cell(outcome.file)
        rows[name] = [name, *(_cell(getattr(outcome, column)) for column in _COLUMNS[1:])]
    write_table(folder / SUMMARY, [_COLUMNS, *rows.values()])


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:.6g}"


def _rows(folder: Path) -> dict[str, list[str]]:
    if not holds_translations(folder):
        return {}
    text = (folder / SUMMARY).read_bytes().decode(errors="surrogateescape")
    _, *rows = csv.reader(io.StringIO(text, newline=""))
    return {row[0]: row + [""] * (len(_COLUMNS) - len(row)) for row in rows if row}
