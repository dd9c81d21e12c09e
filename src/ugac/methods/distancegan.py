"""DistanceGAN (Benaim and Wolf, 2017): images that are far apart stay far apart."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ugac.data.framing import shrink
from ugac.methods.base import (
    Batch,
    BidirectionalMethod,
    NetworkSpec,
    Preparation,
    Preset,
    Size,
    Tensors,
)
from ugac.methods.baseline import Baseline, authors_setup
from ugac.utils.errors import UgacError
from ugac.utils.settings import Settings

_SAMPLED = 64  # windows of each domain
_MIN_DEVIATION = 1e-3  # two images have a single distance


class DistanceLoss(Settings):
    distance_weight: NonNegativeFloat = 1.0
    """The weight of the distance-preservation loss."""
    self_distance: bool = False
    """Whether to compare the halves of each image, which also works with a batch of 1."""


class DistanceGan(Baseline, BidirectionalMethod):
    Loss = DistanceLoss
    searched = ("distance_weight",)
    discriminator_weight = 0.5
    moments: Tensor  # a row for A and one for B: the real distances' mean and deviation

    def __init__(self, spec: NetworkSpec, loss: DistanceLoss) -> None:
        super().__init__(spec)
        if spec.batch < 2 and not loss.self_distance:
            raise UgacError(
                "distancegan compares the images of a batch. "
                "Raise data.batch to 2, or set loss.self_distance=true."
            )
        self.loss, self._crop = loss, spec.crop
        self.register_buffer("moments", torch.tensor([[0.0, 1.0], [0.0, 1.0]]))

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return authors_setup(size) | {"data.batch": 4 if size == "small" else 2}

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return super().defaults_for_thumbnails(size) | {
            "loss.distance_weight": 0.04,
            "data.batch": 2,
        }

    def prepare(self, given: Preparation) -> None:
        for row, name in zip(self.moments, "ab", strict=True):
            images = given.sample(name, _SAMPLED, lambda windows: shrink(windows, self._crop))
            deviation, mean = torch.std_mean(self._distances(images), correction=0)
            row.copy_(torch.stack([mean, deviation.clamp_min(_MIN_DEVIATION)]))

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        to_b = self._standardized(batch.a, 0) - self._standardized(out["fake_b"], 1)
        to_a = self._standardized(batch.b, 1) - self._standardized(out["fake_a"], 0)
        return {
            "distance": self.loss.distance_weight * (to_b.abs().mean() + to_a.abs().mean()),
            "adversarial": self.adversarial_loss(out),
        }

    def _standardized(self, images: Tensor, domain: int) -> Tensor:
        return (self._distances(images) - self.moments[domain, 0]) / self.moments[domain, 1]

    def _distances(self, images: Tensor) -> Tensor:
        if self.loss.self_distance:
            top, bottom = images.chunk(2, 2)
            return (top - bottom).abs().mean((1, 2, 3))
        rows = [(images[i + 1 :] - images[i]).abs().mean((1, 2, 3)) for i in range(len(images) - 1)]
        return torch.cat(rows)
