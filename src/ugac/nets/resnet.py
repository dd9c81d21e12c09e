"""The baselines' generators: a few steps down, residual blocks, and as many steps up.

They normalize by statistics of the whole image.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from ugac.ggd import Estimate, bounded_estimate
from ugac.nets.convolution import Conv
from ugac.nets.generator import Generator, Slab
from ugac.nets.layers import Blur, Enlarge, ImageNorm, Initialization, LayerNorm, initialize
from ugac.nets.shrunken import ShrinkableSettings

Norm = Callable[[int], nn.Module]  # makes a layer for so many channels


def instance_norm(channels: int) -> nn.Module:
    return ImageNorm()


class ResNetSettings(ShrinkableSettings):
    """The generator of CycleGAN, or, antialiased, that of CUT."""

    kind: Literal["resnet"] = "resnet"
    width: int = Field(64, ge=1, le=256)
    """The channels of the first level."""
    levels: int = Field(2, ge=1, le=2)
    """How often the image is halved before the residual blocks."""
    blocks: int = Field(9, ge=1, le=32)
    """The number of residual blocks."""
    antialiased: bool = False
    """Whether to blur when resampling, as CUT does."""
    init: Initialization = "normal"
    """The weight initialization."""

    def network(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        blurs = self.antialiased, self.antialiased
        network = resnet(
            source, target, self.width, self.blocks, blurs, instance_norm, heads, self.levels
        )
        initialize(network, self.init)
        return network


def resnet(
    source: Slab,
    target: Slab,
    w: int,
    blocks: int,
    blurs: tuple[bool, bool],
    norm: Norm,
    heads: bool,
    levels: int = 2,
) -> Generator:
    """Build it at width `w`. `blurs` says whether the way down, and up, is antialiased."""
    encoder = [nn.ReflectionPad2d(3), *_activated(Conv(source.planes, w, 7), norm)]
    tapped, decoder, widths = [0], [], [w << level for level in range(levels)]
    for width in widths:
        tapped.append(len(encoder))
        encoder += _activated(Conv(width, 2 * width, 3, 1 if blurs[0] else 2, 1), norm)
        if blurs[0]:
            encoder.append(Blur(2))
    tapped += [len(encoder), len(encoder) + min(blocks - 1, 4)]  # blocks 1 and 5
    encoder += [ResidualBlock(w << levels, norm) for _ in range(blocks)]
    for width in reversed(widths):
        if blurs[1]:
            decoder += [Enlarge(), Blur(1)]
            decoder += _activated(Conv(2 * width, width, 3, padding=1), norm)
        else:
            decoder += _activated(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1), norm)
    return EncoderDecoder(source, encoder, tapped, decoder, w, target, heads, blocks)


class UnitSettings(ShrinkableSettings):
    """One domain's encoder followed by the other's decoder, as UNIT builds them."""

    kind: Literal["unit"] = "unit"
    width: int = Field(64, ge=1, le=256)
    """The channels of the first level."""
    blocks: int = Field(4, ge=1, le=16)
    """The residual blocks of the encoder, and of the decoder."""

    def network(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        w = self.width
        encoder = [nn.ReflectionPad2d(3), *_activated(Conv(source.planes, w, 7))]
        tapped = [0]
        for width in (w, 2 * w):
            tapped.append(len(encoder))
            encoder += _activated(_reflecting(width, 2 * width, 4, stride=2))
        encoder += [ResidualBlock(4 * w) for _ in range(self.blocks)]
        tapped.append(len(encoder) - 1)
        decoder: list[nn.Module] = [ResidualBlock(4 * w) for _ in range(self.blocks)]
        for width in (2 * w, w):
            decoder += [Enlarge(), _reflecting(2 * width, width, 5), LayerNorm(width), nn.ReLU()]
        blocks = 2 * self.blocks
        network = EncoderDecoder(source, encoder, tapped, decoder, w, target, heads, blocks)
        initialize(network, "kaiming")
        return network


def _reflecting(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Conv:
    return Conv(inputs, outputs, kernel, stride, (kernel - 1) // 2, padding_mode="reflect")


def _activated(
    convolution: Conv | nn.ConvTranspose2d, norm: Norm = instance_norm
) -> list[nn.Module]:
    return [convolution, norm(convolution.out_channels), nn.ReLU(inplace=True)]


class ResidualBlock(nn.Module):
    def __init__(self, width: int, norm: Norm = instance_norm) -> None:
        super().__init__()
        self.out_channels = width
        self.layers = nn.Sequential(
            *_activated(_reflecting(width, width, 3), norm),
            _reflecting(width, width, 3),
            norm(width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class EncoderDecoder(Generator):
    """Works on [−1, 1] inside, and ends in a 7×7 convolution and tanh."""

    stride = 4
    min_side = 8  # a single cell cannot be reflected

    def __init__(
        self,
        source: Slab,
        encoder: Sequence[nn.Module],
        tapped: Collection[int],
        decoder: Sequence[nn.Module],
        width: int,
        target: Slab,
        heads: bool,
        blocks: int,
    ) -> None:
        super().__init__()
        self.encoder = nn.Sequential(*encoder)
        self.sizes = [target.planes] + [target.slices] * (2 * heads)
        self.decoder = nn.Sequential(*decoder, _reflecting(width, sum(self.sizes), 7))
        self.tapped = sorted(set(tapped))
        self.tap_widths = [getattr(encoder[i], "out_channels", source.planes) for i in self.tapped]
        self.reach = 8 * blocks + 24

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(2 * x - 1)

    def decode(self, code: Tensor) -> Estimate:
        raw, *heads = self.decoder(code).float().split(self.sizes, 1)
        return bounded_estimate(0.5 + 0.5 * raw.tanh(), heads)

    def forward(self, x: Tensor) -> Estimate:
        return self.decode(self.encode(x))

    def taps(self, x: Tensor) -> list[Tensor]:
        x, maps = 2 * x - 1, []
        for index in range(self.tapped[-1] + 1):
            x = self.encoder[index](x)
            if index in self.tapped:
                maps.append(x)
        return maps
