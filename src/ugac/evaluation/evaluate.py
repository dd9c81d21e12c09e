"""`ugac.evaluate`: is this model accurate, and does it survive damaged input?"""

from pathlib import Path
from typing import Any

from ugac.data.layout import Sources, find_sources, oriented, scored_split
from ugac.evaluation.callable_model import Function, as_translator
from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.palette import find_labels
from ugac.evaluation.protocol import (
    LabelTask,
    announce_eval_set,
    create_output_folder,
    describe_count,
    protocol_notes,
    protocol_record,
    realism_features,
    require_count,
    score_model,
    trivial_method_scores,
    write_metrics,
)
from ugac.evaluation.report import verdict
from ugac.evaluation.report.examples import Examples
from ugac.evaluation.report.page import REPORT, Page
from ugac.evaluation.report.tables import worst_images
from ugac.evaluation.scores import MethodScores
from ugac.evaluation.uncertainty import UncertaintyReport
from ugac.inference.translator import Translator, load
from ugac.io.outputs import file_cell, write_table
from ugac.io.paths import AnyPath
from ugac.utils.errors import Incomplete, UgacError, listing
from ugac.utils.progress import Display

PER_IMAGE = "images.csv"
_TRIED_IMAGES = 32


def evaluate(
    model: Translator | AnyPath | Function,
    a: AnyPath,
    b: AnyPath | None = None,
    *,
    out: AnyPath,
    reverse: bool = False,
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
    `model` may also be a function from an H×W or H×W×C float32 image, in the files' units, to its
    translation.

    Write `report.html`, `metrics.json` and `images.csv` to `out`, and return what `metrics.json`
    holds. A bad file does not stop the rest; once they are written, a `UgacError` names it.
    """
    require_count("seed", seed, 0, 2**32 - 1)
    require_count("limit", limit, 1, 10**9)
    folder, display = Path(out), Display(quiet)
    sources = scored_split(Path(a)) if b is None else find_sources(Path(a), Path(b))
    if callable(model) and not isinstance(model, Translator):
        model = as_translator(model, sources, display)
    translator = load(model, device=device, passes=passes)
    card, domains = translator.card, translator.domains(reverse=reverse)

    def read(sources: Sources, paired: bool | None) -> EvalSet:
        return EvalSet.read(oriented(sources, reverse != card.swapped), domains, display, paired)

    create_output_folder(folder, "evaluate", [REPORT, PER_IMAGE])
    eval_set = read(sources, paired).thinned(limit)
    announce_eval_set(eval_set, display)
    features = realism_features(realism, eval_set, translator.device, display)
    problems = eval_set.problems
    evaluator = Evaluator(eval_set, display, seed=seed, clip=clip, features=features)
    if palette is not None:
        pairs = read(find_sources(Path(scorer_data)), paired=True) if scorer_data else None
        problems = problems + (pairs.problems if pairs else [])
        task = LabelTask(*find_labels(str(palette), *eval_set.whole), pairs)
        evaluator = task.attach(evaluator, translator.device)
    elif scorer_data:
        raise UgacError("--scorer-data serves IoU.P2P, which needs --palette. Give that too.")

    scores = score_model(evaluator, translator, reverse=reverse)
    trivial = evaluator.trivial_scores()
    method, answers = MethodScores(card.method, [scores]), trivial_method_scores(trivial)
    uncertainty = UncertaintyReport.of(evaluator, translator, reverse=reverse)
    findings = [
        *verdict.of_leaks(eval_set, translator.model),
        *verdict.of_model(method, answers),
        *verdict.of_uncertainty(uncertainty, card),
    ]
    findings = verdict.qualified(findings, eval_set)
    if scores.primary_score <= max(answer.primary_score for answer in answers):
        findings[:0] = _wrong_order(evaluator, translator, reverse)

    direction = "B to A" if reverse else "A to B"
    metrics = write_metrics(
        folder,
        "evaluate",
        {
            "method": card.method,
            "direction": direction,
            "verdict": [finding.record() for finding in findings],
            **scores.model_dump(),
            **uncertainty.model_dump(),
            **protocol_record(evaluator, trivial),
        },
    )
    rows = zip(eval_set.inputs.names, scores.per_image, strict=True)
    write_table(
        folder / PER_IMAGE,
        [["file", *scores.per_image[0]], *([file_cell(name), *row.values()] for name, row in rows)],
    )
    trained = f", after {card.steps_done:,} training steps" if card.steps_done else ""
    Page(
        f"Evaluation of {card.method}",
        f"{direction}{trained}, on {describe_count(eval_set)}.",
        findings,
        [method, *answers],
        Examples(evaluator, {card.method: translator}, reverse=reverse),
        protocol_notes(evaluator),
        {"The worst images": worst_images(method, eval_set.inputs.names)},
        uncertainty,
    ).write(folder)
    display.say(f"Wrote {folder / REPORT}.")
    if problems:
        raise Incomplete(listing(problems), metrics)
    return metrics


def _wrong_order(evaluator: Evaluator, model: Translator, reverse: bool) -> list[verdict.Finding]:
    """Tell whether a model that fails would succeed on the folders in the other order."""
    eval_set = evaluator.eval_set
    if not eval_set.pairs or eval_set.inputs.domain.channels != eval_set.targets.domain.channels:
        return []
    other = Evaluator(eval_set.exchanged().thinned(_TRIED_IMAGES), evaluator.display, kinds=())
    psnr = score_model(other, model, reverse=reverse).primary_score
    if psnr <= max(scores.primary_score for scores in other.trivial_scores().values()):
        return []
    detail = f"The other way round, the model beats the trivial answers, with {psnr:.1f} dB."
    return [verdict.Finding("bad", "The domains seem to be in the wrong order.", detail)]
