"""`summary.csv`, which lists a folder of translations and marks it as one."""

import csv
import io
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

from ugac.io.outputs import file_cell, write_table

IMAGES, SIGMA, SUMMARY = "images", "sigma", "summary.csv"
BOUNDS = "lower", "upper"
_COLUMNS = ["file", "status", "mean_sigma", "unfamiliarity", "flagged", "calibrated", "direction"]
_MARK = b"file,status,mean_sigma"


@dataclass(frozen=True)
class Outcome:
    """One row. `status` is `ok`, or `error: ` and the cause."""

    file: str
    status: str
    mean_sigma: float | None = None
    unfamiliarity: float | None = None
    flagged: bool | None = None
    calibrated: bool | None = None
    direction: str | None = None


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
        file, status, *values = astuple(outcome)
        rows[file_cell(file)] = [file_cell(file), status, *map(_cell, values)]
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
