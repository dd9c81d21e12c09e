"""What a model remembers of its training data, beside its weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ugac.data.dataset import Dataset, DomainImages
from ugac.data.fingerprints import fingerprints
from ugac.data.foreground import EMPTY_LEVEL
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.sampling import ImageSlices
from ugac.inference.ood import OodDetector
from ugac.io.arrays import Converted, sample, spread
from ugac.training.config import RunConfig

_MAX_IMAGES = 256
_MIN_FOR_GAIN = 5
_MAX_GAIN_DOUBT = 0.2
_VALUES_FOR_GAIN = 2**12


@dataclass(frozen=True)
class TrainingSetStats:
    ood_detectors: dict[Direction, OodDetector]
    fingerprints: Tensor
    gain_doubt: tuple[float, float]

    @classmethod
    def of(cls, dataset: Dataset, config: RunConfig) -> Self:
        sides = dataset.a, dataset.b
        fitted = (OodDetector.fit(_scaled(side), config.data.crop) for side in sides)
        parts = [part for split in dataset.splits(config.data.held_out) for part in split.training]
        for half in np.s_[: dataset.a.domain.channels], np.s_[dataset.a.domain.channels :]:
            parts += [_channels(pair, half) for pair in dataset.pairs]
        a, b = (_gain_doubt(side) if config.gain_doubt else 0.0 for side in sides)
        return cls(
            {name: each for name, each in zip(DIRECTIONS, fitted, strict=True) if each},
            torch.cat([fingerprints(*part) for part in parts]),
            (a, b),
        )


def _channels(part: ImageSlices, which: slice) -> ImageSlices:
    return ImageSlices(Converted(part.image, lambda pixels: pixels[..., which]), part.slices)


def _scaled(side: DomainImages) -> Sequence[ImageSlices]:
    parts = (side.parts[index] for index in spread(len(side.parts), _MAX_IMAGES))
    return [ImageSlices(Converted(part.image, side.domain.scale), part.slices) for part in parts]


def _gain_doubt(side: DomainImages) -> float:
    """Return how much brightness varies between a domain's images, relatively.

    In arbitrary units, nothing in the other domain's image tells it.
    """
    if side.domain.scaling not in ("fitted", "per_image"):
        return 0.0
    samples = (sample(part.image, _VALUES_FOR_GAIN) for part in _scaled(side))
    levels = [x[x > EMPTY_LEVEL].mean() for x in samples if x.max() > EMPTY_LEVEL]
    if len(levels) < _MIN_FOR_GAIN:
        return 0.0
    return min(float(np.log(levels).std()), _MAX_GAIN_DOUBT)
