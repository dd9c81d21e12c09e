"""Putting an answer through every level of every kind of damage."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ugac.arrays import as_planes
from ugac.data.perturbations import LEVELS, PERTURBATIONS, perturb
from ugac.errors import about
from ugac.evaluation.answers import Answer, trivial_answers
from ugac.evaluation.behaviour import Watcher
from ugac.evaluation.cases import Cases
from ugac.evaluation.labels import Labels
from ugac.evaluation.scores import Level, Quality, Realism, Robustness, Scores
from ugac.image import Pixels
from ugac.metrics.distances import FEWEST_SAMPLES, frechet_distance, kernel_distance
from ugac.metrics.features import FEATURE_MODEL, Features
from ugac.metrics.quality import mae, mse, psnr, ssim
from ugac.progress import Display

_PIXELS_IN_A_BATCH = 2**18
_MOST_FOR_REALISM = 2000  # the kernel distance's cost is quadratic
_ACCURACY = {"psnr": psnr, "ssim": ssim, "mae": mae}


@dataclass(frozen=True)
class Judge:
    """Scores any number of answers on the same images and the same damage."""

    cases: Cases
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
        answers = trivial_answers(self.cases, self.labels)
        return {name: self.score(answer) for name, answer in answers.items()}

    def score(self, answer: Answer, imitated: Collection[str] = (), context: int = 1) -> Scores:
        """Score an answer that reads `context` slices at a time."""
        rows = defaultdict(list)  # by measure: for each image, its value for each version
        matrices: Any = 0
        watcher = Watcher(self.cases)
        with self.display.bar("Scoring", len(self.cases.inputs)) as advance:
            for index in range(len(self.cases.inputs)):
                with about(self.cases.inputs.names[index]):
                    values = self._measure(answer, index, context, watcher)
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
            realism=self._realism(answer, context),
            behaviour=watcher.behaviour(),
            per_image=[
                {name: values[i] if i < len(values) else None for name, values in columns.items()}
                for i in range(len(self.cases.inputs))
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
        self, answer: Answer, index: int, context: int, watcher: Watcher
    ) -> dict[str, Pixels]:
        """Return each measure of one input, for all its versions."""
        truth, clean = self.cases.truth(index), None
        parts = defaultdict(list)
        for batch in self._batches(self.cases.inputs.slab(index, context)):
            outputs = answer(batch, index)
            if clean is None:
                clean = outputs[:1]
                watcher.see(index, clean[0])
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
        targets = self.cases.targets
        return self.features(targets[i] for i in range(min(len(targets), _MOST_FOR_REALISM)))

    def _realism(self, answer: Answer, context: int) -> Realism | None:
        inputs = self.cases.inputs
        if not self.features or min(len(inputs), len(self.cases.targets)) < FEWEST_SAMPLES:
            return None
        count = min(len(inputs), _MOST_FOR_REALISM)

        def outputs() -> Iterator[Pixels]:
            with self.display.bar("Realism", count) as advance:
                for index in range(count):
                    yield answer(as_planes(inputs.slab(index, context))[None], index)[0]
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
