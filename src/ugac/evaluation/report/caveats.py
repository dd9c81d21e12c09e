"""The verdict's findings on the data, on σ and on the flag for unfamiliar input."""

from collections.abc import Iterator, Sequence
from statistics import fmean, pstdev

from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.metrics import MIN_PAIRS
from ugac.evaluation.report.verdict import Finding
from ugac.evaluation.uncertainty import UncertaintyReport, UncertaintyScores
from ugac.inference.model_file import Model, ModelCard
from ugac.utils.progress import plural

_MANY_ANSWERS = (
    "If many outputs would be right, as for photos made from labels, PSNR favours blur. Use "
    "--palette or --realism in that case."
)
_RANKING_LEAD = 0.02
_MIN_CORRELATION = 0.15
_MAX_FLAGGED = 0.2  # of clean inputs; as many of the other domain's may pass
_MAX_NAMED = 3
_FLATTERED = {"training": ("trained", "its scores"), "calibration": ("calibrated", "its σ")}


def qualified(findings: Sequence[Finding], eval_set: EvalSet) -> list[Finding]:
    """Add what the data itself leaves in doubt."""
    findings, count = list(findings), eval_set.subjects.count
    if eval_set.pairs and eval_set.domains[1].channels == 3:
        findings = [
            f._replace(detail=f"{f.detail} {_MANY_ANSWERS}")
            if f.tone == "bad" and f.ranked_by == "psnr"
            else f
            for f in findings
        ]
    if misaligned := eval_set.misaligned:
        verb = "is" if len(misaligned) == 1 else "are"
        headline = f"{plural(len(misaligned), 'pair')} {verb} misaligned, which lowers the scores."
        findings.append(Finding("caution", headline, " ".join(misaligned[:_MAX_NAMED])))
    if count >= MIN_PAIRS:
        return findings
    detail = "More subjects could change them. If the subjects were miscounted, pass --subject."
    if eval_set.pairs and len(eval_set.files.namesakes) < MIN_PAIRS:
        detail = "More subjects could change them."
    few = Finding("caution", f"These results rest on only {plural(count, 'subject')}.", detail)
    return [*(f._replace(tone="caution") if f.tone == "good" else f for f in findings), few]


def of_leaks(eval_set: EvalSet, model: Model, name: str) -> list[Finding]:
    return [
        Finding(
            "bad",
            f"{name} was {verb} on {len(seen)} of these files, such as {seen[0]}.",
            f"That makes {what} look too good. Evaluate it on other files.",
        )
        for stage, (verb, what) in _FLATTERED.items()
        if (seen := eval_set.seen_files(model.fingerprints.get(stage)))
    ]


def of_uncertainty(report: UncertaintyReport) -> list[Finding]:
    found = list(_of_sigma(report.uncertainty)) if report.uncertainty else []
    if not report.flagged:
        return found
    if (share := report.flagged["clean"]) > _MAX_FLAGGED:
        headline = f"{share:.0%} of the clean inputs are flagged."
        found.append(Finding("caution", headline, "They are unlike the training images."))
    if (share := report.flagged["other_domain"]) < 1 - _MAX_FLAGGED:
        found.append(
            Finding(
                "caution",
                "The out-of-distribution flag misses the other domain.",
                f"Given the real targets as input, it flags {share:.0%} of them. Do not rely on "
                "it to catch a wrong folder or direction.",
            )
        )
    return found


def of_card(card: ModelCard, name: str) -> list[Finding]:
    if not card.warnings:
        return []
    return [Finding("caution", f"{name} carries a warning.", " ".join(card.warnings))]


def _of_sigma(scores: UncertaintyScores) -> Iterator[Finding]:
    clean, *noisy = scores.levels
    own, rival = clean.model.spearman, clean.brightness.spearman
    better = own > max(rival + _RANKING_LEAD, _MIN_CORRELATION)
    yield Finding(
        "good" if better else "caution",
        "σ ranks errors better than brightness." if better else "σ ranks errors poorly.",
        f"Its rank correlation with the error is {own:.2f}; that of the output's brightness is "
        f"{rival:.2f}.",
    )
    if scores.of_classes:  # which have no intervals
        return
    covered = f"{clean.model.coverage:.0%} of the foreground"
    if noisy:
        covered += f", and {noisy[0].model.coverage:.0%} under mild Gaussian noise"
    if not scores.calibrated:
        yield Finding(
            "caution",
            "σ is not calibrated.",
            f"With the right size, ±1.645 σ would cover about 90%. Here it covers {covered}.",
        )
        return
    each = clean.coverage_by_subject  # the promise is of their mean, which a few tell only roughly
    holds = fmean(each) + 2 * pstdev(each) / len(each) ** 0.5 >= scores.nominal_coverage
    yield Finding(
        "good" if holds else "bad",
        f"The {100 * scores.nominal_coverage:g}% intervals {'hold' if holds else 'fall short'}.",
        f"They cover {covered}. The worst subject gets {min(each):.0%}. Their mean width is "
        f"{clean.model.width:.0%} of the range; intervals of one fixed width would need "
        f"{clean.constant.width:.0%}.",
    )
