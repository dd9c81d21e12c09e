"""Distances between sets of windows that need no pairs and no trained network."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_FILTERS = 128
_SIDE = 5
_POOLINGS = 1, 2, 4
_MOST_PATCHES = 2**13  # at each scale, roughly
_HAZE = 0.02  # of the range: noise on both sets, which hides what nobody would see
_FAINT = 0.03  # a patch of less contrast counts for less
_RIDGE = 3e-3


class PatchDistance:
    """Compares 5×5 patches with those of real windows, at three scales.

    At each, it is the Mahalanobis distance between the sets' mean responses to random filters.
    Two samples of one domain are about 0.1 to 0.3 apart.
    """

    def __init__(self, real: Tensor) -> None:
        self._centre, self._spread = real.mean(), real.std() + _HAZE
        self._usual = []
        for responses in self._responses(real):
            covariance = responses.T.cov() + _RIDGE * torch.eye(_FILTERS)
            self._usual.append((responses.mean(0), torch.linalg.cholesky(covariance).inverse()))

    def __call__(self, windows: Tensor) -> float:
        scales = zip(self._responses(windows), self._usual, strict=True)
        distances = [(white @ (made.mean(0) - mean)).norm() for made, (mean, white) in scales]
        return torch.stack(distances).mean().item()

    def _responses(self, windows: Tensor) -> list[Tensor]:
        """Return patches×filters for each scale."""
        draws, size = torch.Generator().manual_seed(0), windows.shape[1] * _SIDE**2
        filters = torch.randn(size, _FILTERS, generator=draws) / math.sqrt(size)
        offsets = torch.randn(_FILTERS, generator=draws) / 2
        hazy = windows + _HAZE * torch.randn(windows.shape, generator=draws)
        responses = []
        for pooling in _POOLINGS:
            pooled = F.avg_pool2d(hazy, pooling)
            # Odd, so that patches meet every phase of a generator's grid.
            stride = math.isqrt(pooled[:, 0].numel() // _MOST_PATCHES) | 1
            patches = F.unfold(pooled, _SIDE, stride=stride).mT.flatten(0, 1)
            responses.append(self._respond(patches, filters, offsets))
        return responses

    def _respond(self, patches: Tensor, filters: Tensor, offsets: Tensor) -> Tensor:
        return ((patches - self._centre) / self._spread @ filters + offsets).relu()


class PolarityDistance(PatchDistance):
    """Heeds only what changes sign with the contrast, such as thin bright lines against dark ones.

    Blur and a wrong brightness, which young generators all have, hardly move it.
    """

    def _respond(self, patches: Tensor, filters: Tensor, offsets: Tensor) -> Tensor:
        planes = patches.unflatten(1, (-1, _SIDE**2))
        detail = (planes - planes.mean(2, keepdim=True)).flatten(1)
        responses = detail / (detail.std(1, keepdim=True) + _FAINT) @ filters
        return responses * responses.abs()
