"""The files that a benchmark writes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ugac.data.perturbations import LEVELS
from ugac.evaluation import verdict
from ugac.evaluation.examples import Examples
from ugac.evaluation.scores import LABEL_MEASURES, PIXEL_MEASURES, Contestant, Scores
from ugac.io.atomic import write_bytes
from ugac.io.sheet import write_sheet
from ugac.io.tables import write_table
from ugac.report.page import REPORT, Page
from ugac.report.tables import Table
from ugac.studies import protocol
from ugac.studies.contest import Result
from ugac.studies.jury import Jury
from ugac.studies.results import write_metrics

RESULTS, TABLE_1, FIGURE_1 = "results.csv", "table-1.csv", "figure-1.svg"
SHEETS = {number: f"figure-{number}.png" for number in (2, 3, 4)}
FILES = (REPORT, RESULTS, TABLE_1, FIGURE_1, *SHEETS.values())


def publish(
    folder: Path,
    results: Sequence[Result],
    jury: Jury,
    alerts: Sequence[verdict.Finding],
    side: int | None,
) -> dict[str, Any]:
    judge, trivial = jury.judge, jury.trivial_scores()
    methods = [Contestant(result.method, result.scores) for result in results]
    answers = protocol.trivial_contestants(trivial)
    findings = [*verdict.qualified(verdict.of_benchmark(methods, answers), judge.cases), *alerts]
    metrics = write_metrics(
        folder,
        "benchmark",
        {
            "verdict": [finding._asdict() for finding in findings],
            "methods": {result.method: _record(result) for result in results},
            **protocol.record(judge, trivial),
        },
    )
    rows = [row for result in results for row in _rows(result, trivial)]
    write_table(folder / RESULTS, [list(rows[0]), *(list(row.values()) for row in rows)])

    config, seeds = results[0].config, len(results[0].scores)
    notes = protocol.notes(judge, *filter(None, [jury.opposite]))
    notes += [f"Every image was resized to {side}×{side} first."] * bool(side)
    notes += ["The pictures are those of seed 0."] * (seeds > 1)
    extra = {"The runs": _runs(results)}
    if jury.tuner and any(result.trials for result in results):
        extra[f"The search, on {protocol.counted(jury.tuner.cases)} of its own"] = _trials(results)
    page = Page(
        f"Benchmark of {len(results)} method{'s' * (len(results) > 1)}",
        f"Preset {config.preset}, size {config.size}, {seeds} seed{'s' * (seeds > 1)}, scored "
        f"from A to B on {protocol.counted(judge.cases)}.",
        findings,
        [*methods, *answers],
        Examples(judge, {result.method: result.model for result in results}, reverse=False),
        notes,
        extra,
    )
    page.write(folder)
    write_table(folder / TABLE_1, page.table_1.flat())
    write_bytes(folder / FIGURE_1, page.figure_1)
    for number, grid in page.grids.items():
        if grid:
            write_sheet(folder / SHEETS[number], grid.columns)
        else:
            (folder / SHEETS[number]).unlink(missing_ok=True)
    judge.display.say(f"Wrote {folder / REPORT}.")
    return metrics


def _record(result: Result) -> dict[str, Any]:
    runs = zip(result.steps, result.scores, strict=True)
    return {
        "search": [trial._asdict() for trial in result.trials],
        "weights": result.weights,
        "seeds": [{"steps": steps, **scores.model_dump()} for steps, scores in runs],
    }


def _rows(result: Result, trivial: Mapping[str, Scores]) -> Iterator[dict[str, object]]:
    for seed, scores in enumerate(result.scores):
        measures = [
            *PIXEL_MEASURES,
            *(name for name in LABEL_MEASURES if scores.value(name) is not None),
        ]
        for kind, robustness in scores.robustness.items():
            row: dict[str, object] = {"method": result.method, "seed": seed, "perturbation": kind}
            row |= robustness.model_dump(exclude={"levels"})
            row |= {"imitated": str(robustness.imitated).lower(), "steps": result.steps[seed]}
            row |= {name: scores.value(name, kind) for name in measures}
            row |= {f"clean_{name}": scores.value(name) for name in measures}
            row |= {f"{m}_nl{n}": scores.value(m, kind, n) for m in measures for n in LEVELS}
            for title, answer in trivial.items():
                prefix = title.replace(" ", "_")
                row[f"{prefix}_amse"] = answer.robustness[kind].amse
                row |= {f"{prefix}_{name}": answer.value(name, kind) for name in PIXEL_MEASURES}
            yield row


def _runs(results: Sequence[Result]) -> Table:
    rows = [
        [
            result.method,
            result.config.generator.kind,
            f"{result.config.data.batch} × {result.config.data.crop}²",
            ", ".join(f"{steps:,}" for steps in result.steps),
            _weights(result.weights) or "its defaults",
        ]
        for result in results
    ]
    return Table(["Method", "Generator", "Windows in a step", "Steps", "Loss weights"], rows)


def _trials(results: Sequence[Result]) -> Table:
    rows = [
        [result.method, _weights(weights), "diverged" if score is None else f"{score:.4g}"]
        for result in results
        for weights, score in result.trials
    ]
    return Table(["Method", "Loss weights", "Score of the short run"], rows)


def _weights(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{key.removesuffix('_weight')} {value:g}" for key, value in weights.items())
