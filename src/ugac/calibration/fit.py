"""Fitting an error model to true pairs, and giving its intervals their coverage.

The coverage comes from conformal risk control (Angelopoulos et al., 2024). Pixels of one image err
together, so the unit is a whole subject: its loss is the share of its pixels that the intervals
miss, and a new subject's expected loss is bounded.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from operator import itemgetter
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ugac.data.perturbations import perturb
from ugac.data.resampling import resize
from ugac.evaluation.answers import Directed
from ugac.evaluation.eval_set import Case
from ugac.evaluation.metrics import thinned
from ugac.evaluation.uncertainty import concatenated
from ugac.inference.maps import Maps
from ugac.inference.tiling import TiledPredictor
from ugac.inference.uncertainty import MIN_SIGMA, ErrorModel, scatter
from ugac.io.arrays import Pixels, slab

_PIXELS = 2**17  # of all subjects' foreground
_MIN_PIXELS = 256  # of an image
_OTHER_SHARE = 0.25  # as many pixels from damaged input, and from the background
_DAMAGE = [(kind, level) for level in (1, 2) for kind in ("gaussian", "uniform", "blur", "impulse")]
_FEATURES = 384
_MAX_FOLDS = 20
_RIDGES = 0.001, 0.003, 0.01, 0.03, 0.1, 1.0
_EXPONENTS = 0.01, 100.0

_ROUNDING = 1e-9


class Sample(NamedTuple):
    """Rows of pixels."""

    cues: Tensor
    errors: Tensor  # for each channel, the translation less the truth; for classes, one if wrong
    sigma: Tensor  # the model's own, in one column
    counted: Tensor  # whether it is of clean input's foreground, for which coverage is promised


def _joined(samples: Sequence[Sample]) -> Sample:
    return Sample(*(torch.cat(rows) for rows in zip(*samples, strict=True)))


def collect_samples(
    directed: Directed, subjects: Sequence[Sequence[Case]], advance: Callable[[], None]
) -> list[Sample]:
    """Return a sample of each subject, given its pairs."""
    (model, reverse), target = directed, directed.domains[1]
    with_cues = replace(model.uncertainty(reverse=reverse), error_model=None, with_cues=True)
    predictor = replace(model.predictor(reverse=reverse), uncertainty=with_cues)
    rng, damages = np.random.default_rng(0), cycle(_DAMAGE)

    def of_slice(case: Case, z: int, clean: Pixels, limit: int) -> Iterator[Sample]:
        # Without smoothing, since the promise is of the file's own voxels.
        truth, shown, has_data = (
            resize(np.atleast_3d(values), clean.shape[1:3], labels=True)
            for values in (case.truth(z), np.uint8(case.foreground(z)), np.uint8(case.counted(z)))
        )
        shown, rest = shown[..., 0] > 0, (has_data > shown)[..., 0]
        others, damage = int(_OTHER_SHARE * min(limit, int(shown.sum()))), next(damages)
        damaged = np.stack([perturb(x, *damage, 0) for x in clean])
        for source, wanted in (
            (clean, thinned(shown, limit, rng) | thinned(rest, others, rng)),
            (damaged, thinned(shown, others, rng) | thinned(rest, others // 2, rng)),
        ):
            maps, counted = _maps_at(predictor, source, wanted), shown[wanted] & (source is clean)
            cues, errors = maps.cues, maps.image - truth[wanted]
            if target.palette:
                errors = np.float32(target.other_class(maps.image, truth[wanted]))[:, None]
                cues = errors[:, :0]
            rows = cues, errors, maps.sigma, counted
            yield Sample(*map(torch.from_numpy, rows))

    def of_subject(cases: Sequence[Case]) -> Iterator[Sample]:
        for case in cases:
            image = case.input.for_network()
            limit = max(_PIXELS // len(subjects) // len(cases) // len(case.chosen), _MIN_PIXELS)
            for z in case.chosen:
                yield from of_slice(case, z, slab(image, z, model.context), limit)
            advance()

    return [_joined(list(of_subject(cases))) for cases in subjects]


def _maps_at(predictor: TiledPredictor, slices: Pixels, wanted: Pixels) -> Maps[Pixels]:
    """Return pixels×channels of each map of the middle slice, where `wanted`, row by row."""
    middle, parts, places = len(slices) // 2, [], []
    for (depths, rows, columns), maps in predictor.pieces(slices):
        if depths.start <= middle < depths.stop:
            y, x = np.nonzero(wanted[rows, columns])
            places.append((rows.start + y) * wanted.shape[1] + columns.start + x)
            parts.append(maps.apply(itemgetter((middle - depths.start, y, x))))
    _, order = np.unique(np.concatenate(places), return_index=True)  # pieces may repeat
    return concatenated(parts).apply(lambda values: values[order])


def sigma_factor(subjects: Sequence[Sample]) -> float:
    """Return what gives σ the mean square of the error, with each subject weighing the same."""
    errors = sum(s.errors[s.counted].square().mean().item() for s in subjects)
    sigmas = sum(s.sigma[s.counted].clamp_min(MIN_SIGMA).square().mean().item() for s in subjects)
    return math.sqrt(errors / sigmas)


def class_exponent(subjects: Sequence[Sample]) -> float:
    """Return the k with which 1 − (1 − σ)ᵏ is on average the share of wrong classes."""
    from scipy.optimize import brentq

    def excess(exponent: float) -> float:
        gaps = ((1 - (1 - s.sigma) ** exponent - s.errors)[s.counted] for s in subjects)
        return sum(gap.mean().item() for gap in gaps)

    low, high = _EXPONENTS
    return low if excess(low) > 0 else high if excess(high) < 0 else brentq(excess, low, high)


def fit_error_model(subjects: Sequence[Sample], coverage: float) -> ErrorModel:
    """Fit the bias, then the scatter around it, then the intervals' width.

    Each stage predicts a subject by what the others gave, so that none is spent on one job alone.
    """
    cues = torch.cat([subject.cues for subject in subjects])
    draws = torch.Generator().manual_seed(0)
    mixing = torch.randn(cues.shape[1] + 1, _FEATURES, generator=draws) / cues.shape[1] ** 0.5
    mixing[0] = 0.7 * torch.randn(_FEATURES, generator=draws)
    unfitted = torch.empty(0)
    model = ErrorModel(cues.mean(0), cues.std(0).clamp_min(0.01), mixing, unfitted, unfitted)
    ridge = _Ridge(model, subjects)

    bias_weights, biases = ridge.fit([subject.errors for subject in subjects])
    rests = [subject.errors - bias for subject, bias in zip(subjects, biases, strict=True)]
    root_weights, roots = ridge.fit([rest.abs().mean(1, keepdim=True).sqrt() for rest in rests])
    scales = [scatter(root, s.sigma)[s.counted] for root, s in zip(roots, subjects, strict=True)]
    rests, biases, errors = (
        [rows[subject.counted] for rows, subject in zip(each, subjects, strict=True)]
        for each in (rests, biases, [subject.errors for subject in subjects])
    )
    # σ² sums up to the squared error, though part of the fitted bias is noise.
    rest, bias, error, scale = (
        torch.cat(x).square().mean() for x in (rests, biases, errors, scales)
    )
    deviation = ((error - bias).maximum(rest / 2) / scale).sqrt()
    scores = [(rest.abs() / scale).numpy() for rest, scale in zip(rests, scales, strict=True)]
    return replace(
        model,
        weights=torch.cat([bias_weights, root_weights], 1),
        factors=torch.tensor([deviation, conformal_factor(scores, coverage)]),
    )


class _Ridge:
    """Ridge regression on an error model's features, in which each subject weighs the same."""

    def __init__(self, model: ErrorModel, subjects: Sequence[Sample]) -> None:
        self._features = lambda index: model.features(subjects[index].cues).double()
        self._folds = torch.arange(len(subjects)) % _MAX_FOLDS
        self._grams = self._by_fold(self._features)

    def fit(self, targets: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the weights, and each subject's predictions by a fit that left its fold out."""
        grams, moments = self._grams, self._by_fold(lambda index: targets[index].double())
        penalty = len(targets) * torch.eye(grams.shape[1], dtype=torch.float64)
        penalty[0, 0] = 0  # the constant feature

        def without_each_fold(ridge: float) -> Tensor:
            others = grams.sum(0) - grams + ridge * penalty
            return cast(Tensor, torch.linalg.solve(others, moments.sum(0) - moments))

        def held_out_loss(ridge: float) -> float:
            weights = without_each_fold(ridge)
            return (weights * (grams @ weights - 2 * moments)).sum().item()

        best = min(_RIDGES, key=held_out_loss)
        each = without_each_fold(best)
        predictions = [(self._features(i) @ each[f]).float() for i, f in enumerate(self._folds)]
        weights = torch.linalg.solve(grams.sum(0) + best * penalty, moments.sum(0))
        return weights.float(), predictions

    def _by_fold(self, columns: Callable[[int], Tensor]) -> Tensor:
        """Sum the subjects' mean products of features and `columns` within each fold."""
        sums: dict[int, Tensor] = {}
        for index, fold in enumerate(self._folds.tolist()):
            features = self._features(index)
            sums[fold] = sums.get(fold, 0) + features.T @ columns(index) / len(features)
        return torch.stack(list(sums.values()))


def min_subjects(coverage: float) -> int:
    """With fewer, one new subject that is missed whole would already break the promise."""
    return math.floor(1 / (1 - coverage) + _ROUNDING)


def needed_coverage(coverage: float, subjects: int) -> float:
    """Return what so many subjects must reach on average, so that a new one gets `coverage`."""
    return coverage * (subjects + 1) / subjects


def conformal_factor(scores: Sequence[Pixels], coverage: float) -> float:
    """Return the least factor that covers enough, given each subject's errors over their scales."""
    weights = np.concatenate([np.full(own.size, 1 / own.size) for own in scores])
    pooled = np.concatenate([own.ravel() for own in scores])
    needed = needed_coverage(coverage, len(scores))
    return float(np.quantile(pooled, needed, weights=weights, method="inverted_cdf"))
