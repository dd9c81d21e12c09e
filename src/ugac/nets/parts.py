"""The generalized Gaussian head and loss, for use in other networks."""

from torch import Tensor, nn

from ugac.nets.generator import Estimate, bounded_estimate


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
