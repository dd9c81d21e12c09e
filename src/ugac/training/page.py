"""`progress.html`: one page that shows how a run is going. It runs no script."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from ugac.io.outputs import write_bytes

Row = Mapping[str, float | None]  # of the log

_NOT_DRAWN = "step", "skipped", "data_seconds"
_SHEETS_SHOWN = 2
_TEMPLATE = jinja2.Environment(
    loader=jinja2.PackageLoader("ugac.training", "."), autoescape=True, trim_blocks=True
).get_template("page.html.jinja")


class Curve(NamedTuple):
    name: str
    points: list[tuple[float, float]]  # as shares of the run, and of the values' range
    low: float
    high: float
    last: float


def write_page(
    path: Path, rows: Sequence[Row], steps: int, samples: Path, notes: Sequence[str]
) -> None:
    """Draw the log's `rows` of a run of so many `steps`, and the latest sheets in `samples`."""
    sheets = sorted(samples.glob("step-*.png"), reverse=True)[:_SHEETS_SHOWN]
    text = _TEMPLATE.render(
        name=path.resolve().parent.name,
        done=rows[-1]["step"],
        steps=steps,
        notes=notes,
        curves=_curves(rows, steps),
        sheets={
            int(sheet.stem.removeprefix("step-")): sheet.relative_to(path.parent).as_posix()
            for sheet in sheets
        },
    )
    write_bytes(path, text.encode(errors="replace"), durable=False)


def _curves(rows: Sequence[Row], steps: int) -> list[Curve]:
    """Return a curve for each figure that is not zero throughout; any score comes first."""
    curves = []
    for name in dict.fromkeys(key for row in rows for key in row if key not in _NOT_DRAWN):
        values = {row["step"] or 0: x for row in rows if (x := row.get(name)) is not None}
        if any(values.values()):
            low, high = min(values.values()), max(values.values())
            points = [(at / steps, (x - low) / (high - low or 1)) for at, x in values.items()]
            curves.append(Curve(name, points, low, high, values[max(values)]))
    return sorted(curves, key=lambda curve: curve.name != "pairs_psnr")
