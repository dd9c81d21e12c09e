"""How a data set is framed: whole objects on an empty background, or textures without an end.

A head is understood only as a whole, while any part of a slide stands for the rest. This decides
how much of an image a view holds, the scale of its layout, and which flips leave it plausible.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.augmentation import flip_axes
from ugac.data.foreground import border_of, outlines
from ugac.data.sampling import CROP_MULTIPLE, LARGE_SIDE, MIN_CROP, CropSampler, ImageSlices, Scale

_MAX_OBJECT_SIDE = 1024  # a larger image counts as a texture
_TEXTURE_SIDE = 256
_COARSE_SIDES = 64, 128  # the usual and the largest
_COARSE_OBJECT_SIDE = 52  # pixels across a large object in a coarse view
_INSPECTED = 48  # images of each domain
_MAX_BORDER_CONTENT = 0.15
_MIN_FILLING = 0.1  # of a large picture, by an object; less is a speck of tissue on a slide


@dataclass(frozen=True)
class Framing:
    side: int  # of a view: a square that holds a whole object, or a sample of a texture
    coarse_side: int  # of a view that is shrunk until only its layout is left
    objects: bool
    flip_vertical: bool = True
    flip_horizontal: bool = True

    @classmethod
    def of(cls, domains: Sequence[tuple[Sequence[ImageSlices], Scale]]) -> Self:
        shapes = [[part.image.shape[1:3] for part in parts] for parts, _ in domains]
        longer = max(median_low(map(max, each)) for each in shapes)
        shorter = min(median_low(map(min, each)) for each in shapes)
        if longer <= _MAX_OBJECT_SIDE:
            side = _rounded(longer + CROP_MULTIPLE - 1)
            samplers = (CropSampler(parts, side, scale, centred=True) for parts, scale in domains)
            views = [
                torch.cat([shrink(x, _COARSE_SIDES[0]) for x in sampler.spread(_INSPECTED)])
                for sampler in samplers
            ]
            masks = [outlines(each) for each in views]
            pictures = all(parts[0].image.shape[0] == 1 for parts, _ in domains)
            least = _MIN_FILLING if pictures and longer >= LARGE_SIDE else 0
            if all(border_of(m).mean() < _MAX_BORDER_CONTENT and m.mean() > least for m in masks):
                return cls(side, _coarse_side(side, masks), True, *_plausible_flips(views))
        side = _rounded(min(shorter, _TEXTURE_SIDE))
        return cls(side, min(side, _COARSE_SIDES[0]), False)

    @property
    def flip_axes(self) -> tuple[int, ...]:
        """Return the axes of N×C×H×W that may be flipped."""
        return flip_axes(self.flip_horizontal, self.flip_vertical)


def shrink(images: Tensor, side: int) -> Tensor:
    """Average square N×C×H×W images down to `side`, if they are larger."""
    if images.shape[-1] <= side:
        return images
    if images.shape[-1] % side:
        return F.adaptive_avg_pool2d(images, side)
    return F.avg_pool2d(images, images.shape[-1] // side)


def _rounded(side: float) -> int:
    return max(int(side) // CROP_MULTIPLE * CROP_MULTIPLE, MIN_CROP)


def _coarse_side(side: int, masks: Sequence[Tensor]) -> int:
    """Shrink less where the objects fill little of their images."""
    extents = [torch.maximum(m.amax(2).mean(2), m.amax(3).mean(2)).quantile(0.9) for m in masks]
    wanted = _COARSE_OBJECT_SIDE / max(*map(float, extents), 1e-3)
    return min(int(np.clip(_rounded(wanted), *_COARSE_SIDES)), side)


def _plausible_flips(views: Sequence[Tensor]) -> tuple[bool, bool]:
    """Allow the one flip, vertical or horizontal, that changes the images less."""
    both = torch.cat([each.mean(1, keepdim=True) for each in views])
    vertical, horizontal = ((both - both.flip(axis)).square().mean() for axis in (2, 3))
    return bool(vertical < horizontal), bool(vertical >= horizontal)
