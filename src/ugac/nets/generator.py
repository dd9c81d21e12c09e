"""What every generator takes and returns."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac import ggd


@dataclass(frozen=True)
class Slab:
    """Neighbouring slices, stacked one after another along a tensor's channel axis."""

    channels: int
    slices: int = 1

    @property
    def planes(self) -> int:
        return self.slices * self.channels


class Estimate(NamedTuple):
    """A float32 translation: `mean` is N×planes×H×W, `alpha` and `beta` are N×slices×H×W."""

    mean: Tensor
    alpha: Tensor
    beta: Tensor

    def loss(self, target: Tensor, *, balanced: bool = False) -> Tensor:
        """Return the mean negative log-likelihood; a slice's channels share its α and β.

        `balanced` weights each pixel by its detached α, which keeps the mean's gradient at the
        size of an L1 loss however sure the network is.
        """
        residual = (self.mean - target).unflatten(1, (self.alpha.shape[1], -1))
        alpha, beta = self.alpha.unsqueeze(2), self.beta.unsqueeze(2)
        loss = ggd.negative_log_likelihood(residual, alpha, beta)
        return (loss * alpha.detach() if balanced else loss).mean()


def bounded_estimate(mean: Tensor, scale: Tensor, shape: Tensor, least_alpha: float) -> Estimate:
    """Turn raw heads into α > `least_alpha` and 0.5 < β < 2.5; zero gives β = 1.

    The paper's ReLU heads allow 1/α = 0 and β = 0, where σ is infinite and no gradient flows.
    """
    alpha = least_alpha + 0.1 * F.softplus(scale.float())
    beta = 0.5 + 2 * torch.sigmoid(shape.float() - 1.1)
    return Estimate(mean.float(), alpha, beta)


class Generator(nn.Module):
    """Maps an N×planes×H×W slab, nominally in [0, 1], to an `Estimate` of the same size."""

    stride: int  # H and W are multiples of this
    reach: int  # pixels of context that a tile needs on each side
