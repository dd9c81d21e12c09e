"""Scoring a model, and the trivial predictors that it must beat, under every kind of damage."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ugac.data.perturbations import LEVELS, PERTURBATIONS, perturb
from ugac.data.resampling import resize
from ugac.evaluation.eval_set import EvalSet
from ugac.evaluation.labels import Labels
from ugac.evaluation.metrics import best_shift, edge_correlations, mae, mse, psnr, ssim
from ugac.evaluation.realism import (
    FEATURE_MODEL,
    MIN_SAMPLES,
    Features,
    frechet_distance,
    kernel_distance,
)
from ugac.evaluation.scores import Behaviour, Level, Quality, Realism, Robustness, Scores
from ugac.inference.translator import Translator
from ugac.io.arrays import Pixels, as_planes
from ugac.io.image import with_channels
from ugac.utils.errors import about
from ugac.utils.progress import Display

# From N×H×W×planes versions of one input, and its index, to outputs in the networks' range.
# A predictor that ignores its input may return a batch of one.
Predictor = Callable[[Pixels, int], Pixels]

_COPY_SHARE = 0.5  # of the distance to the truth
_COPY_CONTRAST_SHARE = 0.1  # of the input's own deviation, which needs no truth
_CONSTANT_SHARE = 0.2  # of the real targets' variation from image to image
_THUMBNAIL = 32

_PIXELS_IN_A_BATCH = 2**18
_MAX_FOR_REALISM = 2000  # the kernel distance's cost is quadratic
_ACCURACY = {"psnr": psnr, "ssim": ssim, "mae": mae}


def model_predictor(translator: Translator, *, reverse: bool = False) -> Predictor:
    """Predict what `translate` would write, before rounding."""
    target = translator.domains(reverse=reverse)[1]
    return lambda images, _: target.representable(translator.images(images, reverse=reverse))


def trivial_predictors(eval_set: EvalSet, labels: Labels | None) -> dict[str, Predictor]:
    target = eval_set.targets.domain
    predictors: dict[str, Predictor] = {
        "copied input": lambda x, _: target.representable(with_channels(x, target.channels)),
        "mean image": _MeanImage(eval_set),
    }
    if labels and not labels.segmenter:
        colour = with_channels(np.array(labels.commonest_colour, np.float32) / 255, target.channels)
        predictors["commonest class"] = lambda x, _: np.tile(colour, (1, *x.shape[1:3], 1))
    return predictors


class _MeanImage:
    """The mean of the real targets, stretched to one size, without the input's own truth."""

    def __init__(self, eval_set: EvalSet) -> None:
        self._eval_set, reals = eval_set, eval_set.whole[1]
        self._count = len(reals)
        self._size = Counter(image.shape[1:3] for image in reals.images).most_common(1)[0][0]
        self._sum = np.zeros((*self._size, reals.domain.channels))
        for index in range(len(reals)):
            self._sum += resize(reals[index], self._size)

    def __call__(self, images: Pixels, index: int) -> Pixels:
        truth = self._eval_set.truth(index)
        if truth is None:
            mean = self._sum / self._count
        elif self._count > 1:
            mean = (self._sum - resize(truth, self._size)) / (self._count - 1)
        else:
            mean = truth.mean(axis=(0, 1), keepdims=True)
        return resize(mean.astype(np.float32), images.shape[1:3])[None]


class BehaviourCheck:
    """Is shown the output for each clean input."""

    def __init__(self, eval_set: EvalSet) -> None:
        self._eval_set = eval_set
        self._from_input: list[float] = []
        self._from_truth: list[float] = []
        self._contrasts: list[float] = []
        self._thumbnails: list[Pixels] = []
        self._truth_edges: list[Pixels] = []
        self._input_edges: list[Pixels] = []

    def see(self, index: int, output: Pixels) -> None:
        image, truth = self._eval_set.inputs[index], self._eval_set.truth(index)
        self._from_input += [*mse(output[None], with_channels(image, output.shape[2])[None])]
        self._contrasts.append(float(image.var()))
        if truth is not None:
            self._from_truth += [*mse(output[None], truth[None])]
            self._truth_edges.append(edge_correlations(output, truth))
        self._input_edges.append(edge_correlations(output, image))
        self._thumbnails.append(_thumbnail(output))

    def behaviour(self) -> Behaviour:
        near = _COPY_CONTRAST_SHARE * float(np.mean(self._contrasts)) ** 0.5
        if self._from_truth:
            near = max(near, _COPY_SHARE * float(np.mean(self._from_truth)) ** 0.5)
        targets = self._eval_set.targets
        real = _variation([_thumbnail(targets[index]) for index in range(len(targets))])
        varies_little = _variation(self._thumbnails) < _CONSTANT_SHARE * real
        constant = len(self._thumbnails) > 1 and varies_little
        edges = filter(None, (self._truth_edges, self._input_edges))
        shifts = (best_shift(np.mean(correlations, axis=0)) for correlations in edges)
        return Behaviour(
            copies_input=bool(np.mean(self._from_input) ** 0.5 < near),
            constant=constant,
            shift=(0, 0) if constant else next(filter(None, shifts), (0, 0)),
        )


def _thumbnail(image: Pixels) -> Pixels:
    return F.adaptive_avg_pool2d(torch.tensor(image).permute(2, 0, 1), _THUMBNAIL).numpy()


def _variation(thumbnails: list[Pixels]) -> float:
    return float(np.var(thumbnails, axis=0).mean() ** 0.5)


@dataclass(frozen=True)
class Evaluator:
    """Scores any number of predictors on the same images and the same damage."""

    eval_set: EvalSet
    display: Display
    kinds: Sequence[str] = tuple(PERTURBATIONS)
    seed: int = 0
    clip: bool = False  # damaged input is clipped to [0, 1], as saving it to a file would
    labels: Labels | None = None
    features: Features | None = None

    def damaged(self, slab: Pixels, kind: str, level: int) -> Pixels:
        """Damage each of S×H×W×C slices by itself."""
        return np.stack([self._damaged(image, kind, level) for image in slab])

    def _damaged(self, image: Pixels, kind: str, level: int) -> Pixels:
        damaged = perturb(image, kind, level, self.seed)
        if self.clip:  # a clean image may reach past the range itself
            return damaged.clip(min(image.min(), 0), max(image.max(), 1))
        return damaged

    def trivial_scores(self) -> dict[str, Scores]:
        predictors = trivial_predictors(self.eval_set, self.labels)
        return {name: self.score(predictor) for name, predictor in predictors.items()}

    def score(
        self, predictor: Predictor, imitated: Collection[str] = (), context: int = 1
    ) -> Scores:
        """Score a predictor that reads `context` slices at a time."""
        rows = defaultdict(list)  # by measure: for each image, its value for each version
        matrices: Any = 0
        check = BehaviourCheck(self.eval_set)
        with self.display.bar("Scoring", len(self.eval_set.inputs)) as advance:
            for index in range(len(self.eval_set.inputs)):
                with about(self.eval_set.inputs.names[index]):
                    values = self._measure(predictor, index, context, check)
                matrices = matrices + values.pop("confusions", 0)
                for measure, row in values.items():
                    rows[measure].append(row)
                advance()
        table = {measure: np.stack(values) for measure, values in rows.items()}

        def quality(version: int) -> dict[str, float]:
            values = {m: table[m][:, version].mean() for m in _ACCURACY if m in table}
            return values | (self.labels.scores(matrices[version]) if self.labels else {})

        robustness = {}
        columns = {measure: table[measure][:, 0] for measure in _ACCURACY if measure in table}
        for kind in self.kinds:
            versions = [self._versions.index((kind, level)) for level in LEVELS]
            changes = table["change_mse"][:, versions], table["change_ssim"][:, versions]
            qualities = [quality(version) for version in versions]
            robustness[kind] = _robustness(kind, *changes, qualities, kind in imitated)
            columns |= {f"{kind}_amse": changes[0].mean(1), f"{kind}_assim": changes[1].mean(1)}
        return Scores(
            clean=Quality(**quality(0)),
            robustness=robustness,
            realism=self._realism(predictor, context),
            behaviour=check.behaviour(),
            per_image=[
                {name: values[i] if i < len(values) else None for name, values in columns.items()}
                for i in range(len(self.eval_set.inputs))
            ],
        )

    @cached_property
    def _versions(self) -> list[tuple[str, int]]:
        return [("", 0), *((kind, level) for kind in self.kinds for level in LEVELS)]

    def _batches(self, slab: Pixels) -> Iterator[Pixels]:
        count = max(_PIXELS_IN_A_BATCH // slab[0, ..., 0].size, 1)
        for start in range(0, len(self._versions), count):
            versions = self._versions[start : start + count]
            yield np.stack([as_planes(self.damaged(slab, *version)) for version in versions])

    def _measure(
        self, predictor: Predictor, index: int, context: int, check: BehaviourCheck
    ) -> dict[str, Pixels]:
        """Return each measure of one input, for all its versions."""
        truth, clean = self.eval_set.truth(index), None
        parts = defaultdict(list)
        for batch in self._batches(self.eval_set.inputs.slab(index, context)):
            outputs = predictor(batch, index)
            if clean is None:
                clean = outputs[:1]
                check.see(index, clean[0])
            values = {
                "change_mse": 255**2 * mse(outputs, clean),
                "change_ssim": ssim(outputs, clean),
            }
            if truth is not None:
                values |= {
                    name: measure(outputs, truth[None]) for name, measure in _ACCURACY.items()
                }
                if self.labels:
                    values["confusions"] = self.labels.confusions(outputs, index)
            for name, value in values.items():
                parts[name].append(np.broadcast_to(value, (len(batch), *value.shape[1:])))
        return {name: np.concatenate(values) for name, values in parts.items()}

    @cached_property
    def _real_features(self) -> Pixels:
        assert self.features
        targets = self.eval_set.targets
        return self.features(targets[i] for i in range(min(len(targets), _MAX_FOR_REALISM)))

    def _realism(self, predictor: Predictor, context: int) -> Realism | None:
        inputs = self.eval_set.inputs
        if not self.features or min(len(inputs), len(self.eval_set.targets)) < MIN_SAMPLES:
            return None
        count = min(len(inputs), _MAX_FOR_REALISM)

        def outputs() -> Iterator[Pixels]:
            with self.display.bar("Realism", count) as advance:
                for index in range(count):
                    yield predictor(as_planes(inputs.slab(index, context))[None], index)[0]
                    advance()

        made, real = self.features(outputs()), self._real_features
        return Realism(
            features=FEATURE_MODEL,
            outputs=len(made),
            reals=len(real),
            frechet=frechet_distance(made, real),
            kernel=kernel_distance(made, real),
        )


def _robustness(
    kind: str,
    change_mse: Pixels,
    change_ssim: Pixels,
    qualities: Sequence[Mapping[str, float]],
    imitated: bool,
) -> Robustness:
    """Sum up changes with a row for each image and a column for each level."""
    strengths = PERTURBATIONS[kind].strengths
    return Robustness(
        amse=change_mse.mean(),
        amse_std=change_mse.mean(1).std(),
        assim=change_ssim.mean(),
        assim_std=change_ssim.mean(1).std(),
        amse_area=strengths[-1] * change_mse.mean(),
        assim_area=strengths[-1] * change_ssim.mean(),
        imitated=imitated,
        levels=[
            Level(
                level=level,
                strength=strengths[column],
                change_mse=change_mse[:, column].mean(),
                change_ssim=change_ssim[:, column].mean(),
                **qualities[column],
            )
            for column, level in enumerate(LEVELS)
        ],
    )
