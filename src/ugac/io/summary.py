"""`summary.csv`: the table of a result folder. People open it, edit it and save it again."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ugac.io.outputs import file_cell, marker, write_table
from ugac.io.text import decoded

IMAGES, SIGMA, SUMMARY = "images", "sigma", "summary.csv"
BOUNDS = "lower", "upper"
COLUMNS = (
    *("file", "status", "mean_sigma", "unfamiliarity", "flagged", "calibrated", "direction"),
    *("model", "source", "output"),
)
_HEADER_BYTES = 2**12

Row = dict[str, str]  # by column, the user's own included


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
    model: str | None = None  # its method and checksum
    source: str | None = None  # absolute, with links followed
    output: str | None = None  # the image's file or folder, within the result folder

    @property
    def status(self) -> str:
        return "ok" if self.error is None else f"error: {self.error}"

    def row(self) -> Row:
        cells = {column: _cell(getattr(self, column)) for column in COLUMNS}
        return cells | {"file": file_cell(self.file)}


def _cell(value: float | str | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else f"{value:.6g}"


def holds_translations(folder: Path) -> bool:
    """Tell a result folder by its record. Those of ugac 0.1 have only their summary."""
    return marker(folder, "translate").is_dir() or _table(folder, _HEADER_BYTES) is not None


def read_summary(folder: Path) -> dict[str, Row]:
    """Return the rows by file, as far as they can be read."""
    rows = {}
    try:
        for cells in _table(folder) or ():
            row = {column: cell or "" for column, cell in cells.items() if column}
            rows[row["file"].removeprefix("./")] = row
    except csv.Error:
        pass
    return rows


def _table(folder: Path, size: int = -1) -> csv.DictReader[str] | None:
    """Open the summary in whichever encoding and dialect a spreadsheet has left it."""
    try:
        with (folder / SUMMARY).open("rb") as file:
            text = decoded(file.read(size))
    except OSError:
        return None
    for delimiter in ",;\t":
        table = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            if set(COLUMNS[:3]) <= set(table.fieldnames or ()):
                return table
        except csv.Error:
            continue
    return None


def write_summary(folder: Path, rows: Iterable[Row]) -> None:
    rows = list(rows)
    columns = list(dict.fromkeys([*COLUMNS, *(column for row in rows for column in row)]))
    cells = ([row.get(column, "") for column in columns] for row in rows)
    write_table(folder / SUMMARY, [columns, *cells], durable=False)
