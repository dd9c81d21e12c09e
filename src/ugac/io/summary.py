"""`summary.csv`, which lists a folder of translations and marks it as one."""

import csv
import io
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ugac.io.atomic import write_bytes

IMAGES, SIGMA, SUMMARY = "images", "sigma", "summary.csv"


@dataclass(frozen=True)
class Outcome:
    """One row. `status` is `ok`, or `error: ` and the cause."""

    file: str
    status: str
    mean_sigma: float | None = None


def holds_translations(folder: Path) -> bool:
    path = folder / SUMMARY
    return path.is_file() and path.read_bytes().startswith(b"file,status,mean_sigma")


def update_summary(folder: Path, outcomes: Iterable[Outcome]) -> None:
    """Add or replace these files' rows, and keep those of earlier translations."""
    rows = {"file": ["file", "status", "mean_sigma"]}
    if holds_translations(folder):
        earlier = (folder / SUMMARY).read_bytes().decode(errors="surrogateescape")
        rows |= {row[0]: row for row in csv.reader(io.StringIO(earlier, newline="")) if row}
    for outcome in outcomes:
        # A spreadsheet would run such a name as a formula. With "./" it is still the same path.
        is_formula = outcome.file.lstrip().startswith(("=", "+", "-", "@"))
        name = "./" * is_formula + outcome.file
        sigma = "" if outcome.mean_sigma is None else f"{outcome.mean_sigma:.6g}"
        rows[name] = [name, outcome.status, sigma]
    text = io.StringIO()
    csv.writer(text).writerows(rows.values())
    write_bytes(folder / SUMMARY, text.getvalue().encode(errors="surrogateescape"))
