"""How unlike the training images an input is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ugac.arrays import Array
from ugac.data.sampling import Part, Windows
from ugac.metrics.appearance import appearance

_FOLDS = 5
_USUAL_SHARE = 0.96  # of held-out windows, which stay below the threshold
_TYPICAL_SHARE = 0.9  # of the windows, which the second fit keeps
_LEAST_SPREAD = 0.008  # differences that nobody would see never count
_SHRINKAGE = 0.05
_MOST_WINDOWS = 32  # of an input
_FITTED_WINDOWS = 512
_FEWEST_WINDOWS = 10
_OVERLAP = 4  # windows over each pixel, at most
_BLANK_DEVIATION = 0.01  # of the range


@dataclass(frozen=True)
class Reference:
    """The usual `appearance` of a domain's windows, as a Gaussian."""

    side: Tensor  # of the windows
    centre: Tensor
    whitening: Tensor  # scaled so that the threshold lies at one

    @classmethod
    def fit(cls, images: Sequence[Part], side: int) -> Self | None:
        """Fit to a domain's images, in the networks' range; None if they hold too little.

        The threshold comes from windows that were held out of the fit: with their whole images
        or, where those are few, with a whole stretch of a volume.
        """
        if len(images) < _FOLDS:
            stretches = (Part(x, z) for x, every in images for z in np.array_split(every, _FOLDS))
            images = [part for part in stretches if len(part.slices)]
        seen = [_look(part, side, math.ceil(_FITTED_WINDOWS / len(images))) for part in images]
        owners = torch.cat([torch.full([len(rows)], i) for i, (rows, _) in enumerate(seen)])
        appearances, showing = (torch.cat(parts) for parts in zip(*seen, strict=True))
        appearances, (_, groups) = appearances[showing], owners[showing].unique(return_inverse=True)
        if len(appearances) < _FEWEST_WINDOWS:
            return None
        groups = groups if groups.max() >= _FOLDS - 1 else torch.arange(len(groups))
        folds = groups * _FOLDS // (groups.max() + 1)
        held_out = [
            _distances(appearances[folds == fold], *_gaussian(appearances[folds != fold]))
            for fold in range(_FOLDS)
        ]
        threshold = torch.cat(held_out).quantile(_USUAL_SHARE).clamp_min(1)
        centre, whitening = _gaussian(appearances)
        return cls(torch.tensor(side), centre, whitening / threshold)

    def unfamiliarity(self, image: Array) -> float:
        """Return the median distance of a D×H×W×C image's windows, in the networks' range."""
        part = Part(image, np.arange(image.shape[0]))
        appearances, showing = _look(part, int(self.side), _MOST_WINDOWS)
        distances = _distances(appearances, self.centre, self.whitening)
        return distances[showing | ~showing.any()].quantile(0.5).item()


def is_flagged(unfamiliarity: float | None) -> bool | None:
    return None if unfamiliarity is None else unfamiliarity > 1


def _look(part: Part, side: int, most: int) -> tuple[Tensor, Tensor]:
    """Return the appearance of some of an image's windows, and which of them are not blank."""
    depth, (height, width) = len(part.slices), part.image.shape[1:3]
    places = depth * (max(height - side, 0) + 1) * (max(width - side, 0) + 1)
    count = min(places, _OVERLAP * math.ceil(depth * height * width / side**2), most)
    windows = Windows([part], side).random(count, np.random.default_rng(0))
    return appearance(windows), windows.std((2, 3)).amax(1) > _BLANK_DEVIATION


def _gaussian(appearances: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centre and a whitening matrix that a few odd training images do not widen."""

    def fit(rows: Tensor) -> tuple[Tensor, Tensor]:
        covariance = rows.double().T.cov(correction=0)
        extra = _SHRINKAGE * covariance.diag() + _LEAST_SPREAD**2
        whitening = torch.linalg.cholesky(covariance + extra.diag()).inverse().T
        return rows.mean(0), whitening.float()

    distances = _distances(appearances, *fit(appearances))
    return fit(appearances[distances <= distances.quantile(_TYPICAL_SHARE)])


def _distances(appearances: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return ((appearances - centre) @ whitening).norm(dim=1)
