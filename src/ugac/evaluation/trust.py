"""Whether σ tells the error, and whether the flag tells unfamiliar input."""

from collections import defaultdict
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from ugac.data.perturbations import PERTURBATIONS
from ugac.evaluation.judge import Judge
from ugac.evaluation.probes import foreground, middle_maps, thinned
from ugac.image import Pixels
from ugac.inference.familiarity import is_flagged
from ugac.inference.passes import Maps
from ugac.inference.translator import Translator
from ugac.metrics.ranking import reliability, sparsification, spearman
from ugac.settings import Settings

SIGMAS = {"model": "the model's", "brightness": "brightness alone", "constant": "a constant"}
_NOISE_LEVELS = 0, 1, 2
_USUAL_COVERAGE = 0.9
_VALUES = 2**20
_LEAST_PIXELS = 256  # of an image
_LEAST_BRIGHTNESS = 0.05
_ROUNDING = 1e-6  # of a truth that lies at the end of its range, as an interval's end may


class SigmaScores(Settings):
    """The rivals' σ is scaled to the true error, which the model never saw."""

    spearman: float
    ause: float
    coverage: float  # a rival's, at the model's mean width
    width: float  # a rival's, at the model's coverage; as a share of the range
    sparsification: list[float]
    reliability: list[tuple[float, float]]


class Trial(Settings):
    """At one strength of Gaussian noise. Each score is over the foreground's pooled pixels."""

    noise: float
    model: SigmaScores
    brightness: SigmaScores
    constant: SigmaScores
    best_sparsification: list[float]  # by the error itself
    coverage_by_file: list[float]


class UncertaintyScores(Settings):
    calibrated: bool
    nominal_coverage: float
    passes: int
    levels: list[Trial]


class Trust(Settings):
    uncertainty: UncertaintyScores | None  # it takes pairs
    flagged: dict[str, float] | None

    @classmethod
    def of(cls, judge: Judge, model: Translator, *, reverse: bool) -> Self:
        return cls(
            uncertainty=_score_sigma(judge, model, reverse),
            flagged=_flagged_shares(judge, model, reverse),
        )


def _score_sigma(judge: Judge, model: Translator, reverse: bool) -> UncertaintyScores | None:
    cases, calibration = judge.cases, model.card.calibration
    if not cases.pairs or not model.card.has_sigma:
        return None
    nominal = calibration.coverage if calibration else _USUAL_COVERAGE
    passes, rng = model.passes(reverse=reverse), np.random.default_rng(0)
    files = {i: number for number, own in enumerate(cases.inputs.files().values()) for i in own}
    parts: dict[int, list[Maps]] = defaultdict(list)
    with judge.display.bar("Scoring σ", cases.pairs) as advance:
        for index in range(cases.pairs):
            slab, truth = cases.inputs.slab(index, model.context), cases.targets[index]
            shown = foreground(cases.inputs[index], truth)
            wanted = thinned(
                shown, max(_VALUES // truth.shape[2] // cases.pairs, _LEAST_PIXELS), rng
            )
            for level in _NOISE_LEVELS:
                maps = middle_maps(passes, judge.damaged(slab, "gaussian", level), wanted)
                parts[level].append(
                    maps | {"truth": truth[wanted], "file": np.full(wanted.sum(), files[index])}
                )
            advance()
    strengths = (0, *PERTURBATIONS["gaussian"].strengths)
    pooled = ({k: np.concatenate([m[k] for m in each]) for k in each[0]} for each in parts.values())
    return UncertaintyScores(
        calibrated=calibration is not None,
        nominal_coverage=nominal,
        passes=model.views.passes,
        levels=[_trial(maps, strengths[n], nominal) for n, maps in zip(parts, pooled, strict=True)],
    )


def _flagged_shares(judge: Judge, model: Translator, reverse: bool) -> dict[str, float] | None:
    """Return the shares flagged: of clean inputs, of real targets, and at each damage's worst."""
    inputs, targets = judge.cases.inputs, judge.cases.targets
    if not (reference := model.reference(reverse=reverse)):
        return None
    slabs = {"clean": (inputs.slab(index, 1) for index in range(len(inputs)))}
    if inputs.domain.channels == targets.domain.channels:
        slabs["other_domain"] = (targets.slab(index, 1) for index in range(len(targets)))
    shares = {name: [reference.unfamiliarity(x) for x in each] for name, each in slabs.items()}
    for kind in judge.kinds:
        damaged = (judge.damaged(inputs.slab(i, 1), kind, 3) for i in range(len(inputs)))
        shares[kind] = [reference.unfamiliarity(slab) for slab in damaged]
    return {name: fmean(bool(is_flagged(x)) for x in own) for name, own in shares.items()}


def _trial(maps: Maps, noise: float, nominal: float) -> Trial:
    image, truth, sigma = maps["image"], maps["truth"], maps["sigma"]
    half_width = NormalDist().inv_cdf((1 + nominal) / 2) * sigma
    lower, upper = maps.get("lower", image - half_width), maps.get("upper", image + half_width)
    covered = ((lower <= truth + _ROUNDING) & (truth - _ROUNDING <= upper)).mean(axis=1)
    coverage = float(covered.mean())
    width, misses = float((upper - lower).mean()), np.abs(image - truth)
    errors = np.sqrt(np.square(misses).mean(axis=1))
    best = sparsification(errors, errors)

    def scores(sigma: Pixels, coverage: float, width: float) -> SigmaScores:
        curve = sparsification(sigma, errors)
        return SigmaScores(
            spearman=spearman(sigma, errors),
            ause=(curve - best).mean(),
            coverage=coverage,
            width=width,
            sparsification=curve.tolist(),
            reliability=reliability(sigma, errors),
        )

    def rival(shape: Pixels) -> SigmaScores:
        needed = 2 * misses / (shape / shape.mean())  # the mean width that would cover each
        scaled = shape[:, 0] * np.sqrt(np.square(errors).mean() / np.square(shape).mean())
        return scores(scaled, (needed <= width).mean(), float(np.quantile(needed, coverage)))

    return Trial(
        noise=noise,
        model=scores(sigma[:, 0], coverage, width),
        brightness=rival(image.mean(axis=1, keepdims=True).clip(0) + _LEAST_BRIGHTNESS),
        constant=rival(np.ones_like(sigma)),
        best_sparsification=best.tolist(),
        coverage_by_file=(np.bincount(maps["file"], covered) / np.bincount(maps["file"])).tolist(),
    )
