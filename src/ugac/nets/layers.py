"""Resampling, normalization, dropout and initialization that several networks use."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Initialization = Literal["uniform", "normal", "xavier", "kaiming"]

_DRAWS: ContextVar[np.random.RandomState | None] = ContextVar("draws", default=None)


class Enlarge(nn.Module):
    """Repeats each pixel 2×2."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return F.interpolate(x, scale_factor=2.0)
        # Compiled, `interpolate` scatters its gradient with atomic adds, in no fixed order.
        n, channels, height, width = x.shape
        cells = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        return cells.reshape(n, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)


class Blur(nn.Module):
    """Filters with [1, 2, 1] / 4 along both axes.

    At stride 2 it halves the size without aliasing. After `Enlarge`, at stride 1, it completes
    bilinear upsampling with unaligned corners.
    """

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        taps = (2 - torch.arange(-1, 2, device=x.device).abs()).to(x.dtype) / 4
        kernel = taps.outer(taps).repeat(x.shape[1], 1, 1, 1)
        padded = F.pad(x, (1, 1, 1, 1), "reflect")
        return F.conv2d(padded, kernel, stride=self.stride, groups=x.shape[1])


class ImageNorm(nn.Module):
    """Standardizes each channel of each image: instance norm.

    PyTorch's own kernels for it leave the channels-last layout, or take ten times as long in it.
    """

    axes: tuple[int, ...] = (2, 3)

    def __init__(self) -> None:
        super().__init__()
        self.pinning = False
        self.pinned: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.pinned:
            return (x - self.pinned[0]) * self.pinned[1]
        axes = (0, *self.axes) if self.pinning else self.axes
        # The gradient of `mean` would leave the layout too; that of `sum` is a view.
        wide, count = x.float(), math.prod([x.shape[axis] for axis in axes])
        mean = wide.sum(axes, keepdim=True) / count
        centred = wide - mean
        scale = ((centred * centred).sum(axes, keepdim=True) / count + 1e-5).rsqrt()
        if self.pinning:
            self.pinned = mean, scale
        return (centred * scale).to(x.dtype)


class AffineImageNorm(ImageNorm):
    """Then scales and shifts each channel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width, 1, 1))
        self.bias = nn.Parameter(torch.zeros(width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias.to(x.dtype), super().forward(x), self.weight.to(x.dtype))


class LayerNorm(AffineImageNorm):
    """Standardizes each image as a whole."""

    axes = (1, 2, 3)


class ChannelDropout(nn.Dropout2d):
    """Channel dropout that also acts outside training, within `seeded_dropout`."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training or (draws := _DRAWS.get()) is None:
            return super().forward(x)
        kept = torch.from_numpy(draws.random_sample((x.shape[1], 1, 1)) >= self.p)
        return x * (kept.to(x) / (1 - self.p))


@contextmanager
def seeded_dropout(seed: int) -> Iterator[None]:
    """Have one pass drop the channels that `seed` picks, whatever the image, batch or tile."""
    token = _DRAWS.set(np.random.RandomState(seed))
    try:
        yield
    finally:
        _DRAWS.reset(token)


@torch.no_grad()
def initialize(network: nn.Module, scheme: Initialization) -> None:
    """Redraw the weights of convolutions and linear layers; `uniform` keeps PyTorch's."""
    for layer in network.modules():
        if scheme == "uniform" or not isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            continue
        if scheme == "normal":
            nn.init.normal_(layer.weight, std=0.02)
        elif scheme == "xavier":
            nn.init.xavier_normal_(layer.weight, gain=0.02)
        else:
            nn.init.kaiming_normal_(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()
