"""The report's tables, as text cells. The first cell of a row names it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.evaluation.scores import LABEL_MEASURES, MEASURES, PIXEL_MEASURES, MethodScores
from ugac.evaluation.uncertainty import SIGMAS, UncertaintyScores

_WORST_IMAGES = 10


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    groups: list[tuple[str, int]] = field(default_factory=list)  # titles that span columns
    muted: int = 0  # how many of the last rows are trivial answers

    def flat(self) -> list[list[str]]:
        """Return one header row and the others, for a CSV file."""
        titles = [title for title, span in self.groups for _ in range(span)]
        header = [f"{t} {name}".strip() for t, name in zip(titles, self.header, strict=True)]
        return [header, *self.rows]


def _table(
    methods: Sequence[MethodScores],
    header: list[str],
    cells: list[list[str]],
    groups: Sequence[tuple[str, int]] = (),
) -> Table:
    rows = [[method.title, *row] for method, row in zip(methods, cells, strict=True)]
    trivial = sum(method.trivial for method in methods)
    return Table(["Answer", *header], rows, [("", 1), *groups] if groups else [], trivial)


def _mark(method: MethodScores, kind: str) -> str:
    return " †" if method.robustness(kind, "imitated") else ""


def _known(methods: Sequence[MethodScores], names: Sequence[str], kind: str | None) -> list[str]:
    return [name for name in names if methods[0].value(name, kind) is not None]


def clean(methods: Sequence[MethodScores]) -> Table | None:
    """Quality on clean input, with its deviation over seeds; None where nothing tells it."""
    names = _known(methods, (*PIXEL_MEASURES, *LABEL_MEASURES), None)
    header = [MEASURES[name].title for name in names]
    cells = [[_over_seeds(method, name) for name in names] for method in methods]
    if methods[0].runs[0].realism:
        header += ["KD-DINOv2", "FD-DINOv2"]
        for row, method in zip(cells, methods, strict=True):
            row += [_interval(method, "kernel", 2), _interval(method, "frechet", 0)]
    return _table(methods, header, cells) if header else None


def _over_seeds(method: MethodScores, name: str) -> str:
    measure, values = MEASURES[name], [scores.value(name) or 0 for scores in method.runs]
    spread = f" ± {measure.text(stdev(values))}" if len(values) > 1 else ""
    return measure.text(method.value(name)) + spread


def _interval(method: MethodScores, distance: str, digits: int) -> str:
    intervals = [getattr(scores.realism, distance) for scores in method.runs]
    value, low, high = (
        f"{fmean(getattr(interval, end) for interval in intervals):,.{digits}f}"
        for end in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})"


def robustness(methods: Sequence[MethodScores], kinds: Sequence[str]) -> Table:
    """The paper's Table 1, with the accuracy under each kind of damage beside it."""
    accuracy = [name for name in [methods[0].runs[0].primary_measure] if name]
    cells = []
    for method in methods:
        row = []
        for kind in kinds:
            amse, amse_std, assim, assim_std = (
                method.robustness(kind, name) for name in ("amse", "amse_std", "assim", "assim_std")
            )
            row.append(f"{amse:,.0f} ± {amse_std:,.0f}" + _mark(method, kind))
            row.append(f"{assim:.2f} ± {assim_std:.2f}")
            row += [MEASURES[name].text(method.value(name, kind)) for name in accuracy]
        cells.append(row)
    header = ["AMSE", "ASSIM", *(MEASURES[name].title for name in accuracy)]
    groups = [(PERTURBATIONS[kind].title, len(header)) for kind in kinds]
    return _table(methods, header * len(kinds), cells, groups)


def by_level(methods: Sequence[MethodScores], kind: str) -> Table:
    """Each measure at each level of one kind of damage, and the literal areas."""
    names = _known(methods, (*PIXEL_MEASURES, "change_mse", "change_ssim", *LABEL_MEASURES), kind)
    cells = [
        [MEASURES[name].text(c.value(name, kind, level)) for name in names for level in LEVELS]
        + [f"{c.robustness(kind, 'amse_area'):,.1f}", f"{c.robustness(kind, 'assim_area'):.3f}"]
        for c in methods
    ]
    header = [f"NL{level}" for level in LEVELS] * len(names) + ["AMSE", "ASSIM"]
    groups = [(MEASURES[name].title, len(LEVELS)) for name in names] + [("Literal area", 2)]
    table = _table(methods, header, cells, groups)
    for row, method in zip(table.rows, methods, strict=True):
        row[0] += _mark(method, kind)
    return table


def sigma(scores: UncertaintyScores) -> Table:
    rows = [
        [title]
        + [
            text
            for own in (getattr(trial, name) for trial in scores.levels)
            for text in (
                f"{own.spearman:.2f}",
                f"{own.ause:.2f}",
                f"{own.coverage:.1%}",
                f"{own.width:.3f}",
            )
        ]
        for name, title in SIGMAS.items()
    ]
    header = ["Spearman", "AUSE", "Coverage", "Width"]
    titles = [f"Gaussian noise of {t.noise:g}" if t.noise else "Clean input" for t in scores.levels]
    groups = [("", 1), *((title, len(header)) for title in titles)]
    return Table(["σ", *header * len(titles)], rows, groups, muted=len(SIGMAS) - 1)


def flags(shares: Mapping[str, float]) -> Table:
    titles = {"clean": "Clean", "other_domain": "The other domain"}
    header = [titles.get(name) or PERTURBATIONS[name].title for name in shares]
    return Table(["Input", *header], [["Flagged", *(f"{share:.0%}" for share in shares.values())]])


def worst_images(model: MethodScores, names: Sequence[str]) -> Table:
    """The inputs with the lowest PSNR or, without pairs, the largest change under noise."""
    rows = list(zip(names, model.runs[0].per_image, strict=True))
    rows.sort(key=lambda row: (row[1].get("psnr") or float("inf"), -(row[1]["gaussian_amse"] or 0)))
    known = _known([model], PIXEL_MEASURES, None)
    return Table(
        [
            "File",
            *(MEASURES[name].title for name in known),
            "AMSE, Gaussian noise" + _mark(model, "gaussian"),
        ],
        [
            [file, *(MEASURES[n].text(values[n]) for n in known), f"{values['gaussian_amse']:,.0f}"]
            for file, values in rows[:_WORST_IMAGES]
        ],
    )
