"""The files that a benchmark writes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ugac.benchmarking.runner import Evaluators, MethodResult
from ugac.data.perturbations import LEVELS
from ugac.evaluation.protocol import (
    describe_count,
    protocol_notes,
    protocol_record,
    trivial_method_scores,
    write_metrics,
)
from ugac.evaluation.report import verdict
from ugac.evaluation.report.examples import Examples
from ugac.evaluation.report.page import REPORT, Page
from ugac.evaluation.report.tables import Table
from ugac.evaluation.scores import LABEL_MEASURES, PIXEL_MEASURES, MethodScores, Scores
from ugac.io.outputs import write_bytes, write_table
from ugac.io.sheet import write_sheet
from ugac.utils.progress import plural

RESULTS, TABLE_1, FIGURE_1 = "results.csv", "table-1.csv", "figure-1.svg"
SHEETS = {number: f"figure-{number}.png" for number in (2, 3, 4)}
FILES = (REPORT, RESULTS, TABLE_1, FIGURE_1, *SHEETS.values())


def write_outputs(
    folder: Path,
    results: Sequence[MethodResult],
    evaluators: Evaluators,
    alerts: Sequence[verdict.Finding],
    side: int | None,
) -> dict[str, Any]:
    evaluator, trivial = evaluators.main, evaluators.trivial_scores()
    methods = [MethodScores(result.method, result.scores) for result in results]
    answers = trivial_method_scores(trivial)
    findings = [
        *verdict.qualified(verdict.of_benchmark(methods, answers), evaluator.eval_set),
        *alerts,
    ]
    metrics = write_metrics(
        folder,
        "benchmark",
        {
            "verdict": [finding.record() for finding in findings],
            "methods": {result.method: _record(result) for result in results},
            **protocol_record(evaluator, trivial),
        },
    )
    rows = [row for result in results for row in _rows(result, trivial)]
    write_table(folder / RESULTS, [list(rows[0]), *(list(row.values()) for row in rows)])

    _write_report(folder, results, evaluators, findings, [*methods, *answers], side)
    evaluator.display.say(f"Wrote {folder / REPORT}.")
    return metrics


def _write_report(
    folder: Path,
    results: Sequence[MethodResult],
    evaluators: Evaluators,
    findings: Sequence[verdict.Finding],
    methods: Sequence[MethodScores],
    side: int | None,
) -> None:
    """Write the page, and its table and figures as files of their own."""
    evaluator = evaluators.main
    config, seeds = results[0].config, len(results[0].scores)
    notes = protocol_notes(evaluator, *filter(None, [evaluators.opposite]))
    if side:
        notes.append(f"Every image was resized to {side}×{side} first.")
    if seeds > 1:
        notes.append("The pictures are those of seed 0.")
    extra = {"The runs": _runs(results)}
    if evaluators.validation and any(result.trials for result in results):
        title = f"The search, on {describe_count(evaluators.validation.eval_set)} of its own"
        extra[title] = _trials(results)
    page = Page(
        f"Benchmark of {plural(len(results), 'method')}",
        f"Preset {config.preset}, size {config.size}, {plural(seeds, 'seed')}, scored "
        f"from A to B on {describe_count(evaluator.eval_set)}.",
        findings,
        methods,
        Examples(evaluator, {result.method: result.model for result in results}, reverse=False),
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


def _record(result: MethodResult) -> dict[str, Any]:
    runs = zip(result.steps, result.scores, strict=True)
    return {
        "search": [trial._asdict() for trial in result.trials],
        "weights": result.weights,
        "seeds": [{"steps": steps, **scores.model_dump()} for steps, scores in runs],
    }


def _rows(result: MethodResult, trivial: Mapping[str, Scores]) -> Iterator[dict[str, object]]:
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


def _runs(results: Sequence[MethodResult]) -> Table:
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


def _trials(results: Sequence[MethodResult]) -> Table:
    rows = [
        [result.method, _weights(weights), "diverged" if score is None else f"{score:.4g}"]
        for result in results
        for weights, score in result.trials
    ]
    return Table(["Method", "Loss weights", "Score of the short run"], rows)


def _weights(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{key.removesuffix('_weight')} {value:g}" for key, value in weights.items())
