"""Test-time augmentation and Monte Carlo dropout: several passes, and their disagreement."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ugac import ggd
from ugac.inference.maps import Maps
from ugac.io.arrays import Pixels
from ugac.nets.generator import Generator
from ugac.nets.layers import seeded_dropout

_NOISE_PERIOD = 256
_NOISE_STRIDE = 37, 101  # each further pair of views meets the pattern moved by this
_NOISE = 0.02
_MIRROR = (3,)


@dataclass(frozen=True)
class TestTimeAugmentation:
    """The views of its input that a model gets. None is random, so results repeat.

    With `flip_axes`, the translation is the mean of the first two views. Otherwise it is the first
    one, since a mean would blur a photo's invented texture. Further views, which gain a little
    noise, bear only on the epistemic deviation.
    """

    flip_axes: tuple[int, ...] = ()
    passes: int = 1
    dropout: bool = False  # the epistemic part comes from so many passes with dropout instead
    slices: int = 1  # that the generator reads and writes at once

    def translation(self, generator: Generator, batch: Tensor, corner: tuple[int, int]) -> Tensor:
        """Return the image alone, in as few passes as that takes."""
        views = range(2 if self.flip_axes else 1)
        means = [self._view(generator, batch, corner, index).image for index in views]
        return sum(means[1:], means[0]) / len(means)

    def estimate(
        self, generator: Generator, batch: Tensor, corner: tuple[int, int]
    ) -> Maps[Tensor]:
        """Return `image`, the deviations `aleatoric` and `epistemic`, and any `alpha` and `beta`.

        All but `image` have one plane for each slice.
        """
        first = self._view(generator, batch, corner, 0)
        image = first.image
        # Sums of differences from the first pass, which keep their digits.
        total, squares = torch.zeros_like(first.image), torch.zeros_like(first.image)
        for index in range(0 if self.dropout else 1, self.passes):
            if self.dropout:
                with seeded_dropout(index):
                    change = self._view(generator, batch, corner, 0).image - first.image
            else:
                change = self._view(generator, batch, corner, index).image - first.image
                if index == 1 and self.flip_axes:
                    image = image + change / 2
            total, squares = total + change, squares + change.square()
        shift = total / self.passes
        variance = (squares / self.passes - shift.square()).clamp_min(0)
        # Detached, since the root's slope is infinite where the passes agree.
        epistemic = variance.detach().unflatten(1, (self.slices, -1)).mean(2).sqrt()

        if self.dropout and self.flip_axes:
            image = self.translation(generator, batch, corner)
        if first.alpha is None or first.beta is None:
            aleatoric = torch.zeros_like(epistemic)
        else:
            aleatoric = ggd.variance(first.alpha, first.beta).sqrt()
        return replace(first, image=image, aleatoric=aleatoric, epistemic=epistemic)

    def _view(
        self, generator: Generator, batch: Tensor, corner: tuple[int, int], index: int
    ) -> Maps[Tensor]:
        """Views come in pairs, of which the second is flipped, and loses what the first gains."""
        pair, second = divmod(index, 2)
        if pair:
            moved = [start + pair * step for start, step in zip(corner, _NOISE_STRIDE, strict=True)]
            batch = batch + (-1) ** second * _NOISE * _noise(batch, moved)
        if second:
            axes = self.flip_axes or _MIRROR
            return Maps(generator(batch.flip(axes)).mean.flip(axes))
        mean, alpha, beta = generator(batch)
        return Maps(mean, alpha=alpha, beta=beta)


def _noise(batch: Tensor, corner: list[int]) -> Tensor:
    """Return the part of a fixed, repeating pattern that lies over a tile."""
    rows, columns = (
        (start + torch.arange(size)) % _NOISE_PERIOD
        for start, size in zip(corner, batch.shape[2:], strict=True)
    )
    pattern = torch.from_numpy(_noise_pattern(batch.shape[1]))
    return pattern.index_select(0, rows).index_select(1, columns).to(batch.device).permute(2, 0, 1)


@cache
def _noise_pattern(planes: int) -> Pixels:
    # NumPy promises that this generator, unlike its newer ones, never changes.
    draws = np.random.RandomState(0).standard_normal((_NOISE_PERIOD, _NOISE_PERIOD, planes))
    return draws.astype(np.float32)
