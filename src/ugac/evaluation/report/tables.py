"""The report's tables, as text cells. The first cell of a row names it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from ugac.data.perturbations import LEVEL_NAMES, LEVELS, PERTURBATIONS
from ugac.evaluation.report.verdict import damage_groups
from ugac.evaluation.scores import (
    LABEL_MEASURES,
    MEASURES,
    PIXEL_MEASURES,
    MethodScores,
    ranked_under_damage,
)
from ugac.evaluation.uncertainty import SIGMAS, SigmaScores, UncertaintyScores

_MAX_SUBJECTS = 20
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


def ranking(methods: Sequence[MethodScores]) -> Table | None:
    """Several methods in the order of their accuracy under all damage."""
    own = ranked_under_damage(methods)
    if len(own) < 2:
        return None
    measure = MEASURES[own[0].primary_measure or ""]
    groups = {"all damage": own[0].kinds} | damage_groups(own)
    cells = [
        [measure.text(m.primary_score), *(measure.text(m.score_under(k)) for k in groups.values())]
        for m in own
    ]
    return _table(own, ["Clean input", *map(str.capitalize, groups)], cells)


def robustness(methods: Sequence[MethodScores], kinds: Sequence[str]) -> Table:
    """The paper's Table 1, with the accuracy under each kind of damage beside it."""
    accuracy = [name for name in [methods[0].primary_measure] if name]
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
    header = [LEVEL_NAMES[level] for level in LEVELS] * len(names) + ["AMSE", "ASSIM"]
    groups = [(MEASURES[name].title, len(LEVELS)) for name in names] + [("Literal area", 2)]
    table = _table(methods, header, cells, groups)
    for row, method in zip(table.rows, methods, strict=True):
        row[0] += _mark(method, kind)
    return table


def sigma(scores: UncertaintyScores) -> list[Table]:
    """Return a table for each level of noise."""

    def row(title: str, own: SigmaScores) -> list[str]:
        values = f"{own.spearman:.2f}", f"{own.ause:.2f}", f"{own.coverage:.1%}", f"{own.width:.3f}"
        return [title, *values]

    return [
        Table(
            ["σ", "Spearman", "AUSE", "Coverage", "Width"],
            [row(title, getattr(level, name)) for name, title in SIGMAS.items()],
            [("", 1), (f"Gaussian noise of {level.noise:g}" if level.noise else "Clean input", 4)],
            muted=len(SIGMAS) - 1,
        )
        for level in scores.levels
    ]


def flags(shares: Mapping[str, float]) -> Table:
    titles = {"clean": "Clean", "other_domain": "The other domain"}
    rows = [
        [titles.get(k) or PERTURBATIONS[k].title, f"{share:.0%}"] for k, share in shares.items()
    ]
    return Table(["Input", "Flagged"], rows)


def subjects(model: MethodScores) -> Table:
    """The subjects with the lowest PSNR, from the worst up."""
    names = _known([model], (*PIXEL_MEASURES, *LABEL_MEASURES), None)
    ordered = sorted(model.runs[0].per_subject.items(), key=lambda item: item[1].psnr or 0)
    rows = [
        [subject, *(MEASURES[name].text(getattr(quality, name)) for name in names)]
        for subject, quality in ordered[:_MAX_SUBJECTS]
    ]
    return Table(["Subject", *(MEASURES[name].title for name in names)], rows)


def worst_images(model: MethodScores, names: Sequence[str]) -> Table | None:
    """The pairs with the lowest PSNR, or else the inputs whose output changes most under damage."""
    rows = list(zip(names, model.runs[0].per_image, strict=True))
    if known := _known([model], PIXEL_MEASURES, None):
        pairs = sorted((row for row in rows if "psnr" in row[1]), key=lambda row: row[1]["psnr"])
        cells = [[name, *(MEASURES[n].text(own[n]) for n in known)] for name, own in pairs]
        return Table(["File", *(MEASURES[n].title for n in known)], cells[:_WORST_IMAGES])
    if not model.kinds:
        return None
    kind = model.kinds[0]
    changes = sorted(((own[f"{kind}_amse"], name) for name, own in rows), reverse=True)
    title = f"AMSE, {PERTURBATIONS[kind].title}{_mark(model, kind)}"
    return Table(["File", title], [[name, f"{x:,.0f}"] for x, name in changes[:_WORST_IMAGES]])
