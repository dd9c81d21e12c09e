"""The zero-mean generalized Gaussian, with density β / (2αΓ(1/β)) · exp(−(|ε|/α)^β).

`alpha` is the scale and `beta` the shape: 1 is a Laplace and 2 a Gaussian distribution.
Arguments broadcast. Half-precision input is evaluated, and returned, in float32.
"""

import torch
from torch import Tensor

# For β < 1 the gradient of r^β is infinite at r = 0, which flat backgrounds reach exactly.
RESIDUAL_FLOOR = 1e-6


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
