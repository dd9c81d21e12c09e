"""The paper's generator: a cascade of residual U-Nets, the last with one head or three."""

import copy
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, Self, cast

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.ggd import MIN_ALPHA, Estimate, bounded_estimate
from ugac.nets.convolution import Conv
from ugac.nets.generator import Generator, Slab
from ugac.nets.layers import ChannelDropout
from ugac.nets.shrunken import ShrinkableSettings


class CascadeSettings(ShrinkableSettings):
    kind: Literal["cascade"] = "cascade"
    width: int = Field(64, ge=1, le=256)
    """The channels of the first level."""
    length: int = Field(2, ge=1, le=8)
    """The number of U-Nets in the cascade."""
    levels: int = Field(4, ge=1, le=4)
    """How often each U-Net halves the image."""
    transposed: bool = False
    """Whether to upsample with transposed convolutions instead of bilinearly."""
    dropout: float = Field(0.05, ge=0, lt=1)
    """The probability of channel dropout."""
    least_alpha: float = Field(MIN_ALPHA, gt=0)
    """The lower bound of the predicted scale α."""

    def network(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        return Cascade(source, target, self, heads)


def _unit(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        Conv(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class ResConv(nn.Module):
    def __init__(self, inputs: int, middle: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _unit(inputs, middle),
            _unit(middle, middle),
            _unit(middle, outputs),
            ChannelDropout(dropout),
        )
        self.bypass = _unit(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.bypass(x)


class Bilinear(nn.Module):
    """Doubles the size with aligned corners, as two matrix products.

    `interpolate` scatters its gradient with atomic adds, whose order differs from run to run.
    """

    # For a tile, by axis: how far along the image it starts, and the image's size, in full pixels.
    frame: tuple[tuple[int, int], ...] | None = None

    def __init__(self, cell: int = 1) -> None:
        super().__init__()
        self.cell = cell  # full pixels to each one of its input

    def forward(self, x: Tensor) -> Tensor:
        def weights(size: int, axis: int) -> Tensor:
            start, total = (n / self.cell for n in self.frame[axis]) if self.frame else (0, size)
            places = torch.arange(2 * size, device=x.device, dtype=torch.float32)
            targets = (places * (total - 1) - start) / (2 * total - 1)
            distances = targets.clamp(0, size - 1)[:, None] - torch.arange(size, device=x.device)
            return (1 - distances.abs()).clamp_min(0)

        n, channels, height, width = x.shape
        taller = weights(height, 0).expand(n, -1, -1) @ x.permute(0, 2, 3, 1).flatten(2)
        wider = weights(width, 1).expand(2 * n * height, -1, -1) @ taller.view(-1, width, channels)
        return wider.view(n, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class Up(nn.Module):
    def __init__(self, width: int, outputs: int, cell: int, settings: CascadeSettings) -> None:
        super().__init__()
        self.enlarge = (
            nn.ConvTranspose2d(width, width, 2, 2) if settings.transposed else Bilinear(cell)
        )
        self.block = ResConv(2 * width, width, outputs, settings.dropout)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return self.block(torch.cat([skip, self.enlarge(x)], 1))


class UNet(nn.Module):
    """`forward` returns the features that the heads read."""

    def __init__(self, inputs: int, settings: CascadeSettings) -> None:
        super().__init__()
        self.widths = widths = [settings.width << level for level in range(settings.levels)]
        self.down = nn.ModuleList(
            ResConv(i, o, o, settings.dropout) for i, o in pairwise((inputs, *widths, widths[-1]))
        )
        self.up = nn.ModuleList(
            Up(i, o, 2 ** (settings.levels - level), settings)
            for level, (i, o) in enumerate(pairwise((*widths[::-1], widths[0])))
        )

    def encode(self, x: Tensor, levels: int) -> list[Tensor]:
        maps: list[Tensor] = []
        for level in range(levels):
            maps.append(self.down[level](F.max_pool2d(maps[-1], 2) if maps else x))
        return maps

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encode(x, len(self.down))
        for block, skip in zip(self.up, skips[::-1], strict=True):
            x = block(x, skip)
        return x


class Cascade(Generator):
    """Each U-Net but the last proposes a correction that is added to the input: U₂(U₁(x) + x)."""

    stride = 16
    reach = 256  # less than it can see, but what lies beyond has all but no weight
    mixes_batch = True

    def __init__(self, source: Slab, target: Slab, settings: CascadeSettings, heads: bool) -> None:
        super().__init__()
        w = settings.width
        self.heads = heads
        self.least_alpha = settings.least_alpha
        self.corrections = nn.ModuleList(
            nn.Sequential(UNet(source.planes, settings), Conv(w, source.planes, 1))
            for _ in range(settings.length - 1)
        )
        self.last = UNet(source.planes, settings)
        self.tap_widths = [source.planes, *self.last.widths]
        self.mean = Conv(w, target.planes, 1)
        if heads:
            self.scale, self.shape = (
                nn.Sequential(Conv(w, 2 * w, 1), Conv(2 * w, target.slices, 1)) for _ in range(2)
            )

    def for_tiles(self, sample: Callable[[], Tensor]) -> Self:
        return copy.deepcopy(self)

    def place_tile(self, corner: tuple[int, int], image_size: tuple[int, int]) -> None:
        """Upsampling with aligned corners depends on the size of the whole image."""
        for layer in self.modules():
            if isinstance(layer, Bilinear):
                layer.frame = tuple(zip(corner, image_size, strict=True))

    def taps(self, x: Tensor) -> list[Tensor]:
        first = cast(nn.Sequential, self.corrections[0])[0] if self.corrections else self.last
        return [2 * x - 1, *cast(UNet, first).encode(x, len(self.tap_widths) - 1)]

    def forward(self, x: Tensor) -> Estimate:
        refined = x
        for correction in self.corrections:
            refined = correction(refined) + x
        features = self.last(refined)
        heads = [self.scale(features), self.shape(features)] if self.heads else []
        return bounded_estimate(self.mean(features), heads, self.least_alpha)
