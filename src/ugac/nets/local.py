"""The generator of `ugac-plus`: a small residual U-Net that sees only a pixel's neighbourhood.

No layer uses statistics of the image or of the batch. So tiles agree with the whole image, and
training and inference behave alike.
"""

import math
from itertools import pairwise
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.ggd import Estimate, bounded_estimate
from ugac.nets.convolution import Conv
from ugac.nets.generator import Generator, Slab
from ugac.nets.layers import Blur, Enlarge
from ugac.utils.settings import Settings

_LOGIT_GAIN = 3
_PRIOR_GAIN = 4  # lets the prior move as far as it must within a short run


class LocalSettings(Settings):
    kind: Literal["local"] = "local"
    widths: tuple[Annotated[int, Field(ge=1, le=1024)], ...] = Field(
        (32, 64), min_length=1, max_length=4
    )
    """The channels of each level, for up to four levels."""
    blocks: tuple[Annotated[int, Field(ge=0, le=16)], ...] = (1, 2)
    """The residual blocks of each level."""

    @model_validator(mode="after")
    def _same_levels(self) -> Self:
        if len(self.widths) != len(self.blocks):
            raise ValueError("widths and blocks need one entry for each level")
        return self

    def build(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        if target.palette:
            return Classifier(source, target, self)
        return (Painter if source.palette else LocalUNet)(source, target, self, heads)


class HiddenConv(Conv):
    """A convolution from features to features, the kind of layer that Muon suits."""


def _normalize(x: Tensor) -> Tensor:
    """Divide each pixel by the root mean square of its channels."""
    # The gradients of `square` and `mean` would each take further passes over the map.
    mean_square = (x * x).sum(1, keepdim=True, dtype=torch.float32) / x.shape[1]
    return x * (mean_square + 1e-5).rsqrt().to(x.dtype)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = HiddenConv(width, width, 3, padding=1)
        self.second = HiddenConv(width, width, 3, padding=1)
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(F.silu(self.first(_normalize(x))))


class _UNet(Generator):
    """Works at half size and below, and gives `outputs` planes at full size."""

    def __init__(self, planes: int, outputs: int, settings: LocalSettings) -> None:
        super().__init__()
        widths = settings.widths
        self.down = nn.ModuleList(
            nn.Sequential(
                (HiddenConv if level else Conv)(inputs, width, 4, stride=2, padding=1),
                *(Block(width) for _ in range(settings.blocks[level])),
            )
            for level, (inputs, width) in enumerate(pairwise((planes, *widths)))
        )
        self.narrow = nn.ModuleList(HiddenConv(i, o, 1) for i, o in pairwise(widths[::-1]))
        self.enlarge = Enlarge()
        self.up = nn.ModuleList(Block(width) for width in widths[-2::-1])
        self.head = Conv(widths[0], 4 * outputs, 3, padding=1)
        with torch.no_grad():  # equal sub-kernels start without a checkerboard
            for parameter in self.head.parameters():
                parameter.copy_(parameter[::4].repeat_interleave(4, 0))

        self.tap_widths = [planes, *widths]
        self.stride = 2 ** len(widths)
        # In input pixels: a block reaches two cells of its level; a step down or up, one.
        cells = [2 ** (level + 1) for level in range(len(widths))]
        down = sum(
            cell * (2 * blocks + 1) for cell, blocks in zip(cells, settings.blocks, strict=True)
        )
        self.reach = down + sum(3 * cell for cell in cells[:-1]) + cells[0]

    def taps(self, x: Tensor) -> list[Tensor]:
        maps = [2 * x - 1]
        for level in self.down:
            maps.append(level(maps[-1]))
        return maps

    def outputs(self, x: Tensor) -> Tensor:
        _, *skips, features = self.taps(x)
        for narrow, block, skip in zip(self.narrow, self.up, skips[::-1], strict=True):
            features = block(self.enlarge(narrow(features)) + skip)
        return F.pixel_shuffle(self.head(F.silu(_normalize(features))), 2).float()


class LocalUNet(_UNet):
    """Full-size detail comes from the input, through a learned gain.

    The gain may be negative, so it serves a reversed contrast as well as a kept one.
    """

    def __init__(self, source: Slab, target: Slab, settings: LocalSettings, heads: bool) -> None:
        sizes = [target.planes, target.planes] + [target.slices] * (2 * heads)
        super().__init__(source.planes, sum(sizes), settings)
        self.slices, self.sizes = source.slices, sizes

    def forward(self, x: Tensor) -> Estimate:
        base, gain, *heads = self.outputs(x).contiguous().split(self.sizes, 1)

        grey = x.unflatten(1, (self.slices, -1)).mean(2)
        detail = grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)
        added = (gain.unflatten(1, (self.slices, -1)) * detail.unsqueeze(2)).flatten(1, 2)
        return bounded_estimate(0.5 + 0.5 * base + 2 * added, heads)


def _levels(labels: Slab) -> Tensor:
    """Return the palette in whole 255ths, which averaging the weights leaves alone."""
    return nn.Buffer(torch.tensor([[round(255 * x) for x in pixel] for pixel in labels.palette]))


class Painter(_UNet):
    """Makes a photo of a label map. It reads each pixel as the class with the nearest colour."""

    def __init__(self, source: Slab, target: Slab, settings: LocalSettings, heads: bool) -> None:
        sizes = [target.planes] + [1] * (2 * heads)
        super().__init__(len(source.palette), sum(sizes), settings)
        self.sizes, self.blur, self.reach = sizes, Blur(1), self.reach + 6
        self.palette = _levels(source)

    def classes(self, maps: Tensor) -> Tensor:
        """Return one plane for each class, which is one where a pixel has that class."""
        pixels = maps.permute(0, 2, 3, 1).unsqueeze(3)
        # In whole steps, so that rounding errors do not decide between two equally near colours.
        distances = ((255 * pixels).round() - self.palette).abs().sum(4)
        every = torch.arange(len(self.palette), device=maps.device)
        return (distances.argmin(3, keepdim=True) == every).to(maps.dtype).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Estimate:
        # `taps` doubles its input and subtracts one.
        base, *heads = self.outputs(0.5 + self.classes(x)).split(self.sizes, 1)
        # A discriminator would have it fake texture with a checkerboard and coloured fringes.
        grey = base.mean(1, keepdim=True)
        tint = F.avg_pool2d(F.avg_pool2d(base - grey, 2), 3, 1, 1, count_include_pad=False)
        tint = F.interpolate(tint, scale_factor=2.0, mode="bilinear")
        return bounded_estimate(0.5 + 0.5 * self.blur(grey) + 0.25 * tint, heads)


class Classifier(_UNet):
    """Makes a label map of a photo, which it reads at half size. σ is the chance of a wrong class.

    The likeliest class would seldom be a rare one. So a `prior` is added for the choice, which
    gives each class about the share that it has in real label maps.
    """

    def __init__(self, source: Slab, target: Slab, settings: LocalSettings) -> None:
        super().__init__(source.planes, len(target.palette), settings)
        self.palette = _levels(target)
        self.prior = nn.Parameter(torch.zeros(len(target.palette)))
        self.stride, self.reach = 2 * self.stride, 2 * self.reach + 2

    def logits(self, halved: Tensor) -> Tensor:
        return _LOGIT_GAIN * self.outputs(halved)

    def share_loss(self, logits: Tensor, shares: Tensor) -> Tensor:
        """Return a term whose gradient moves the prior toward these `shares` of the classes."""
        every = torch.arange(len(shares), device=shares.device)[:, None, None]
        chosen = (self._choose(logits.detach()) == every).float().mean((0, 2, 3))
        return (self.prior * (chosen - shares)).sum()

    def forward(self, x: Tensor, shifts: Tensor | float = 0) -> Estimate:
        """Classify, with any N×1×1×classes `shifts` of the prior."""
        logits = F.interpolate(self.logits(F.avg_pool2d(x, 2)), scale_factor=2.0, mode="bilinear")
        chosen = self._choose(logits, shifts)
        wrong = 1 - logits.softmax(1).gather(1, chosen)
        colours = (self.palette / 255)[chosen[:, 0]].permute(0, 3, 1, 2)
        # With β = 2, σ is α/√2.
        return Estimate(colours, math.sqrt(2) * wrong + 1e-6, torch.full_like(wrong, 2))

    def _choose(self, logits: Tensor, shifts: Tensor | float = 0) -> Tensor:
        scores = logits.permute(0, 2, 3, 1) + (_PRIOR_GAIN * self.prior + shifts)
        return scores.argmax(3).unsqueeze(1)
