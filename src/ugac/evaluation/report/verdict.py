"""What the scores mean, in sentences: the first thing in a report."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, pstdev
from typing import Literal, NamedTuple

from ugac.data.perturbations import LEVELS, PAPER_NOISES, PERTURBATIONS
from ugac.evaluation.eval_set import EvalSet, seen_files
from ugac.evaluation.metrics import MIN_PAIRS
from ugac.evaluation.scores import MEASURES, Behaviour, MethodScores, Scores
from ugac.evaluation.uncertainty import UncertaintyReport, UncertaintyScores
from ugac.inference.model_file import Model, ModelCard
from ugac.utils.progress import plural

# An untrained network's noise is read as many classes, and gains this much on a trivial answer.
_IOU_BY_CHANCE = 0.03
_MANY_ANSWERS = (
    "Where an input has many right answers, as a label map has photos, a blur wins on PSNR: "
    "use --palette or --realism there."
)

_RANKING_LEAD = 0.02
_MIN_CORRELATION = 0.15
_MAX_FLAGGED = 0.2
_FLATTERED = {"training": ("trained", "its scores"), "calibration": ("calibrated", "its σ")}


class Finding(NamedTuple):
    tone: Literal["good", "caution", "bad"]
    headline: str
    detail: str
    ranked_by: str | None = None  # the measure that the detail compares

    def record(self) -> dict[str, str]:
        """Return the entry of `metrics.json`."""
        return {"tone": self.tone, "headline": self.headline, "detail": self.detail}


def of_model(model: MethodScores, trivial: Sequence[MethodScores]) -> list[Finding]:
    faults = list(_faults(model.runs[0].behaviour, paired=bool(model.runs[0].primary_measure)))
    return [*faults, _accuracy(model, trivial), _steadiness(model, trivial, doubtful=bool(faults))]


def of_benchmark(methods: Sequence[MethodScores], trivial: Sequence[MethodScores]) -> list[Finding]:
    """Rank by accuracy, and by steadiness among the methods that really translate."""
    faults = [
        Finding("bad", f"{method.title}, seed {seed}: {fault.headline}", fault.detail)
        for method in methods
        for seed, scores in enumerate(method.runs)
        for fault in _faults(scores.behaviour, paired=bool(scores.primary_measure))
    ]
    if math.isnan(methods[0].primary_score):
        return [_accuracy(methods[0], trivial), *faults]
    best, bar = _best(methods), _best(trivial)
    others = [method for method in methods if method.primary_score <= _to_beat(bar)]
    useful = [m for m in methods if m not in others and not any(map(_is_degenerate, m.runs))]
    clearly = "clearly " if any(m.primary_score > bar.primary_score for m in others) else ""
    quality = "accurate" if best.runs[0].primary_measure else "realistic"
    findings = [
        Finding(
            "good" if best in useful else "bad",
            f"{best.title} is the most {quality}."
            if best not in others
            else f"No method {clearly}beats the {bar.title}.",
            _standings([*sorted(methods, key=lambda method: -method.primary_score)[:3], *trivial]),
            best.runs[0].primary_measure,
        )
    ]
    if useful:
        findings += [_steadiest(useful, kinds) for kinds in (PAPER_NOISES, _unimitated(methods))]
    if useful and others:
        findings.append(
            Finding(
                "caution",
                f"{len(others)} of {len(methods)} methods do not {clearly}beat the {bar.title}.",
                f"{_joined(method.title for method in others)}: a low AMSE there is no merit, "
                "since a constant output has none.",
            )
        )
    return findings + faults


def qualified(findings: Sequence[Finding], eval_set: EvalSet) -> list[Finding]:
    """Add what the data itself leaves in doubt."""
    findings, count = list(findings), eval_set.pairs or len(eval_set.inputs)
    if eval_set.pairs and eval_set.targets.domain.channels == 3:
        findings = [
            f._replace(detail=f"{f.detail} {_MANY_ANSWERS}")
            if f.tone == "bad" and f.ranked_by == "psnr"
            else f
            for f in findings
        ]
    if count >= MIN_PAIRS:
        return findings
    detail = "Other images could turn it around."
    if eval_set.pairs and len(eval_set.whole[0]) < MIN_PAIRS:
        detail += " They are also too few to check that files of one name are aligned pairs."
    few = Finding("caution", f"That rests on only {plural(count, 'image')}.", detail)
    return [*(f._replace(tone="caution") if f.tone == "good" else f for f in findings), few]


def _to_beat(answer: MethodScores) -> float:
    by_iou = answer.runs[0].primary_measure in ("iou_segm", "iou_p2p")
    return answer.primary_score + (_IOU_BY_CHANCE if by_iou else 0)


def _is_degenerate(scores: Scores) -> bool:
    return scores.behaviour.copies_input or scores.behaviour.constant


def _faults(behaviour: Behaviour, *, paired: bool) -> Iterator[Finding]:
    if behaviour.copies_input:
        yardstick = "to the truth" if paired else "the input's own contrast"
        yield Finding(
            "bad",
            "The model copies its input.",
            f"Its output is far nearer to the input than {yardstick}.",
        )
    if behaviour.constant:
        yield Finding(
            "bad",
            "The model returns a nearly constant image.",
            "Its outputs vary less than a fifth as much as the real images do.",
        )
    if any(behaviour.shift):
        down, right = behaviour.shift
        moves = [(down, "down", "up"), (right, "to the right", "to the left")]
        parts = [f"{plural(abs(n), 'pixel')} {pos if n > 0 else neg}" for n, pos, neg in moves if n]
        yield Finding(
            "bad",
            f"The output is shifted {_joined(parts)}.",
            "The model or the pairs' alignment is at fault."
            if paired
            else "That is against the input's edges.",
        )


def _accuracy(model: MethodScores, trivial: Sequence[MethodScores]) -> Finding:
    measure, bar = model.runs[0].primary_measure, _best(trivial)
    if math.isnan(model.primary_score):
        return Finding(
            "caution",
            "Accuracy is unknown without aligned pairs.",
            "Steady output can still be wrong, so look at the images.",
        )
    standings = _standings([model, *trivial])
    if model.primary_score <= _to_beat(bar):
        clearly = "clearly " if model.primary_score > bar.primary_score else ""
        return Finding(
            "bad", f"The model does not {clearly}beat the {bar.title}.", standings, measure
        )
    if measure == "iou_segm":
        rival = max(trivial, key=lambda answer: answer.value("pixel_accuracy") or 0)
        own, other = (c.value("pixel_accuracy") or 0 for c in (model, rival))
        if own <= other:
            return Finding(
                "caution",
                f"The model labels fewer pixels rightly than the {rival.title}.",
                f"That is {own:.1%} against {other:.1%}, though it has the best {standings}",
            )
    if measure:
        return Finding("good", "The model beats the trivial answers.", standings)
    return Finding(
        "caution",
        "The output is more realistic than the trivial answers.",
        f"{standings} Without aligned pairs, its accuracy is unknown.",
    )


def _steadiness(model: MethodScores, trivial: Sequence[MethodScores], *, doubtful: bool) -> Finding:
    kinds, measure, bar = model.runs[0].robustness, model.runs[0].primary_measure, _best(trivial)
    worst = max(kinds, key=lambda kind: kinds[kind].amse)
    change = f"It changes most under {_name(worst)}, with an AMSE of {kinds[worst].amse:,.0f}."
    if doubtful or model.primary_score <= _to_beat(bar):
        return Finding("caution", "Its robustness means little until it translates.", change)
    if measure is None:
        return Finding("caution", "Robustness is measured as change alone.", change)
    failures = []
    for kind in kinds:
        lost = [n for n in LEVELS if (model.value(measure, kind, n) or 0) <= bar.primary_score]
        failures += [f"{_name(kind)} from NL{level}" for level in lost[:1]]
    if imitated := [_name(kind) for kind in kinds if kinds[kind].imitated]:
        change += f" Its training imitates {_joined(imitated)}."
    if not failures:
        return Finding("good", "It stays ahead at every level of all damage.", change)
    return Finding(
        "caution",
        f"It stays ahead under {len(kinds) - len(failures)} of {len(kinds)} kinds of damage.",
        f"It falls to the {bar.title}'s score or below under {_joined(failures)}. {change}",
    )


def _steadiest(useful: Sequence[MethodScores], kinds: Sequence[str]) -> Finding:
    amse = {m.title: fmean(m.robustness(kind, "amse") for kind in kinds) for m in useful}
    ranked = sorted(amse, key=lambda title: amse[title])
    imitating = [m.title for m in useful if any(m.robustness(kind, "imitated") for kind in kinds)]
    damage = "the paper's noises" if kinds == PAPER_NOISES else "damage that no training imitates"
    detail = (
        f"Mean AMSE under {_joined(map(_name, kinds))}, of the methods that beat the trivial "
        f"answers: {', '.join(f'{title} {amse[title]:,.0f}' for title in ranked)}."
    )
    if imitating:
        detail += f" The training of {_joined(imitating)} imitates such noise."
    return Finding("good", f"{ranked[0]} is the steadiest under {damage}.", detail)


def _unimitated(methods: Sequence[MethodScores]) -> list[str]:
    kinds = [kind for kind in methods[0].runs[0].robustness if kind not in PAPER_NOISES]
    return [kind for kind in kinds if not any(m.robustness(kind, "imitated") for m in methods)]


def _standings(methods: Sequence[MethodScores]) -> str:
    if name := methods[0].runs[0].primary_measure:
        measure = MEASURES[name]
        scores = (f"{c.title} {measure.text(c.primary_score)}{measure.unit}" for c in methods)
        return f"{measure.title} on clean input: {', '.join(scores)}."
    scores = (f"{method.title} {-method.primary_score:.3g}" for method in methods)
    return f"KD-DINOv2, where less is better: {', '.join(scores)}."


def _best(methods: Sequence[MethodScores]) -> MethodScores:
    return max(methods, key=lambda method: method.primary_score)


def _name(kind: str) -> str:
    title = PERTURBATIONS[kind].title
    return title if kind in ("gaussian", "rician", "jpeg") else title.lower()


def _joined(words: Iterable[str]) -> str:
    *others, last = [*words] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def of_leaks(eval_set: EvalSet, model: Model) -> list[Finding]:
    return [
        Finding(
            "bad",
            f"The model was {verb} on {len(seen)} of these files, such as {seen[0]}.",
            f"That flatters {what}. Score it on others.",
        )
        for stage, (verb, what) in _FLATTERED.items()
        if (seen := seen_files(eval_set, model.fingerprints.get(stage)))
    ]


def of_uncertainty(report: UncertaintyReport, card: ModelCard) -> list[Finding]:
    found = list(_of_sigma(report.uncertainty)) if report.uncertainty else []
    if report.flagged and (share := report.flagged["clean"]) > _MAX_FLAGGED:
        headline = f"{share:.0%} of the clean inputs are flagged."
        found.append(Finding("caution", headline, "They are unlike the training images."))
    return found + [Finding("caution", "Its training left a doubt.", c) for c in card.warnings]


def _of_sigma(scores: UncertaintyScores) -> Iterator[Finding]:
    clean, noisy = scores.levels[:2]
    own, rival = clean.model.spearman, clean.brightness.spearman
    better = own > max(rival + _RANKING_LEAD, _MIN_CORRELATION)
    yield Finding(
        "good" if better else "caution",
        "σ ranks errors better than brightness." if better else "σ ranks errors poorly.",
        f"Spearman's correlation with the error is {own:.2f}, against brightness's {rival:.2f}.",
    )
    covered = (
        f"{clean.model.coverage:.0%} of the foreground, and {noisy.model.coverage:.0%} under "
        f"Gaussian noise of {noisy.noise:g}."
    )
    if not scores.calibrated:
        yield Finding(
            "caution",
            "σ is not calibrated.",
            f"Nothing promises that ±1.645 σ covers 90%. Here it covers {covered}",
        )
        return
    files = clean.coverage_by_file  # the promise is of their mean, which a few tell only roughly
    holds = fmean(files) + 2 * pstdev(files) / len(files) ** 0.5 >= scores.nominal_coverage
    yield Finding(
        "good" if holds else "bad",
        f"The {100 * scores.nominal_coverage:g}% intervals {'hold' if holds else 'fall short'}.",
        f"They cover {covered} The worst file gets {min(files):.0%}. They are "
        f"{clean.model.width:.2f} of the range wide; constant ones would be "
        f"{clean.constant.width:.2f}.",
    )
