"""The networks' convolution, with a faster weight gradient on CPUs that lack AVX-512.

There, PyTorch's channels-last kernel takes twice as long for a large map's weight gradient as for
its forward pass. Matrix products over a few rows of patches at a time stay in the cache.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SLOW_KERNEL = torch.backends.cpu.get_cpu_capability() == "AVX2"
_MIN_VALUES = 2**18  # in one image's map
_MIN_CHANNELS = 64
_PATCHES_IN_A_BAND = 1024


class Conv(nn.Conv2d):
    """A square convolution without groups or dilation."""

    def forward(self, x: Tensor) -> Tensor:
        if not (_SLOW_KERNEL and self._learns_from_large_map(x)):
            return super().forward(x)
        padding = int(self.padding[0])
        if self.padding_mode != "zeros":
            x, padding = F.pad(x, [padding] * 4, self.padding_mode), 0
        y: Tensor = _Banded.apply(x, self.weight, self.bias, self.stride[0], padding)
        return y

    def _learns_from_large_map(self, x: Tensor) -> bool:
        return (
            torch.is_grad_enabled()
            and self.weight.requires_grad
            and x.device.type == "cpu"
            and not torch.is_autocast_enabled("cpu")
            and min(self.in_channels, self.out_channels) >= _MIN_CHANNELS
            and self.kernel_size[0] > 1
            and x.numel() >= len(x) * _MIN_VALUES
        )


class _Banded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding, ctx.biased = stride, padding, bias is not None
        return F.conv2d(x, weight, bias, stride, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        geometry = [ctx.stride] * 2, [ctx.padding] * 2, [1, 1], False, [0, 0], 1
        of_x, _, _ = torch.ops.aten.convolution_backward(
            gradient, x, weight, None, *geometry, [True, False, False]
        )
        of_weight = _weight_gradient(gradient, x, weight.shape[-1], ctx.stride, ctx.padding)
        of_bias = gradient.sum((0, 2, 3)) if ctx.biased else None
        return of_x, of_weight.permute(0, 3, 1, 2), of_bias, None, None


# An operator, so that the compiler does not unroll the loops.
@torch.library.custom_op("ugac::weight_gradient", mutates_args=())
def _weight_gradient(gradient: Tensor, x: Tensor, side: int, stride: int, padding: int) -> Tensor:
    total = _zero_gradient(gradient, x, side, stride, padding)
    rows = max(1, _PATCHES_IN_A_BAND // gradient.shape[3])
    for image, of_image in zip(x.permute(0, 2, 3, 1), gradient.permute(0, 2, 3, 1), strict=True):
        padded = F.pad(image, [0, 0, *[padding] * 4]).contiguous()
        patches = padded.unfold(0, side, stride).unfold(1, side, stride).permute(0, 1, 3, 4, 2)
        for band, of_band in zip(patches.split(rows), of_image.split(rows), strict=True):
            total.flatten(1).addmm_(of_band.flatten(0, 1).T, band.reshape(-1, total[0].numel()))
    return total


@_weight_gradient.register_fake
def _zero_gradient(gradient: Tensor, x: Tensor, side: int, stride: int, padding: int) -> Tensor:
    return x.new_zeros(gradient.shape[1], side, side, x.shape[1])
