"""The generator of `ugac-plus`: a small residual U-Net that sees only a pixel's neighbourhood.

No layer uses statistics of the image or of the batch. So tiles agree with the whole image, and
training and inference behave alike.
"""

from itertools import pairwise
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.ggd import Estimate, bounded_estimate
from ugac.nets.convolution import Conv
from ugac.nets.generator import Generator, Slab
from ugac.nets.layers import Enlarge
from ugac.utils.settings import Settings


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
        return LocalUNet(source, target, self, heads)


class HiddenConv(Conv):
    """A convolution from features to features, the kind of layer that Muon suits."""


def _normalize(x: Tensor) -> Tensor:
    """Divide each pixel by the root mean square of its channels."""
    mean_square = x.square().mean(1, keepdim=True, dtype=torch.float32)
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


class LocalUNet(Generator):
    """Works at half size and below. Full-size detail comes from the input, through a learned gain.

    The gain may be negative, so it serves a reversed contrast as well as a kept one.
    """

    def __init__(self, source: Slab, target: Slab, settings: LocalSettings, heads: bool) -> None:
        super().__init__()
        widths = settings.widths
        self.slices = source.slices
        self.down = nn.ModuleList(
            nn.Sequential(
                (HiddenConv if level else Conv)(inputs, width, 4, stride=2, padding=1),
                *(Block(width) for _ in range(settings.blocks[level])),
            )
            for level, (inputs, width) in enumerate(pairwise((source.planes, *widths)))
        )
        self.narrow = nn.ModuleList(HiddenConv(i, o, 1) for i, o in pairwise(widths[::-1]))
        self.enlarge = Enlarge()
        self.up = nn.ModuleList(Block(width) for width in widths[-2::-1])
        self.sizes = [target.planes, target.planes] + [target.slices] * (2 * heads)
        self.head = Conv(widths[0], 4 * sum(self.sizes), 3, padding=1)
        with torch.no_grad():  # equal sub-kernels start without a checkerboard
            for parameter in self.head.parameters():
                parameter.copy_(parameter[::4].repeat_interleave(4, 0))

        self.tap_widths = [source.planes, *widths]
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

    def forward(self, x: Tensor) -> Estimate:
        _, *skips, features = self.taps(x)
        for narrow, block, skip in zip(self.narrow, self.up, skips[::-1], strict=True):
            features = block(self.enlarge(narrow(features)) + skip)
        outputs = F.pixel_shuffle(self.head(F.silu(_normalize(features))), 2).float()
        base, gain, *heads = outputs.split(self.sizes, 1)

        grey = x.unflatten(1, (self.slices, -1)).mean(2)
        detail = grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)
        added = (gain.unflatten(1, (self.slices, -1)) * detail.unsqueeze(2)).flatten(1, 2)
        return bounded_estimate(0.5 + 0.5 * base + 2 * added, heads)
