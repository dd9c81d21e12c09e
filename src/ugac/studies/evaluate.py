"""`ugac.evaluate`: is this model accurate, and does it survive damaged input?"""

from pathlib import Path
from typing import Any

from ugac.data.layout import Sources, find_sources, oriented
from ugac.errors import Incomplete, UgacError, listing
from ugac.evaluation import trust_verdict, verdict
from ugac.evaluation.cases import Cases
from ugac.evaluation.examples import Examples
from ugac.evaluation.judge import Judge
from ugac.evaluation.label_side import find_labels
from ugac.evaluation.scores import Contestant
from ugac.evaluation.trust import Trust
from ugac.inference.translator import Translator, load
from ugac.io.names import AnyPath
from ugac.io.tables import file_cell, write_table
from ugac.progress import Display
from ugac.report.page import REPORT, Page
from ugac.report.tables import worst_images
from ugac.studies import protocol
from ugac.studies.foreign import Function, as_translator
from ugac.studies.held_out import scored_split
from ugac.studies.results import claim, write_metrics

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
    protocol.require_count("seed", seed, 0, 2**32 - 1)
    protocol.require_count("limit", limit, 1, 10**9)
    folder, display = Path(out), Display(quiet)
    sources = scored_split(Path(a)) if b is None else find_sources(Path(a), Path(b))
    if callable(model) and not isinstance(model, Translator):
        model = as_translator(model, sources, display)
    translator = load(model, device=device, passes=passes)
    card, domains = translator.card, translator.domains(reverse=reverse)

    def read(sources: Sources, paired: bool | None) -> Cases:
        return Cases.read(oriented(sources, reverse != card.swapped), domains, display, paired)

    claim(folder, "evaluate", [REPORT, PER_IMAGE])
    cases = read(sources, paired).thinned(limit)
    protocol.announce(cases, display)
    features = protocol.realism_features(realism, cases, translator.device, display)
    problems = cases.problems
    judge = Judge(cases, display, seed=seed, clip=clip, features=features)
    if palette is not None:
        pairs = read(find_sources(Path(scorer_data)), paired=True) if scorer_data else None
        problems = problems + (pairs.problems if pairs else [])
        task = protocol.LabelTask(*find_labels(str(palette), *cases.whole), pairs)
        judge = task.attach(judge, translator.device)
    elif scorer_data:
        raise UgacError("--scorer-data serves IoU.P2P, which needs --palette. Give that too.")

    scores = protocol.score_model(judge, translator, reverse=reverse)
    trivial = judge.trivial_scores()
    contestant, answers = Contestant(card.method, [scores]), protocol.trivial_contestants(trivial)
    trust = Trust.of(judge, translator, reverse=reverse)
    findings = [
        *trust_verdict.leaks(cases, translator.model),
        *verdict.of_model(contestant, answers),
        *trust_verdict.findings(trust, card),
    ]
    findings = verdict.qualified(findings, cases)
    if scores.merit <= max(answer.merit for answer in answers):
        findings[:0] = _wrong_order(judge, translator, reverse)

    direction = "B to A" if reverse else "A to B"
    metrics = write_metrics(
        folder,
        "evaluate",
        {
            "method": card.method,
            "direction": direction,
            "verdict": [finding._asdict() for finding in findings],
            **scores.model_dump(),
            **trust.model_dump(),
            **protocol.record(judge, trivial),
        },
    )
    rows = zip(cases.inputs.names, scores.per_image, strict=True)
    write_table(
        folder / PER_IMAGE,
        [["file", *scores.per_image[0]], *([file_cell(name), *row.values()] for name, row in rows)],
    )
    trained = f", after {card.steps_done:,} training steps"
    Page(
        f"Evaluation of {card.method}",
        f"{direction}{trained * bool(card.steps_done)}, on {protocol.counted(cases)}.",
        findings,
        [contestant, *answers],
        Examples(judge, {card.method: translator}, reverse=reverse),
        protocol.notes(judge),
        {"The worst images": worst_images(contestant, cases.inputs.names)},
        trust,
    ).write(folder)
    display.say(f"Wrote {folder / REPORT}.")
    if problems:
        raise Incomplete(listing(problems), metrics)
    return metrics


def _wrong_order(judge: Judge, model: Translator, reverse: bool) -> list[verdict.Finding]:
    """Tell whether a model that fails would succeed on the folders in the other order."""
    cases = judge.cases
    if not cases.pairs or cases.inputs.domain.channels != cases.targets.domain.channels:
        return []
    other = Judge(cases.exchanged().thinned(_TRIED_IMAGES), judge.display, kinds=())
    psnr = protocol.score_model(other, model, reverse=reverse).merit
    if psnr <= max(scores.merit for scores in other.trivial_scores().values()):
        return []
    detail = f"The other way round, the model beats the trivial answers, with {psnr:.1f} dB."
    return [verdict.Finding("bad", "The domains seem to be in the wrong order.", detail)]
