"""The files that `evaluate` writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ugac.evaluation.entries import Entry
from ugac.evaluation.evaluator import Evaluator, Scored
from ugac.evaluation.protocol import protocol_notes, protocol_record, write_metrics
from ugac.evaluation.report import tables
from ugac.evaluation.report.examples import Examples
from ugac.evaluation.report.page import REPORT, Page
from ugac.evaluation.report.verdict import Finding, joined
from ugac.evaluation.scores import MethodScores, Quality, key_of
from ugac.evaluation.uncertainty import UncertaintyReport
from ugac.io.outputs import file_cell, write_table

PER_IMAGE, PER_SUBJECT = "images.csv", "subjects.csv"
FILES = (REPORT, PER_IMAGE, PER_SUBJECT)


@dataclass(frozen=True)
class Results:
    evaluator: Evaluator
    entries: Sequence[Entry]
    scored: Sequence[Scored]  # the entries', then the trivial answers'
    uncertainty: UncertaintyReport
    findings: Sequence[Finding]

    @property
    def own(self) -> Sequence[Scored]:
        return self.scored[: len(self.entries)]


def write_outputs(
    folder: Path, results: Results, facts: Mapping[str, str], direction: str
) -> dict[str, Any]:
    """Return what `metrics.json` holds."""
    (first, *others), model = results.own, results.entries[0].model
    trivial = [each.method for each in results.scored[len(results.entries) :]]
    _write_tables(folder, results)
    _page(results, facts).write(folder)
    record = {
        "method": model.translator.card.method if model else first.answer.title,
        "direction": direction,
        "verdict": [finding.record() for finding in results.findings],
        **first.scores.model_dump(),
        **results.uncertainty.model_dump(),
        "compared": {each.answer.title: each.scores.model_dump() for each in others},
        "leads": {key_of(rival.title): _lead(first.method, rival) for rival in trivial},
        **protocol_record(results.evaluator, trivial),
    }
    return write_metrics(folder, "evaluate", record)


def _lead(model: MethodScores, rival: MethodScores) -> dict[str, Any] | None:
    if not model.primary_measure:
        return None
    lead = model.lead_over(rival)
    low, high = lead.ends or (None, None)
    return {"measure": model.primary_measure, "value": lead.value, "low": low, "high": high}


def _write_tables(folder: Path, results: Results) -> None:
    eval_set = results.evaluator.eval_set
    counts = Counter(case.input.subject for case in eval_set.pairs or eval_set.cases)
    images: list[dict[str, object]] = []
    subjects: list[dict[str, object]] = []
    for answer, scores, _ in results.own:
        model = {"model": file_cell(answer.title)}
        for case, values in zip(eval_set.cases, scores.per_image, strict=True):
            names = {"file": file_cell(case.input.name), "subject": file_cell(case.input.subject)}
            images.append({**names, **model, **values})
        for subject, count in counts.items():
            own = scores.per_subject.get(subject, Quality()).model_dump(exclude_none=True)
            subjects.append({"subject": file_cell(subject), **model, "images": count, **own})
    for name, rows in ((PER_IMAGE, images), (PER_SUBJECT, subjects)):
        columns = list(dict.fromkeys(column for row in rows for column in row))
        write_table(folder / name, [columns, *(list(map(row.get, columns)) for row in rows)])


def _page(results: Results, facts: Mapping[str, str]) -> Page:
    evaluator, entries, first = results.evaluator, results.entries, results.own[0]
    eval_set = evaluator.eval_set
    examples = Examples(
        evaluator,
        {each.answer.title: each.previews for each in results.own},
        {entry.title: entry.model for entry in entries if entry.model},
    )
    extra, worst = {}, None
    if eval_set.pairs:
        rows = dict(zip(eval_set.cases, first.scores.per_image, strict=True))
        worst = examples.whole(min(first.previews, key=lambda case: rows[case]["psnr"]))
    if 0 < len(first.scores.per_subject) < len(eval_set.pairs):
        extra[f"The worst subjects ({PER_SUBJECT} has all)"] = tables.subjects(first.method)
    if table := tables.worst_images(first.method, [case.input.name for case in eval_set.cases]):
        extra[f"The worst images ({PER_IMAGE} has all)"] = table
    described = [f"{e.title}: {e.description}" if entries[1:] else e.description for e in entries]
    return Page(
        f"Evaluation of {joined(entry.title for entry in entries)}",
        {"Models" if entries[1:] else "Model": "; ".join(described), **facts},
        results.findings,
        [each.method for each in results.scored],
        examples,
        protocol_notes(evaluator),
        extra,
        results.uncertainty,
        worst,
    )
