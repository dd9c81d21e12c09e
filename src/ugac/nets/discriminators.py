"""Discriminators, which score patches of an image, and their least-squares losses."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.nets.convolution import Conv
from ugac.nets.generator import Slab
from ugac.nets.layers import Blur, ImageNorm, Initialization, initialize
from ugac.utils.settings import Settings


class Discriminator(nn.Module):
    """Maps N×planes×H×W in [0, 1] to float32 maps of scores, one map for each of its scales."""

    mixes_batch = False

    def loss(self, images: Tensor, target: Tensor | float) -> Tensor:
        """Return the mean squared distance of the scores from `target`, summed over scales."""
        return _least_squares(self(images), target)

    def discriminator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        """Return the discriminator's own loss, unhalved."""
        if self.mixes_batch:
            return self.loss(real, 1) + self.loss(fake, 0)
        halves = [scores.chunk(2) for scores in self(torch.cat([real, fake]))]
        return _least_squares([h[0] for h in halves], 1) + _least_squares([h[1] for h in halves], 0)


def _least_squares(maps: list[Tensor], target: Tensor | float) -> Tensor:
    first, *others = ((scores - target).square().mean() for scores in maps)
    return sum(others, first)


class PatchGANSettings(Settings):
    kind: Literal["patchgan"] = "patchgan"
    width: int = Field(64, ge=1, le=256)
    """The channels of the first layer."""
    layers: int = Field(3, ge=1, le=3)
    """The layers that halve the image. One, two and three give patches of 16, 34 and 70 pixels."""
    norm: Literal["instance", "batch", "none"] = "instance"
    """The normalization layer."""
    antialiased: bool = False
    """Whether to blur when downsampling, as CUT does."""
    init: Initialization = "uniform"
    """The weight initialization."""

    def build(self, slab: Slab, side: int) -> Discriminator:
        return PatchGAN(slab, self)


class PatchGAN(Discriminator):
    """With three layers, one score for each 70×70 patch: (H/8 − 2)×(W/8 − 2) of them."""

    def __init__(self, slab: Slab, settings: PatchGANSettings) -> None:
        super().__init__()
        self.mixes_batch = settings.norm == "batch"
        w, plain = settings.width, settings.norm == "none"
        # CUT's variant strides in a blur after the activation.
        stride, blur = (1, [Blur(2)]) if settings.antialiased else (2, [])
        layers = [Conv(slab.planes, w, 4, stride, 1), nn.LeakyReLU(0.2), *blur]
        for halves in [True] * (settings.layers - 1) + [False]:
            layers.append(Conv(w, 2 * w, 4, stride if halves else 1, 1, bias=plain))
            w *= 2
            if not plain:
                layers.append(nn.BatchNorm2d(w) if self.mixes_batch else ImageNorm())
            layers += [nn.LeakyReLU(0.2), *(blur if halves else [])]
        self.layers = nn.Sequential(*layers, Conv(w, 1, 4, 1, 1))
        initialize(self, settings.init)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.layers(2 * x - 1).float()]


class MultiScaleSettings(Settings):
    kind: Literal["multiscale"] = "multiscale"
    width: int = Field(64, ge=1, le=256)
    """The channels of the first layer."""

    def build(self, slab: Slab, side: int) -> Discriminator:
        return MultiScale(slab, self.width, sum(side >= least for least in (16, 32, 64)))


class MultiScale(Discriminator):
    """UNIT's: a network without normalization for each halving of the image that leaves a score."""

    def __init__(self, slab: Slab, width: int, scales: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList()
        for _ in range(scales):
            layers, inputs = nn.Sequential(), slab.planes
            for outputs in (width, 2 * width, 4 * width, 8 * width):
                layers.append(Conv(inputs, outputs, 4, 2, 1, padding_mode="reflect"))
                layers.append(nn.LeakyReLU(0.2))
                inputs = outputs
            self.scales.append(layers.append(Conv(inputs, 1, 1)))
        initialize(self, "normal")

    def forward(self, x: Tensor) -> list[Tensor]:
        x = 2 * x - 1
        maps: list[Tensor] = []
        for scale in self.scales:
            x = F.avg_pool2d(x, 3, 2, 1, count_include_pad=False) if maps else x
            maps.append(scale(x).float())
        return maps
