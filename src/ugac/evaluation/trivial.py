"""The answers that need no network, and that a model must beat."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

from ugac.data.resampling import resize
from ugac.evaluation.answers import Answer, Predictor, Response
from ugac.evaluation.eval_set import Case, EvalImage, EvalSet, some
from ugac.evaluation.labels import Labels
from ugac.evaluation.metrics import psnr, thinned
from ugac.io.arrays import Pixels
from ugac.io.image import with_channels

_LEVELS = 256
_FITTED_IMAGES = 100
_FITTED_PIXELS = 2**17
_FITTING_ROUNDS = 8
_BLURS = 1, 2, 4  # deviations in pixels
_BLURRED_IMAGES = 8


def trivial_answers(eval_set: EvalSet, labels: Labels | None) -> list[Answer]:
    """Return them with the simplest first. The first two are also scored under damage."""
    target = eval_set.domains[1]

    def copy(images: Pixels) -> Pixels:
        return target.representable(with_channels(images, target.channels))

    def copied(case: Case) -> Response:
        predictor = Predictor(case.input, 1, lambda slabs: copy(slabs[:, 0]))
        return Response(lambda z: copy(case.input[z]), predictor)

    answers = [Answer("copied input", copied), Answer("mean image", _MeanImage(eval_set))]
    if labels and not labels.segmenter:
        colour = labels.commonest_value()
        answers.append(_filter("commonest class", lambda x: np.tile(colour, (*x.shape[:2], 1))))
    if pairs := eval_set.pairs:
        colour_map = ColourMap.fit(*_pixel_pairs(some(pairs, _FITTED_IMAGES)), target.limits)
        deviation = _best_blur(some(pairs, _BLURRED_IMAGES), copy)
        answers.append(_filter("colour map", colour_map))
        answers.append(_filter("Gaussian blur", lambda x: copy(_blurred(x, deviation))))
    answers.append(Answer("matched histogram", _MatchedHistogram(eval_set)))
    return [replace(answer, trivial=True) for answer in answers]


def _filter(title: str, function: Callable[[Pixels], Pixels]) -> Answer:
    return Answer(title, lambda case: Response(lambda z: function(case.input[z])))


class _MeanImage:
    """The mean of the real targets, stretched to one size, without the input's own truth."""

    def __init__(self, eval_set: EvalSet) -> None:
        reals = eval_set.all_targets
        self._size = Counter(real.size for real in reals).most_common(1)[0][0]
        self._count, self._sum = len(reals), np.zeros((*self._size, reals[0].domain.channels))
        for real in reals:
            self._sum += self._mean_slice(real)

    def _mean_slice(self, real: EvalImage) -> Pixels:
        return resize(np.mean([real[z] for z in real.chosen], axis=0), self._size)

    def __call__(self, case: Case) -> Response:
        if case.target is None:
            mean = self._sum / self._count
        elif self._count > 1:
            mean = (self._sum - self._mean_slice(case.target)) / (self._count - 1)
        else:
            mean = self._sum.mean(axis=(0, 1), keepdims=True)
        image = resize(mean.astype(np.float32), case.input.size)
        return Response(lambda _: image, Predictor(case.input, 1, lambda _: image[None]))


@dataclass(frozen=True)
class _Levels:
    """Equal steps over each channel's values, fine enough to tell those of 8 bits apart."""

    low: Pixels
    step: Pixels

    @classmethod
    def over(cls, pixels: Pixels) -> Self:
        return cls(pixels.min(axis=0), np.ptp(pixels, axis=0).clip(1e-6) / (_LEVELS - 1))

    def of(self, pixels: Pixels) -> list[Pixels]:
        """Return the pixels' levels, for each channel."""
        channels = zip(np.moveaxis(pixels, -1, 0), self.low, self.step, strict=True)
        steps = (np.rint((values - low) / step) for values, low, step in channels)
        return [each.clip(0, _LEVELS - 1).astype(np.intp) for each in steps]


@dataclass(frozen=True)
class ColourMap:
    """A function of one pixel: an affine map, plus any curve of each input channel, clipped."""

    matrix: Pixels
    levels: _Levels
    curves: Pixels  # input channels × levels × output channels; they hold the offset too
    limits: tuple[float, float]

    @classmethod
    def fit(cls, inputs: Pixels, truths: Pixels, limits: tuple[float, float]) -> Self:
        """Fit to pixels×channels by least squares, one part at a time."""
        centred = inputs - inputs.mean(axis=0)
        solver = np.linalg.pinv(centred.T.astype(np.float64) @ centred, 1e-6) @ centred.T
        levels, made = _Levels.over(inputs), np.zeros(truths.shape)
        matrix = np.zeros((inputs.shape[1], truths.shape[1]))
        curves, indices = np.zeros((inputs.shape[1], _LEVELS, truths.shape[1])), levels.of(inputs)
        counts = [np.bincount(index, minlength=_LEVELS).clip(1) for index in indices]
        # Passing a limit at which the truth lies is no error.
        least = np.where(truths <= limits[0], -np.inf, truths)
        most = np.where(truths >= limits[1], np.inf, truths)

        def errors() -> Pixels:
            return made.clip(least, most) - made

        for _ in range(_FITTING_ROUNDS):
            change = solver @ errors()
            matrix += change
            made += inputs @ change
            for curve, index, count in zip(curves, indices, counts, strict=True):
                change = np.stack([np.bincount(index, e, _LEVELS) / count for e in errors().T], 1)
                curve += change
                made += change[index]
        return cls(matrix.astype(np.float32), levels, curves.astype(np.float32), limits)

    def __call__(self, image: Pixels) -> Pixels:
        made = image @ self.matrix
        for curve, index in zip(self.curves, self.levels.of(image), strict=True):
            made += curve.take(index, axis=0)
        return made.clip(*self.limits)


def _pixel_pairs(cases: Sequence[Case]) -> tuple[Pixels, Pixels]:
    """Return about as many counted pixels of each pair."""
    rng, inputs, truths = np.random.default_rng(0), [], []
    for case in cases:
        limit = _FITTED_PIXELS // len(cases) // len(case.chosen)
        for z in case.chosen:
            wanted = thinned(case.counted(z), limit, rng)
            inputs.append(case.input[z][wanted])
            truths.append(case.truth(z)[wanted])
    return np.concatenate(inputs), np.concatenate(truths)


def _blurred(image: Pixels, deviation: float) -> Pixels:
    return gaussian_filter(image, deviation, axes=(0, 1))


def _best_blur(cases: Sequence[Case], copy: Callable[[Pixels], Pixels]) -> float:
    def score(case: Case, deviation: float) -> float:
        z, inside = case.middle, case.counted(case.middle)
        made = copy(_blurred(case.input[z], deviation))
        return psnr(made[None, inside], case.truth(z)[None, inside])[0]

    return max(_BLURS, key=lambda deviation: sum(score(case, deviation) for case in cases))


class _MatchedHistogram:
    """Gives each channel of an input the distribution that it has in the real targets."""

    def __init__(self, eval_set: EvalSet) -> None:
        reals = some(eval_set.all_targets, _FITTED_IMAGES)
        limit = _FITTED_PIXELS // len(reals)
        self._ordered = np.sort(np.concatenate([_pixels(real, limit) for real in reals]), axis=0)

    def __call__(self, case: Case) -> Response:
        count, channels = self._ordered.shape
        own = with_channels(_pixels(case.input, _FITTED_PIXELS // 8), channels)
        levels, curves = _Levels.over(own), []
        for index, ordered in zip(levels.of(own), self._ordered.T, strict=True):
            shares = np.bincount(index, minlength=_LEVELS) / len(index)
            ranks = (shares.cumsum() - shares / 2) * (count - 1)
            curves.append(ordered[np.rint(ranks).astype(np.intp)])

        def output(z: int) -> Pixels:
            indices = levels.of(with_channels(case.input[z], channels))
            return np.stack(list(map(np.take, curves, indices, strict=True)), axis=2)

        return Response(output)


def _pixels(image: EvalImage, limit: int) -> Pixels:
    """Return about so many of the pixels that hold data, as pixels×channels."""
    rng, each = np.random.default_rng(0), limit // len(image.chosen)
    return np.concatenate([image[z][thinned(image.has_data(z), each, rng)] for z in image.chosen])
