"""Whether σ tells the error, and whether the flag tells unfamiliar input."""

from collections.abc import Sequence
from operator import itemgetter
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from ugac.data.foreground import foreground
from ugac.data.perturbations import PERTURBATIONS
from ugac.evaluation.evaluator import Evaluator
from ugac.evaluation.metrics import reliability, sparsification, spearman
from ugac.inference.maps import Maps
from ugac.inference.ood import is_flagged
from ugac.inference.tiling import TiledPredictor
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
    """The baselines' σ is scaled to the true error, which the model never saw."""

    spearman: float
    ause: float
    coverage: float  # a baseline's, at the model's mean width
    width: float  # a baseline's, at the model's coverage; as a share of the range
    sparsification: list[float]
    reliability: list[tuple[float, float]]


class NoiseLevelScores(Settings):
    """At one strength of Gaussian noise. Each score is over the foreground's pooled pixels.

    Any interval covers empty air or glass, so counting those would flatter σ.
    """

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
    predictor, rng = model.predictor(reverse=reverse), np.random.default_rng(0)
    files = {i: number for number, own in enumerate(eval_set.inputs.files().values()) for i in own}
    parts: dict[int, list[Maps[Pixels]]] = {level: [] for level in _NOISE_LEVELS}
    truths, owners = [], []
    with evaluator.display.bar("Scoring σ", eval_set.pairs) as advance:
        for index in range(eval_set.pairs):
            slab, truth = eval_set.inputs.slab(index, model.context), eval_set.targets[index]
            shown = foreground(eval_set.inputs[index], truth)
            wanted = thinned(
                shown, max(_VALUES // truth.shape[2] // eval_set.pairs, _MIN_PIXELS), rng
            )
            for level in _NOISE_LEVELS:
                damaged = evaluator.damaged(slab, "gaussian", level)
                parts[level].append(maps_at(predictor, damaged, wanted))
            truths.append(truth[wanted])
            owners.append(np.full(wanted.sum(), files[index]))
            advance()
    strengths = (0, *PERTURBATIONS["gaussian"].strengths)
    truth, file_numbers = np.concatenate(truths), np.concatenate(owners)
    return UncertaintyScores(
        calibrated=calibration is not None,
        nominal_coverage=nominal,
        passes=model.tta.passes,
        levels=[
            _level_scores(_concatenated(maps), truth, file_numbers, strengths[level], nominal)
            for level, maps in parts.items()
        ],
    )


def _flagged_shares(
    evaluator: Evaluator, model: Translator, reverse: bool
) -> dict[str, float] | None:
    """Return the shares flagged: of clean inputs, of real targets, and at each damage's worst."""
    inputs, targets = evaluator.eval_set.inputs, evaluator.eval_set.targets
    if not (detector := model.ood_detector(reverse=reverse)):
        return None
    slabs = {"clean": (inputs.slab(index, 1) for index in range(len(inputs)))}
    if inputs.domain.channels == targets.domain.channels:
        slabs["other_domain"] = (targets.slab(index, 1) for index in range(len(targets)))
    shares = {name: [detector.unfamiliarity(x) for x in each] for name, each in slabs.items()}
    for kind in evaluator.kinds:
        damaged = (evaluator.damaged(inputs.slab(i, 1), kind, 3) for i in range(len(inputs)))
        shares[kind] = [detector.unfamiliarity(slab) for slab in damaged]
    return {name: fmean(bool(is_flagged(x)) for x in own) for name, own in shares.items()}


def _level_scores(
    maps: Maps[Pixels], truth: Pixels, file_numbers: Pixels, noise: float, nominal: float
) -> NoiseLevelScores:
    image, sigma = maps.image, maps.sigma
    assert sigma is not None
    half_width = NormalDist().inv_cdf((1 + nominal) / 2) * sigma
    lower = image - half_width if maps.lower is None else maps.lower
    upper = image + half_width if maps.upper is None else maps.upper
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

    def baseline(shape: Pixels) -> SigmaScores:
        needed = 2 * misses / (shape / shape.mean())  # the mean width that would cover each
        scaled = shape[:, 0] * np.sqrt(np.square(errors).mean() / np.square(shape).mean())
        return scores(scaled, (needed <= width).mean(), float(np.quantile(needed, coverage)))

    return NoiseLevelScores(
        noise=noise,
        model=scores(sigma[:, 0], coverage, width),
        brightness=baseline(image.mean(axis=1, keepdims=True).clip(0) + _MIN_BRIGHTNESS),
        constant=baseline(np.ones_like(sigma)),
        best_sparsification=best.tolist(),
        coverage_by_file=(np.bincount(file_numbers, covered) / np.bincount(file_numbers)).tolist(),
    )


def thinned(mask: Pixels, limit: int, rng: np.random.Generator) -> Pixels:
    """Keep about so many of a mask's pixels."""
    return mask & (rng.random(mask.shape, np.float32) * np.count_nonzero(mask) < limit)


def maps_at(predictor: TiledPredictor, slab: Pixels, wanted: Pixels) -> Maps[Pixels]:
    """Return pixels×channels of each map of a slab's middle slice, where `wanted`, row by row."""
    middle, parts, places = len(slab) // 2, [], []
    for (depths, rows, columns), maps in predictor.pieces(slab):
        if depths.start <= middle < depths.stop:
            y, x = np.nonzero(wanted[rows, columns])
            places.append((rows.start + y) * wanted.shape[1] + columns.start + x)
            parts.append(maps.apply(itemgetter((middle - depths.start, y, x))))
    _, order = np.unique(np.concatenate(places), return_index=True)  # pieces may repeat
    return _concatenated(parts).apply(lambda values: values[order])


def _concatenated(parts: Sequence[Maps[Pixels]]) -> Maps[Pixels]:
    return parts[0].apply_named(lambda name, _: np.concatenate([getattr(p, name) for p in parts]))
