"""The generators of pytorch-CycleGAN-and-pix2pix and of CUT, as `ugac import` rebuilds them."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.ggd import Estimate
from ugac.nets.generator import Generator, Slab
from ugac.nets.layers import AffineImageNorm
from ugac.nets.resnet import Norm, instance_norm, resnet
from ugac.utils.settings import Settings

# Batch norm comes as `affine` if it goes by each image, or else as `none`, folded into the weights.
NormName = Literal["instance", "affine", "none"]
_NORMS: dict[NormName, Norm] = {
    "instance": instance_norm,
    "affine": AffineImageNorm,
    "none": nn.Identity,
}
# Tiles estimate the image's statistics, and so differ from what the authors' code gives.
_UNTILED_PIXELS = 2**22


class ImportedResNetSettings(Settings):
    kind: Literal["imported-resnet"] = "imported-resnet"
    width: int = Field(ge=1, le=1024)
    blocks: int = Field(ge=1, le=32)
    norm: NormName
    blurs_down: bool
    blurs_up: bool

    def build(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        blurs = self.blurs_down, self.blurs_up
        network = resnet(source, target, self.width, self.blocks, blurs, _NORMS[self.norm], heads)
        network.untiled_pixels = _UNTILED_PIXELS
        return network


class ImportedUNetSettings(Settings):
    kind: Literal["imported-unet"] = "imported-unet"
    width: int = Field(ge=1, le=1024)
    levels: int = Field(ge=5, le=10)
    norm: NormName

    def build(self, source: Slab, target: Slab, *, heads: bool) -> Generator:
        return Pix2PixUNet(source, target, self)


class Pix2PixUNet(Generator):
    """Halves the size with each 4×4 convolution, and doubles it with each transposed one."""

    def __init__(self, source: Slab, target: Slab, settings: ImportedUNetSettings) -> None:
        super().__init__()
        norm, innermost = _NORMS[settings.norm], settings.levels - 1
        widths = [settings.width * min(2**level, 8) for level in range(settings.levels)]
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (outer, inner) in enumerate(pairwise((source.planes, *widths))):
            down = nn.Sequential(nn.Conv2d(outer, inner, 4, 2, 1))
            joined = inner if level == innermost else 2 * inner
            up = nn.Sequential(
                nn.ConvTranspose2d(joined, outer if level else target.planes, 4, 2, 1)
            )
            self.down.append(down.append(norm(inner)) if 0 < level < innermost else down)
            self.up.insert(0, up.append(norm(outer)) if level else up)
        self.stride = self.min_side = 2**settings.levels
        self.reach, self.untiled_pixels = 2 * self.stride, _UNTILED_PIXELS

    def forward(self, x: Tensor) -> Estimate:
        skips = [self.down[0](2 * x - 1)]
        for down in self.down[1:]:
            skips.append(down(F.leaky_relu(skips[-1], 0.2)))
        x = self.up[0](skips.pop().relu())
        for up in self.up[1:]:
            x = up(torch.cat([skips.pop(), x], 1).relu())
        return Estimate(0.5 + 0.5 * x.float().tanh())
