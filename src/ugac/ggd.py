"""The zero-mean generalized Gaussian, with density β / (2αΓ(1/β)) · exp(−(|ε|/α)^β).

`alpha` is the scale and `beta` the shape: 1 is a Laplace and 2 a Gaussian distribution.
Arguments broadcast. Half-precision input is evaluated, and returned, in float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac import ggd

# For β < 1 the gradient of r^β is infinite at r = 0, which flat backgrounds reach exactly.
RESIDUAL_FLOOR = 1e-6

MIN_ALPHA = 0.001


def _widen(*tensors: Tensor) -> list[Tensor]:
    return [tensor.to(torch.promote_types(tensor.dtype, torch.float32)) for tensor in tensors]


def negative_log_likelihood(residual: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """Return (|r|/α)^β + ln α − ln β + lnΓ(1/β) per element; the constant ln 2 is left out."""
    residual, alpha, beta = _widen(residual, alpha, beta)
    log_alpha = alpha.log()
    log_ratio = residual.abs().clamp_min(RESIDUAL_FLOOR).log() - log_alpha
    # lnΓ(1/β) − ln β = lnΓ(1 + 1/β)
    return (beta * log_ratio).exp() + log_alpha + torch.lgamma(1 + 1 / beta)


def variance(alpha: Tensor, beta: Tensor) -> Tensor:
    """Return α²Γ(3/β)/Γ(1/β), through logarithms because Γ(3/β) alone overflows early."""
    alpha, beta = _widen(alpha, beta)
    return (2 * alpha.log() + torch.lgamma(3 / beta) - torch.lgamma(1 / beta)).exp()


def quantile(probability: Tensor | float, alpha: Tensor, beta: Tensor) -> Tensor:
    """Return the residual below which `probability` of the mass lies. Not differentiable.

    (|ε|/α)^β follows a gamma distribution of shape 1/β, whose inverse PyTorch lacks.
    """
    from scipy.special import gammainccinv

    alpha, beta = _widen(alpha, beta)
    level = torch.as_tensor(probability, dtype=torch.float64, device="cpu")
    shape = 1 / beta.detach().cpu().double()
    both_tails = 2 * torch.minimum(level, 1 - level)
    distance = torch.as_tensor(gammainccinv(shape.numpy(), both_tails.numpy())) ** shape
    return alpha.detach() * (torch.sign(level - 0.5) * distance).to(alpha)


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
    mean: Tensor, heads: Sequence[Tensor], least_alpha: float = MIN_ALPHA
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


class GeneralizedGaussianHead(nn.Module):
    """Maps N×features×H×W to an `Estimate`: a `mean`, and one `alpha` and `beta` for each pixel.

    α starts near 0.07, which suits targets in [0, 1]. β stays between 0.5 and 2.5.
    """

    def __init__(self, features: int, channels: int) -> None:
        super().__init__()
        self.layer = nn.Conv2d(features, channels + 2, 1)

    def forward(self, features: Tensor) -> Estimate:
        mean, *heads = self.layer(features).tensor_split([-2, -1], 1)
        return bounded_estimate(mean, heads)


class GeneralizedGaussianLoss(nn.Module):
    """The mean negative log-likelihood of a target under an `Estimate`; see `Estimate.loss`."""

    def __init__(self, *, balanced: bool = False) -> None:
        super().__init__()
        self.balanced = balanced

    def forward(self, estimate: Estimate, target: Tensor) -> Tensor:
        if estimate.mean.shape != target.shape:  # broadcasting would hide it
            raise ValueError(f"the target is {target.shape}, but the mean {estimate.mean.shape}")
        return estimate.loss(target, balanced=self.balanced)
