"""The files that a benchmark writes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ugac.benchmarking.runner import Evaluators, MethodResult
from ugac.data.perturbations import LEVELS
from ugac.evaluation.answers import Directed
from ugac.evaluation.protocol import (
    METRICS,
    describe_count,
    protocol_notes,
    protocol_record,
    write_metrics,
)
from ugac.evaluation.report import caveats, charts, verdict
from ugac.evaluation.report.examples import Examples
from ugac.evaluation.report.page import REPORT, Page
from ugac.evaluation.report.tables import Table
from ugac.evaluation.scores import LABEL_MEASURES, MethodScores, key_of, ranked_under_damage
from ugac.io.outputs import replacing_together, write_bytes, write_table
from ugac.io.sheet import write_sheet
from ugac.nets.shrunken import shrink_of
from ugac.utils.progress import plural

RESULTS, TABLE_1, FIGURE_1 = "results.csv", "table-1.csv", "figure-1.svg"
SHEETS = {number: f"figure-{number}.png" for number in (2, 3, 4)}
FILES = (REPORT, RESULTS, TABLE_1, FIGURE_1, *SHEETS.values())
_USUAL_MEASURES = ("psnr", "ssim", "mae")  # which have their columns even without pairs


def write_outputs(
    folder: Path,
    results: Sequence[MethodResult],
    evaluators: Evaluators,
    alerts: Sequence[verdict.Finding],
    facts: Mapping[str, str],
    side: int | None,
) -> dict[str, Any]:
    """Replace all of the files together, and return what `metrics.json` holds."""
    evaluator, trivial = evaluators.main, evaluators.trivial_scores()
    methods = [MethodScores(result.name, result.scores) for result in results]
    compared = [*verdict.of_comparison(methods, trivial), *verdict.of_faults(methods)]
    findings = [*caveats.qualified(compared, evaluator.eval_set), *alerts]
    record = {
        "verdict": [finding.record() for finding in findings],
        "ranking": [method.title for method in ranked_under_damage(methods)],
        "methods": {result.name: _record(result) for result in results},
        **protocol_record(evaluator, trivial),
    }
    rows = [row for result in results for row in _rows(result, trivial)]
    with replacing_together(folder, map(Path, SHEETS.values()), METRICS) as stage:
        write_table(stage / RESULTS, [list(rows[0]), *(list(row.values()) for row in rows)])
        _write_report(stage, results, evaluators, findings, [*methods, *trivial], facts, side)
        metrics = write_metrics(stage, "benchmark", record)
    evaluator.display.say(f"Wrote {folder / REPORT}.")
    return metrics


def _write_report(
    folder: Path,
    results: Sequence[MethodResult],
    evaluators: Evaluators,
    findings: Sequence[verdict.Finding],
    methods: Sequence[MethodScores],
    facts: Mapping[str, str],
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
    examples = Examples(
        evaluator,
        {result.name: result.previews for result in results},
        {result.name: Directed(result.model) for result in results},
    )
    models = (
        f"{verdict.joined(result.name for result in results)}; preset {config.preset}, "
        f"size {config.size}, {plural(seeds, 'seed')}"
    )
    title = f"Benchmark of {plural(len(results), 'method')}"
    page = Page(title, {"Models": models, **facts}, findings, methods, examples, notes, extra)
    page.write(folder)
    write_table(folder / TABLE_1, page.table_1.flat())
    write_bytes(folder / FIGURE_1, charts.svg(page.figure_1, len(charts.lines(methods))))
    for number, grid in page.grids.items():
        if grid:
            write_sheet(folder / SHEETS[number], grid.columns)


def _record(result: MethodResult) -> dict[str, Any]:
    runs = zip(result.steps, result.scores, strict=True)
    return {
        "search": [trial._asdict() for trial in result.trials],
        "weights": result.weights,
        "seeds": [{"steps": steps, **scores.model_dump()} for steps, scores in runs],
    }


def _rows(result: MethodResult, trivial: Sequence[MethodScores]) -> Iterator[dict[str, object]]:
    for seed, scores in enumerate(result.scores):
        optional = [name for name in ("mae_hu", *LABEL_MEASURES) if scores.value(name) is not None]
        measures = [*_USUAL_MEASURES, *optional]
        for kind, robustness in scores.robustness.items():
            row: dict[str, object] = {"method": result.name, "seed": seed, "perturbation": kind}
            row |= robustness.model_dump(exclude={"levels"})
            row |= {"imitated": str(robustness.imitated).lower(), "steps": result.steps[seed]}
            row |= {name: scores.value(name, kind) for name in measures}
            row |= {f"clean_{name}": scores.value(name) for name in (*measures, "detail")}
            row |= {f"{m}_nl{n}": scores.value(m, kind, n) for m in measures for n in LEVELS}
            for answer in (each for each in trivial if each.kinds):
                prefix = key_of(answer.title)
                row[f"{prefix}_amse"] = answer.robustness(kind, "amse")
                row |= {f"{prefix}_{name}": answer.value(name, kind) for name in _USUAL_MEASURES}
            row |= {f"{key_of(a.title)}_clean_psnr": a.value("psnr") for a in trivial}
            yield row


def _runs(results: Sequence[MethodResult]) -> Table:
    rows = [
        [
            result.name,
            result.config.generator.kind,
            f"{result.config.data.batch} × {result.config.data.crop}²",
            str(shrink_of(result.config.generator)),
            ", ".join(f"{steps:,}" for steps in result.steps),
            _weights(result.weights) or "its defaults",
        ]
        for result in results
    ]
    return Table(["Method", "Generator", "Batch size", "Shrunk by", "Steps", "Loss weights"], rows)


def _trials(results: Sequence[MethodResult]) -> Table:
    rows = [
        [result.name, _weights(weights), "diverged" if score is None else f"{score:.4g}"]
        for result in results
        for weights, score in result.trials
    ]
    return Table(["Method", "Loss weights", "Score of the short run"], rows)


def _weights(weights: Mapping[str, float]) -> str:
    return ", ".join(f"{key.removesuffix('_weight')} {value:g}" for key, value in weights.items())
