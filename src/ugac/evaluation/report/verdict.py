"""What the scores mean, in plain sentences: the first thing in a report."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from ugac.data.perturbations import LEVEL_NAMES, PAPER_NOISES, PERTURBATIONS
from ugac.evaluation.scores import MEASURES, Damage, Lead, MethodScores, Scores, all_levels
from ugac.utils.progress import plural


class Finding(NamedTuple):
    tone: Literal["good", "caution", "bad"]
    headline: str
    detail: str
    ranked_by: str | None = None  # the measure that the detail compares
    damages: Sequence[Damage] = ()  # that it names, and that the report pictures

    def record(self) -> dict[str, str]:
        """Return the entry of `metrics.json`."""
        return {"tone": self.tone, "headline": self.headline, "detail": self.detail}


def of_model(model: MethodScores, trivial: Sequence[MethodScores]) -> list[Finding]:
    faults, accuracy = list(_faults(model.runs[0])), _accuracy(model, trivial)
    if not model.kinds:
        return [*faults, accuracy]
    doubtful = bool(faults) or accuracy.tone == "bad"
    return [*faults, accuracy, _steadiness(model, trivial, doubtful=doubtful)]


def of_comparison(
    methods: Sequence[MethodScores], trivial: Sequence[MethodScores]
) -> list[Finding]:
    """Rank by accuracy, on clean input and under damage. A low change alone is no merit."""
    if math.isnan(methods[0].primary_score):
        return [_accuracy(methods[0], trivial)]
    failing = [method for method in methods if _unbeaten(method, trivial)]
    best, *rest = sorted(methods, key=lambda method: -method.primary_score)
    measure, standings = best.primary_measure, _standings([best, *rest, *trivial])
    if len(failing) == len(methods):
        bar = _rivals(_unbeaten(best, trivial))
        findings = [Finding("bad", f"No method is better than {bar}.", standings, measure)]
    else:
        tied = [method for method in rest if not best.beats(method)]
        findings = [_first_place(best, tied, "accurate" if measure else "realistic", standings)]
    damaged = [method for method in methods if method.kinds]
    if measure and len(damaged) > 1:
        findings += [_under_damage(damaged, *group) for group in damage_groups(damaged).items()]
    if best in failing:
        findings = [f._replace(tone="caution") if f.tone == "good" else f for f in findings]
    if 0 < len(failing) < len(methods):
        headline = f"{len(failing)} of {len(methods)} methods do not beat the trivial answers."
        each = (f"{m.title} is no better than {_rivals(_unbeaten(m, trivial))}." for m in failing)
        findings.append(Finding("caution", headline, " ".join(each)))
    return findings


def of_faults(methods: Sequence[MethodScores]) -> list[Finding]:
    return [
        fault._replace(headline=f"{method.title}{run}: {fault.headline}")
        for method in methods
        for seed, scores in enumerate(method.runs)
        for run in [f", seed {seed}" if len(method.runs) > 1 else ""]
        for fault in _faults(scores)
    ]


def damage_groups(methods: Sequence[MethodScores]) -> dict[str, list[str]]:
    """Return the sets of kinds that methods are ranked under, by their description."""
    kinds = methods[0].kinds
    groups = {
        "the paper's noises": [kind for kind in kinds if kind in PAPER_NOISES],
        "damage that no training imitates": [
            kind
            for kind in kinds
            if kind not in PAPER_NOISES and not any(m.robustness(kind, "imitated") for m in methods)
        ],
    }
    return {title: own for title, own in groups.items() if own} or {"damage": kinds}


def _under_damage(methods: Sequence[MethodScores], title: str, kinds: Sequence[str]) -> Finding:
    best, *rest = ranked = sorted(methods, key=lambda method: -method.score_under(kinds))
    measure = MEASURES[best.primary_measure or ""]
    scores = (f"{m.title} {measure.text(m.score_under(kinds))}{measure.unit}" for m in ranked)
    detail = f"Mean {measure.title} under {joined(map(_name, kinds))}: {', '.join(scores)}."
    if imitating := [m.title for m in ranked if any(m.robustness(k, "imitated") for k in kinds)]:
        detail += f" The training of {joined(imitating)} imitates such damage."
    tied = [method for method in rest if not best.lead_over(method, all_levels(kinds)).is_clear]
    return _first_place(best, tied, "accurate", detail, f" under {title}")


def _first_place(
    best: MethodScores, tied: Sequence[MethodScores], quality: str, detail: str, where: str = ""
) -> Finding:
    if not tied:
        return Finding("good", f"{best.title} is the most {quality}{where}.", detail)
    others = joined((method.title for method in tied), "or")
    headline = f"{best.title} is not clearly more {quality} than {others}{where}."
    return Finding("caution", headline, detail)


def _faults(scores: Scores) -> Iterator[Finding]:
    behaviour, paired = scores.behaviour, bool(scores.clean.primary_measure)
    assert behaviour
    if behaviour.copies_input:
        evidence = (
            "is far closer to the input than to the truth" if paired else "hardly differs from it"
        )
        yield Finding(
            "bad",
            "The model copies its input.",
            f"Its output {evidence}.",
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
            f"The output is shifted {joined(parts)}.",
            "The model or the pairs' alignment is at fault."
            if paired
            else "The shift is measured against the input's edges.",
        )


def _unbeaten(model: MethodScores, trivial: Sequence[MethodScores]) -> list[MethodScores]:
    unbeaten = (answer for answer in trivial if not model.beats(answer))
    return sorted(unbeaten, key=lambda answer: -answer.primary_score)


def _rivals(answers: Sequence[MethodScores]) -> str:
    return joined((f"the {answer.title}" for answer in answers), "or")


def _accuracy(model: MethodScores, trivial: Sequence[MethodScores]) -> Finding:
    if math.isnan(model.primary_score):
        return Finding(
            "caution",
            "Accuracy is unknown without aligned pairs.",
            "Stable output can still be wrong, so look at the images.",
        )
    measure, unbeaten = model.primary_measure, _unbeaten(model, trivial)
    detail = _standings([model, *sorted(trivial, key=lambda answer: -answer.primary_score)])
    if not measure:
        detail += " Without aligned pairs, its accuracy is unknown."
        if unbeaten:
            return Finding(
                "bad", f"The output is no more realistic than {_rivals(unbeaten)}.", detail
            )
        return Finding("caution", "The output is more realistic than the trivial answers.", detail)

    bar = max(unbeaten or trivial, key=lambda answer: answer.primary_score)
    detail = f"{_lead_sentence(model.lead_over(bar), bar)} {detail}"
    if behind := [answer for answer in unbeaten if not _is_ahead(model.lead_over(answer))]:
        return Finding("bad", f"The model is no better than {_rivals(behind)}.", detail, measure)
    if unbeaten:
        return Finding(
            "caution", "The model scores higher, but one subject is too few to be sure.", detail
        )
    if measure == "iou_segm":
        rival = max(trivial, key=lambda answer: answer.value("pixel_accuracy") or 0)
        own, other = (c.value("pixel_accuracy") or 0 for c in (model, rival))
        if own <= other:
            headline = f"The model labels fewer pixels correctly than the {rival.title}."
            return Finding("caution", headline, f"That is {own:.1%} against {other:.1%}. {detail}")
    return Finding("good", "The model beats the trivial answers.", detail)


def _is_ahead(lead: Lead) -> bool:
    """Tell a clear lead or, where one subject gives no interval, one that is not tiny."""
    return lead.is_clear if lead.ends else lead.value > lead.measure.min_lead


def _lead_sentence(lead: Lead, rival: MethodScores) -> str:
    digits, unit = max(lead.measure.digits, 2), lead.measure.unit
    sentence = f"Against the {rival.title}, it scores {lead.value:+.{digits}f}{unit}"
    if not lead.ends:
        return f"{sentence}."
    low, high = (f"{end:+.{digits}f}" for end in lead.ends)
    return f"{sentence} (95% interval over {lead.subjects} subjects: {low} to {high})."


def _steadiness(model: MethodScores, trivial: Sequence[MethodScores], *, doubtful: bool) -> Finding:
    kinds = model.kinds
    worst = max(kinds, key=lambda kind: model.robustness(kind, "amse"))
    share = model.robustness(worst, "amse") ** 0.5 / 255
    change = f"Its output changes most under {_name(worst)}, typically by {share:.1%} of the range."
    shown = [Damage(worst, 2)]
    if doubtful:
        headline = "Its robustness means little while its translations are poor."
        return Finding("caution", headline, change, damages=shown)
    if not model.primary_measure:
        return Finding(
            "caution",
            "Without pairs, robustness only means that the output changes little.",
            change,
            damages=shown,
        )

    def fails(damage: Damage) -> bool:
        return not all(_is_ahead(model.lead_over(answer, [damage])) for answer in trivial)

    failures = [first for k in kinds if (first := next(filter(fails, all_levels([k])), None))]
    if imitated := [_name(kind) for kind in kinds if model.robustness(kind, "imitated")]:
        change += f" Its training imitates {joined(imitated)}."
    if not failures:
        return Finding("good", "It stays ahead under all the damage tried.", change, damages=shown)
    return Finding(
        "caution",
        f"It stays ahead under {len(kinds) - len(failures)} of {len(kinds)} kinds of damage.",
        f"It loses its lead over the trivial answers under {joined(map(describe, failures))}. "
        f"{change}",
        damages=failures,
    )


def _standings(methods: Sequence[MethodScores]) -> str:
    if name := methods[0].primary_measure:
        measure = MEASURES[name]
        scores = (f"{c.title} {measure.text(c.primary_score)}{measure.unit}" for c in methods)
        return f"{measure.title} on clean input, where higher is better: {', '.join(scores)}."
    scores = (f"{method.title} {-method.primary_score:.3g}" for method in methods)
    return f"Distance from real images (KD-DINOv2), where lower is better: {', '.join(scores)}."


def describe(damage: Damage) -> str:
    return f"{LEVEL_NAMES[damage.level]} {_name(damage.kind)}"


def _name(kind: str) -> str:
    title = PERTURBATIONS[kind].title
    return title if kind in ("gaussian", "rician", "jpeg") else title.lower()


def joined(words: Iterable[str], link: str = "and") -> str:
    *others, last = [*words] or [""]
    return f"{', '.join(others)} {link} {last}" if others else last
