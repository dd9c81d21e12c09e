"""Whether σ tells the error, and whether the flag tells unfamiliar input."""

from collections import defaultdict
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from ugac.data.normalization import EMPTY_LEVEL
from ugac.data.perturbations import PERTURBATIONS
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.metrics import reliability, sparsification, spearman
from ugac.inference.ood import is_flagged
from ugac.inference.tiling import Maps, TiledPredictor
from ugac.inference.translator import Translator
from ugac.io.arrays import Pixels
from ugac.utils.settings import Settings

SIGMAS = {"model": "the model's", "brightness": "brightness alone", "constant": "a constant"}
_NOISE_LEVELS = 0, 1, 2
_USUAL_COVERAGE = 0.9
_VALUES = 2**20
_MIN_PIXELS = 256  # of an image
_MIN_BRIGHTNESS = 0.05
_ROUNDING = 1e-6  # of a truth that lies at the end of its range, as an interval's end may


class SigmaScores(Settings):
    """The rivals' σ is scaled to the true error, which the model never saw."""

    spearman: float
    ause: float
    coverage: float  # a rival's, at the model's mean width
    width: float  # a rival's, at the model's coverage; as a share of the range
    sparsification: list[float]
    reliability: list[tuple[float, float]]


class NoiseLevelScores(Settings):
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
    levels: list[NoiseLevelScores]


class UncertaintyReport(Settings):
    uncertainty: UncertaintyScores | None  # it takes pairs
    flagged: dict[str, float] | None

    @classmethod
    def of(cls, evaluator: Evaluator, model: Translator, *, reverse: bool) -> Self:
        return cls(
            uncertainty=_score_sigma(evaluator, model, reverse),
            flagged=_flagged_shares(evaluator, model, reverse),
        )


def _score_sigma(
    evaluator: Evaluator, model: Translator, reverse: bool
) -> UncertaintyScores | None:
    eval_set, calibration = evaluator.eval_set, model.card.calibration
    if not eval_set.pairs or not model.card.has_sigma:
        return None
    nominal = calibration.coverage if calibration else _USUAL_COVERAGE
    passes, rng = model.predictor(reverse=reverse), np.random.default_rng(0)
    files = {i: number for number, own in enumerate(eval_set.inputs.files().values()) for i in own}
    parts: dict[int, list[Maps]] = defaultdict(list)
    with evaluator.display.bar("Scoring σ", eval_set.pairs) as advance:
        for index in range(eval_set.pairs):
            slab, truth = eval_set.inputs.slab(index, model.context), eval_set.targets[index]
            shown = foreground(eval_set.inputs[index], truth)
            wanted = thinned(
                shown, max(_VALUES // truth.shape[2] // eval_set.pairs, _MIN_PIXELS), rng
            )
            for level in _NOISE_LEVELS:
                maps = middle_maps(passes, evaluator.damaged(slab, "gaussian", level), wanted)
                parts[level].append(
                    maps | {"truth": truth[wanted], "file": np.full(wanted.sum(), files[index])}
                )
            advance()
    strengths = (0, *PERTURBATIONS["gaussian"].strengths)
    pooled = ({k: np.concatenate([m[k] for m in each]) for k in each[0]} for each in parts.values())
    return UncertaintyScores(
        calibrated=calibration is not None,
        nominal_coverage=nominal,
        passes=model.tta.passes,
        levels=[
            _level_scores(maps, strengths[n], nominal)
            for n, maps in zip(parts, pooled, strict=True)
        ],
    )


def _flagged_shares(
    evaluator: Evaluator, model: Translator, reverse: bool
) -> dict[str, float] | None:
    """Return the shares flagged: of clean inputs, of real targets, and at each damage's worst."""
    inputs, targets = evaluator.eval_set.inputs, evaluator.eval_set.targets
    if not (reference := model.ood_detector(reverse=reverse)):
        return None
    slabs = {"clean": (inputs.slab(index, 1) for index in range(len(inputs)))}
    if inputs.domain.channels == targets.domain.channels:
        slabs["other_domain"] = (targets.slab(index, 1) for index in range(len(targets)))
    shares = {name: [reference.unfamiliarity(x) for x in each] for name, each in slabs.items()}
    for kind in evaluator.kinds:
        damaged = (evaluator.damaged(inputs.slab(i, 1), kind, 3) for i in range(len(inputs)))
        shares[kind] = [reference.unfamiliarity(slab) for slab in damaged]
    return {name: fmean(bool(is_flagged(x)) for x in own) for name, own in shares.items()}


def _level_scores(maps: Maps, noise: float, nominal: float) -> NoiseLevelScores:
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

    return NoiseLevelScores(
        noise=noise,
        model=scores(sigma[:, 0], coverage, width),
        brightness=rival(image.mean(axis=1, keepdims=True).clip(0) + _MIN_BRIGHTNESS),
        constant=rival(np.ones_like(sigma)),
        best_sparsification=best.tolist(),
        coverage_by_file=(np.bincount(maps["file"], covered) / np.bincount(maps["file"])).tolist(),
    )


def foreground(source: Pixels, truth: Pixels) -> Pixels:
    """Tell where either of two H×W×C images differs from its background, as its border shows it.

    Any interval covers empty air or glass, so counting those would flatter σ.
    """
    shown = _shows(source) | _shows(truth)
    return shown | ~shown.any()


def _shows(image: Pixels) -> Pixels:
    level = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]), axis=0)
    return (np.abs(image - level * (np.abs(level) > EMPTY_LEVEL)) > EMPTY_LEVEL).any(axis=2)


def thinned(mask: Pixels, most: int, rng: np.random.Generator) -> Pixels:
    """Keep about so many of a mask's pixels."""
    return mask & (rng.random(mask.shape, np.float32) * np.count_nonzero(mask) < most)


def middle_maps(passes: TiledPredictor, slab: Pixels, wanted: Pixels) -> Maps:
    """Return pixels×channels of each map of a slab's middle slice, where `wanted`, row by row."""
    middle, parts, places = len(slab) // 2, defaultdict(list), []
    for (depths, rows, columns), maps in passes.pieces(slab):
        if depths.start <= middle < depths.stop:
            y, x = np.nonzero(wanted[rows, columns])
            places.append((rows.start + y) * wanted.shape[1] + columns.start + x)
            for name, values in maps.items():
                parts[name].append(values[middle - depths.start, y, x])
    _, order = np.unique(np.concatenate(places), return_index=True)  # pieces may repeat
    return {name: np.concatenate(values)[order] for name, values in parts.items()}
