"""Teaching generators a rough first mapping: a tone curve that keeps or reverses contrast."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.domain import EMPTY_LEVEL, Direction
from ugac.training.checkup import Checkup
from ugac.training.config import RunConfig
from ugac.training.optimizer import Optimizer
from ugac.training.step import Step

Contrast = Literal["kept", "reversed"]

LESSON_STEPS = 60
_TONES = 256
_LESSON_NOISE = 0.03


def teach(step: Step, contrast: Contrast, checkup: Checkup, config: RunConfig) -> None:
    """Fit the generators to the curve that gives each pixel the real tone of its rank."""
    nets, device = step.method.translators(), step.device
    targets = lessons(contrast, checkup, config.data.slices)
    optimizer = Optimizer(step.method.generators, config.optimizer, step.dtype, step.world)
    draws = torch.Generator().manual_seed(config.seed + step.world.rank)
    batch = config.data.share(step.world.size)
    for done in range(LESSON_STEPS):
        losses = []
        for name, net in nets.items():
            chosen = torch.randint(len(targets[name]), (batch,), generator=draws)
            source = checkup.sources[name][chosen]
            source += _LESSON_NOISE * torch.randn(source.shape, generator=draws)
            with step.autocast():
                made = net(source.to(device)).mean
            losses.append(F.l1_loss(made, targets[name][chosen].to(device)))
        rate = min((done + 1) / 5, 1) * (1 - done / LESSON_STEPS)
        optimizer.minimize(torch.stack(losses).sum(), torch.tensor(rate, device=device))


def lessons(contrast: Contrast, checkup: Checkup, slices: int) -> dict[Direction, Tensor]:
    """Return what the checkup's sources become under a contrast's tone curve."""
    return {name: _lesson(name, contrast, checkup, slices) for name in checkup.sources}


def _lesson(direction: Direction, contrast: Contrast, checkup: Checkup, slices: int) -> Tensor:
    source, real = (
        windows[direction].unflatten(1, (slices, -1)).movedim(2, -1)
        for windows in (checkup.sources, checkup.targets)
    )
    grey = source.mean(-1)
    if contrast == "kept":
        return _planes(_by_rank(grey, real))
    # From fluorescence to bright field, the background turns too. From T1 to T2, air stays dark.
    curves = [_by_rank(-grey, real)]
    inside, real_inside = _within_outline(grey), _within_outline(real.mean(-1))
    if inside.any() and real_inside.any():
        curves.append(_by_rank(grey, real))
        curves[1][inside] = _by_rank(-grey[inside], real[real_inside])
    return min(map(_planes, curves), key=checkup.distances[direction])


def _by_rank(values: Tensor, real: Tensor) -> Tensor:
    """Give each value the mean colour of the real pixels whose grey has its rank."""
    pixels = real.flatten(0, -2)
    in_order = pixels[pixels.mean(1).argsort(stable=True)]
    tones = torch.stack([part.mean(0) for part in in_order.tensor_split(min(_TONES, len(pixels)))])
    values, ordered = values.contiguous(), values.flatten().sort().values
    ranks = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return tones[ranks * len(tones) // (2 * len(ordered))]


def _planes(slabs: Tensor) -> Tensor:
    return slabs.movedim(-1, 2).flatten(1, 2)


def _within_outline(grey: Tensor) -> Tensor:
    from scipy import ndimage

    in_plane = np.ones((1, 1, 3, 3), bool)
    solid = np.array(
        [ndimage.binary_fill_holes(plane) for plane in grey.flatten(0, 1) > EMPTY_LEVEL]
    )
    return torch.from_numpy(ndimage.minimum_filter(solid.reshape(grey.shape), footprint=in_plane))
