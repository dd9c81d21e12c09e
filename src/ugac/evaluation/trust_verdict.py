"""What a model's σ, flags and history mean, in sentences."""

from collections.abc import Iterator
from statistics import fmean, pstdev

from ugac.evaluation.cases import Cases
from ugac.evaluation.leaks import seen_files
from ugac.evaluation.trust import Trust, UncertaintyScores
from ugac.evaluation.verdict import Finding
from ugac.inference.model_file import Model, ModelCard

_RANKING_LEAD = 0.02
_LEAST_CORRELATION = 0.15
_MOST_FLAGGED = 0.2
_FLATTERED = {"training": ("trained", "its scores"), "calibration": ("calibrated", "its σ")}


def leaks(cases: Cases, model: Model) -> list[Finding]:
    return [
        Finding(
            "bad",
            f"The model was {verb} on {len(seen)} of these files, such as {seen[0]}.",
            f"That flatters {what}. Score it on others.",
        )
        for stage, (verb, what) in _FLATTERED.items()
        if (seen := seen_files(cases, model.fingerprints.get(stage)))
    ]


def findings(trust: Trust, card: ModelCard) -> list[Finding]:
    found = list(_of_sigma(trust.uncertainty)) if trust.uncertainty else []
    if trust.flagged and (share := trust.flagged["clean"]) > _MOST_FLAGGED:
        headline = f"{share:.0%} of the clean inputs are flagged."
        found.append(Finding("caution", headline, "They are unlike the training images."))
    return found + [Finding("caution", "Its training left a doubt.", c) for c in card.cautions]


def _of_sigma(scores: UncertaintyScores) -> Iterator[Finding]:
    clean, noisy = scores.levels[:2]
    own, rival = clean.model.spearman, clean.brightness.spearman
    better = own > max(rival + _RANKING_LEAD, _LEAST_CORRELATION)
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
