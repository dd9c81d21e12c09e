"""The discriminator: one score for each 70×70 patch."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ugac.nets.generator import Slab
from ugac.settings import Settings


class PatchGANSettings(Settings):
    width: int = Field(64, ge=1, le=256)
    norm: Literal["instance", "batch"] = "instance"


class PatchGAN(nn.Module):
    """Maps N×planes×H×W in [0, 1] to N×1×(H/8 − 2)×(W/8 − 2) float32 scores."""

    def __init__(self, slab: Slab, settings: PatchGANSettings) -> None:
        super().__init__()
        self.uses_batch = settings.norm == "batch"
        w = settings.width
        layers: list[nn.Module] = [nn.Conv2d(slab.planes, w, 4, 2, 1), nn.LeakyReLU(0.2)]
        for stride in (2, 2, 1):
            layers.append(nn.Conv2d(w, 2 * w, 4, stride, 1, bias=False))
            w *= 2
            # One group per channel is instance norm, and keeps the channels-last layout.
            layers.append(
                nn.BatchNorm2d(w) if self.uses_batch else nn.GroupNorm(w, w, affine=False)
            )
            layers.append(nn.LeakyReLU(0.2))
        self.layers = nn.Sequential(*layers, nn.Conv2d(w, 1, 4, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(2 * x - 1).float()

    def fooling_loss(self, fake: Tensor) -> Tensor:
        """Return the generator's least-squares loss."""
        return (self(fake) - 1).square().mean()

    def judging_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        """Return the discriminator's least-squares loss, unhalved."""
        if self.uses_batch:
            real_scores, fake_scores = self(real), self(fake)
        else:
            real_scores, fake_scores = self(torch.cat([real, fake])).chunk(2)
        return (real_scores - 1).square().mean() + fake_scores.square().mean()
