"""What every generator takes and returns."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac import ggd
from ugac.nets.layers import ImageNorm

LEAST_ALPHA = 0.001


@dataclass(frozen=True)
class Slab:
    """Neighbouring slices, stacked one after another along a tensor's channel axis."""

    channels: int
    slices: int = 1

    @property
    def planes(self) -> int:
        return self.slices * self.channels


class Estimate(NamedTuple):
    """A float32 translation: `mean` is N×planes×H×W, `alpha` and `beta` are N×slices×H×W.

    A generator without heads has neither `alpha` nor `beta`.
    """

    mean: Tensor
    alpha: Tensor | None = None
    beta: Tensor | None = None

    @property
    def sigma(self) -> Tensor:
        """Return the distribution's standard deviation."""
        assert self.alpha is not None and self.beta is not None
        return ggd.variance(self.alpha, self.beta).sqrt()

    def loss(self, target: Tensor, *, balanced: bool = False) -> Tensor:
        """Return the mean negative log-likelihood; a slice's channels share its α and β.

        `balanced` weights each pixel by its detached α, which keeps the mean's gradient at the
        size of an L1 loss however sure the network is.
        """
        assert self.alpha is not None and self.beta is not None
        residual = (self.mean - target).unflatten(1, (self.alpha.shape[1], -1))
        alpha, beta = self.alpha.unsqueeze(2), self.beta.unsqueeze(2)
        loss = ggd.negative_log_likelihood(residual, alpha, beta)
        return (loss * alpha.detach() if balanced else loss).mean()


def bounded_estimate(
    mean: Tensor, heads: Sequence[Tensor], least_alpha: float = LEAST_ALPHA
) -> Estimate:
    """Turn the two raw heads, if any, into α > `least_alpha` and 0.5 < β < 2.5; zero gives β = 1.

    The paper's ReLU heads allow 1/α = 0 and β = 0, where σ is infinite and no gradient flows.
    """
    if not heads:
        return Estimate(mean.float())
    scale, shape = heads
    alpha = least_alpha + 0.1 * F.softplus(scale.float())
    beta = 0.5 + 2 * torch.sigmoid(shape.float() - 1.1)
    return Estimate(mean.float(), alpha, beta)


class Generator(nn.Module):
    """Maps an N×planes×H×W slab, nominally in [0, 1], to an `Estimate` of the same size."""

    stride: int  # H and W are multiples of this
    least_side = 1  # and at least this
    reach: int  # pixels of context that a tile needs on each side
    untiled_pixels = 0  # it takes so many whole, if memory allows, however far it reaches
    mixes_batch = False  # in training, an image's result depends on the others
    tap_widths: list[int]  # the channels of `taps`

    def taps(self, x: Tensor) -> list[Tensor]:
        """Return feature maps along the encoder, from the input itself to deep ones."""
        raise NotImplementedError

    def for_tiles(self, sample: Callable[[], Tensor]) -> Self:
        """Return a generator that normalizes every input as this one does a sample, pooled.

        Tiles that were each normalized by their own statistics would meet in seams.
        """
        if not any(isinstance(layer, ImageNorm) for layer in self.modules()):
            return self
        twin = copy.deepcopy(self)
        for layer in twin.modules():
            if isinstance(layer, ImageNorm):
                layer.pinning = True
        twin(sample())
        return twin

    def place_tile(self, corner: tuple[int, int], image_size: tuple[int, int]) -> None:
        """Tell a generator from `for_tiles` where in the image its next input lies."""

    def means(self, *batches: Tensor) -> Sequence[Tensor]:
        """Translate batches of one shape; in a single pass, where that changes nothing."""
        if self.mixes_batch or len(batches) == 1:
            return [self(batch).mean for batch in batches]
        return self(torch.cat(batches)).mean.chunk(len(batches))
