"""`ugac.evaluate`: is this model accurate, and does it survive damaged input?"""

from collections.abc import Sequence
from typing import Any

from ugac.data.layout import find_sources, oriented, scored_split
from ugac.data.perturbations import kinds_named
from ugac.evaluation.answers import Directed, model_answer
from ugac.evaluation.entries import (
    Entry,
    Scorable,
    answers_of,
    common_domains,
    open_entries,
    with_functions_as_models,
)
from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.held_out import HeldOut
from ugac.evaluation.outputs import FILES, Results, write_outputs
from ugac.evaluation.palette import find_labels
from ugac.evaluation.protocol import (
    METRICS,
    LabelTask,
    announce_eval_set,
    claimed_folder,
    protocol_facts,
    realism_features,
    require_count,
)
from ugac.evaluation.report import caveats, verdict
from ugac.evaluation.report.page import REPORT
from ugac.evaluation.scores import MethodScores
from ugac.evaluation.uncertainty import UncertaintyCheck, UncertaintyReport
from ugac.io.outputs import replacing_together
from ugac.io.paths import AnyPath, as_path
from ugac.utils.devices import pick_device
from ugac.utils.errors import Incomplete, UgacError, listing
from ugac.utils.progress import Display

_TRIED_IMAGES = 8


def evaluate(
    model: Scorable,
    a: AnyPath,
    b: AnyPath | None = None,
    *,
    out: AnyPath,
    compare: Scorable | Sequence[Scorable] = (),
    reverse: bool = False,
    damage: str | Sequence[str] = "all",
    mask: AnyPath | None = None,
    subject: str | None = None,
    paired: bool | None = None,
    palette: AnyPath | None = None,
    scorer_data: AnyPath | None = None,
    realism: bool | None = None,
    clip: bool = False,
    limit: int | None = None,
    seed: int = 0,
    passes: int | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a model on held-out images of the domains `a` and `b`, or of the data set `a`.

    They come in the order that `train` was given, whatever `swap` and `reverse` are.
    `model`, and each one to `compare` it with, may also be a folder of another tool's outputs, or
    a function from an H×W or H×W×C float32 image, in the files' units, to its translation.

    Write `report.html`, `metrics.json`, `images.csv` and `subjects.csv` to `out`, and return what
    `metrics.json` holds. A bad file does not stop the rest; once they are written, a `UgacError`
    names it.
    """
    require_count("seed", seed, 0, 2**32 - 1)
    require_count("limit", limit, 1, 10**9)
    if scorer_data and not palette:
        raise UgacError(
            "--scorer-data is only used for IoU.P2P, which needs --palette. Give that too."
        )
    folder, display, kinds = as_path(out), Display(quiet), kinds_named(damage)
    others = compare if isinstance(compare, list | tuple) else [compare]
    entries, from_second = open_entries([model, *others], reverse, device, passes)
    for entry in entries:
        if entry.model:
            entry.model.translator.show_warnings(display)
    first = entries[0].model
    torch_device = first.translator.device if first else pick_device(device)
    sources = scored_split(as_path(a)) if b is None else find_sources(as_path(a), as_path(b))

    with claimed_folder(folder, "evaluate", FILES):
        stored = [entry.path for entry in entries if entry.path and entry.is_folder]
        masks = None if mask is None else as_path(mask)
        files = HeldOut.read(oriented(sources, from_second), display, subject, masks, stored)
        entries = with_functions_as_models(entries, files)
        eval_set = EvalSet.of(files, common_domains(entries, files), paired).thinned(limit)
        announce_eval_set(eval_set, display)
        features = realism_features(realism, eval_set, torch_device, display)
        kinds = kinds if len(stored) < len(entries) else []
        evaluator = Evaluator(eval_set, display, kinds, seed, clip, features=features)
        problems = eval_set.problems
        if palette is not None:
            pairs = None
            if scorer_data:
                both = oriented(find_sources(as_path(scorer_data)), from_second)
                pairs = EvalSet.of(HeldOut.read(both, display), eval_set.domains, paired=True)
                problems = problems + pairs.problems
            task = LabelTask(*find_labels(str(palette), eval_set), pairs)
            evaluator = task.attach(evaluator, torch_device)

        results = _score(evaluator, entries)
        given = [str(a), str(a if b is None else b)][:: -1 if from_second else 1]
        facts = protocol_facts(eval_set, given, "BA" if reverse else "AB")
        with replacing_together(folder, first=METRICS) as stage:
            metrics = write_outputs(stage, results, facts, "B to A" if reverse else "A to B")
    display.say(f"Wrote {folder / REPORT}.")
    if problems:
        raise Incomplete(listing(problems), metrics)
    return metrics


def _score(evaluator: Evaluator, entries: Sequence[Entry]) -> Results:
    eval_set, first = evaluator.eval_set, entries[0].model
    check = UncertaintyCheck(evaluator, first) if first else None
    answers = answers_of(entries, eval_set.domains[1])
    scored = evaluator.score([*answers, *evaluator.trivial], check.see if check else None)
    uncertainty = check.report() if check else UncertaintyReport(uncertainty=None, flagged=None)

    methods = [each.method for each in scored]
    own, trivial = methods[: len(entries)], methods[len(entries) :]
    findings = verdict.of_model(own[0], trivial)
    if own[1:]:
        findings += [*verdict.of_comparison(own, trivial), *verdict.of_faults(own[1:])]
    findings += caveats.of_uncertainty(uncertainty)
    for entry in entries:
        if entry.model:
            name = entry.title if own[1:] else "The model"
            findings[:0] = caveats.of_leaks(eval_set, entry.model.translator.model, name)
            findings += caveats.of_card(entry.model.translator.card, name)
    findings = caveats.qualified(findings, eval_set)
    if first and eval_set.pairs and _is_behind_the_simplest(own[0], trivial):
        findings[:0] = _wrong_order(evaluator, first)
    return Results(evaluator, entries, scored, uncertainty, findings)


def _is_behind_the_simplest(model: MethodScores, trivial: Sequence[MethodScores]) -> bool:
    """Compare with the copied input and the mean image."""
    return model.primary_score <= max(answer.primary_score for answer in trivial[:2])


def _wrong_order(evaluator: Evaluator, model: Directed) -> list[verdict.Finding]:
    """Tell whether a model that fails would succeed on the folders in the other order."""
    eval_set = evaluator.eval_set
    try:
        exchanged = eval_set.thinned(_TRIED_IMAGES).swapped(eval_set.domains)
    except UgacError:  # their channels or units fit only this way
        return []
    other = Evaluator(exchanged, evaluator.display, kinds=())
    answer = model_answer("", model, eval_set.domains[1])
    own, *trivial = (each.method for each in other.score([answer, *other.trivial[:2]]))
    if _is_behind_the_simplest(own, trivial):
        return []
    detail = (
        f"With the folders exchanged, the model reaches {own.primary_score:.1f} dB, and beats the "
        "copied input and the mean image. Give them in the same order as for train."
    )
    return [verdict.Finding("bad", "The domains seem to be in the wrong order.", detail)]
