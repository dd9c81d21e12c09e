"""From a run's state to its model: the EMA weights, and what they must remember of the data."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from ugac.data.augmentation import flip_axes
from ugac.data.dataset import Dataset, DomainImages
from ugac.data.fingerprints import fingerprints
from ugac.data.normalization import DIRECTIONS, Direction, Domain
from ugac.data.sampling import ImageSlices
from ugac.inference.model_file import Model, ModelCard
from ugac.inference.ood import OodDetector
from ugac.io.arrays import Converted, sample, spread
from ugac.nets.generator import Generator
from ugac.nets.shrunken import shrink_of
from ugac.training.checks import find_faults
from ugac.training.config import RunConfig
from ugac.training.step import TrainStep
from ugac.utils.errors import UgacError

_MAX_IMAGES = 256
_MAX_OTHER_IMAGES = 128
_VALUES_FOR_UNITS = 2**16
_NORMALIZING_WINDOWS = 32


class ModelBuilder:
    def __init__(self, step: TrainStep, dataset: Dataset, config: RunConfig) -> None:
        self._step, self._dataset, self._config = step, dataset, config
        data = config.data
        fitted = (
            OodDetector.fit(_scaled(own), data.crop, _as_inputs(other, own.domain))
            for own, other in ((dataset.a, dataset.b), (dataset.b, dataset.a))
        )
        self._detectors = {
            name: each for name, each in zip(DIRECTIONS, fitted, strict=True) if each
        }
        parts = [part for split in dataset.splits(data.held_out) for part in split.training]
        for half in np.s_[: dataset.a.domain.channels], np.s_[dataset.a.domain.channels :]:
            parts += [_channels(pair, half) for pair in dataset.training_pairs(data.held_out)]
        self._fingerprints = torch.cat([fingerprints(*part) for part in parts])

    def remember(self, initial: Model) -> None:
        """Count the images that an earlier model was trained on among the training images."""
        if (seen := initial.fingerprints.get("training")) is not None:
            self._fingerprints = torch.cat([self._fingerprints, seen]).unique(dim=0)

    def generators(self) -> dict[Direction, Generator]:
        """Return copies of the generators with their EMA weights."""
        step, data = self._step, self._config.data
        shipped = copy.deepcopy(step.shipped).eval()
        shipped.load_state_dict(step.ema.values(), strict=False)
        nets = {name: cast(Generator, shipped[name]) for name in step.method.translators()}
        if nets["a_to_b"].mixes_batch:
            # Batch norm's running statistics mix in identity passes, which read the other domain.
            side = data.crop * shrink_of(self._config.generator)
            samplers = self._dataset.samplers(data.held_out, data.slices, side)
            for net, name in zip(nets.values(), "ab", strict=False):
                windows = torch.cat(list(samplers[name].spread(_NORMALIZING_WINDOWS)))
                update_bn(windows.split(data.batch), net, step.device)
        return nets

    def model(self, done: int, steps: int) -> Model:
        """Return the model after `done` steps. A finished one is checked for a wrong mapping."""
        config, dataset, data = self._config, self._dataset, self._config.data
        nets, faults = self.generators(), []
        if done == steps:
            views = dataset.views(data.held_out, data.slices)
            framing = replace(
                dataset.framing,
                flip_vertical=data.flip_vertical,
                flip_horizontal=data.flip_horizontal,
            )
            faults = find_faults(nets, views, framing, data.slices, self._step.device)
            faults += self._step.method.doubts()
        flips = flip_axes(data.flip_horizontal, data.flip_vertical)
        card = ModelCard(
            method=config.method,
            generator=config.generator,
            slices=data.slices,
            swapped=config.swap,
            heads=self._step.method.heads,
            flip_axes=flips if config.flip_views else (),
            directions=tuple(nets),
            a=dataset.a.domain,
            b=dataset.b.domain,
            steps_done=done,
            steps_planned=steps,
            faults=tuple(faults),
        )
        detectors = {name: each for name, each in self._detectors.items() if name in nets}
        return Model(card, nets, detectors, fingerprints={"training": self._fingerprints})


def _channels(part: ImageSlices, which: slice) -> ImageSlices:
    return ImageSlices(Converted(part.image, lambda pixels: pixels[..., which]), part.slices)


def _some_parts(side: DomainImages, limit: int) -> list[ImageSlices]:
    parts = side.worth_drawing(side.parts)
    return [parts[index] for index in spread(len(parts), limit)]


def _scaled(side: DomainImages) -> Sequence[ImageSlices]:
    parts = _some_parts(side, _MAX_IMAGES)
    return [ImageSlices(Converted(image, side.domain.scale), filled) for image, filled in parts]


def _as_inputs(side: DomainImages, domain: Domain) -> Sequence[ImageSlices]:
    """Return images as the other `domain` would scale them, less those that it would refuse."""
    parts = []
    for image, filled in _some_parts(side, _MAX_OTHER_IMAGES):
        with suppress(UgacError):
            converted = Converted(image, domain.converter(sample(image, _VALUES_FOR_UNITS)))
            parts.append(ImageSlices(Converted(converted, domain.scale), filled))
    return parts
