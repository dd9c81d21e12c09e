"""The report's tables, as text cells. The first cell of a row names it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.evaluation.scores import LABEL_MEASURES, MEASURES, PIXEL_MEASURES, Contestant
from ugac.evaluation.trust import SIGMAS, UncertaintyScores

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
    contestants: Sequence[Contestant],
    header: list[str],
    cells: list[list[str]],
    groups: Sequence[tuple[str, int]] = (),
) -> Table:
    rows = [[contestant.title, *row] for contestant, row in zip(contestants, cells, strict=True)]
    trivial = sum(contestant.trivial for contestant in contestants)
    return Table(["Answer", *header], rows, [("", 1), *groups] if groups else [], trivial)


def _mark(contestant: Contestant, kind: str) -> str:
    return " †" if contestant.robustness(kind, "imitated") else ""


def _known(contestants: Sequence[Contestant], names: Sequence[str], kind: str | None) -> list[str]:
    return [name for name in names if contestants[0].value(name, kind) is not None]


def clean(contestants: Sequence[Contestant]) -> Table | None:
    """Quality on clean input, with its deviation over seeds; None where nothing tells it."""
    names = _known(contestants, (*PIXEL_MEASURES, *LABEL_MEASURES), None)
    header = [MEASURES[name].title for name in names]
    cells = [[_over_seeds(contestant, name) for name in names] for contestant in contestants]
    if contestants[0].runs[0].realism:
        header += ["KD-DINOv2", "FD-DINOv2"]
        for row, contestant in zip(cells, contestants, strict=True):
            row += [_interval(contestant, "kernel", 2), _interval(contestant, "frechet", 0)]
    return _table(contestants, header, cells) if header else None


def _over_seeds(contestant: Contestant, name: str) -> str:
    measure, values = MEASURES[name], [scores.value(name) or 0 for scores in contestant.runs]
    spread = f" ± {measure.text(stdev(values))}" if len(values) > 1 else ""
    return measure.text(contestant.value(name)) + spread


def _interval(contestant: Contestant, distance: str, digits: int) -> str:
    intervals = [getattr(scores.realism, distance) for scores in contestant.runs]
    value, low, high = (
        f"{fmean(getattr(interval, end) for interval in intervals):,.{digits}f}"
        for end in ("value", "low", "high")
    )
    return f"{value} ({low} to {high})"


def robustness(contestants: Sequence[Contestant], kinds: Sequence[str]) -> Table:
    """The paper's Table 1, with the accuracy under each kind of damage beside it."""
    accuracy = [name for name in [contestants[0].runs[0].headline] if name]
    cells = []
    for contestant in contestants:
        row = []
        for kind in kinds:
            amse, amse_std, assim, assim_std = (
                contestant.robustness(kind, name)
                for name in ("amse", "amse_std", "assim", "assim_std")
            )
            row.append(f"{amse:,.0f} ± {amse_std:,.0f}" + _mark(contestant, kind))
            row.append(f"{assim:.2f} ± {assim_std:.2f}")
            row += [MEASURES[name].text(contestant.value(name, kind)) for name in accuracy]
        cells.append(row)
    header = ["AMSE", "ASSIM", *(MEASURES[name].title for name in accuracy)]
    groups = [(PERTURBATIONS[kind].title, len(header)) for kind in kinds]
    return _table(contestants, header * len(kinds), cells, groups)


def by_level(contestants: Sequence[Contestant], kind: str) -> Table:
    """Each measure at each level of one kind of damage, and the literal areas."""
    names = _known(
        contestants, (*PIXEL_MEASURES, "change_mse", "change_ssim", *LABEL_MEASURES), kind
    )
    cells = [
        [MEASURES[name].text(c.value(name, kind, level)) for name in names for level in LEVELS]
        + [f"{c.robustness(kind, 'amse_area'):,.1f}", f"{c.robustness(kind, 'assim_area'):.3f}"]
        for c in contestants
    ]
    header = [f"NL{level}" for level in LEVELS] * len(names) + ["AMSE", "ASSIM"]
    groups = [(MEASURES[name].title, len(LEVELS)) for name in names] + [("Literal area", 2)]
    table = _table(contestants, header, cells, groups)
    for row, contestant in zip(table.rows, contestants, strict=True):
        row[0] += _mark(contestant, kind)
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


def worst_images(model: Contestant, names: Sequence[str]) -> Table:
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
