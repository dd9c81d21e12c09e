"""Out-of-distribution detection: how unlike the training images an input is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.sampling import CropSampler, ImageSlices
from ugac.io.arrays import Array

_FOLDS = 5
_USUAL_SHARE = 0.96  # of held-out windows, which stay below the threshold
_TYPICAL_SHARE = 0.9  # of the windows, which the second fit keeps
_MIN_SPREAD = 0.008  # differences that nobody would see never count
_SHRINKAGE = 0.05
_MAX_WINDOWS = 32  # of an input
_FITTED_WINDOWS = 512
_MIN_WINDOWS = 10
_OVERLAP = 4  # windows over each pixel, at most
_BLANK_DEVIATION = 0.01  # of the range

_TONES = 0.1, 0.3, 0.5, 0.7, 0.9
_SCALES = 4
_FAINT = 0.01  # of the range; texture below this hardly counts
_TEXTURE_UNIT = 0.1  # makes a change of 10% count as much as a tone's change of 0.01


@dataclass(frozen=True)
class OodDetector:
    """The usual `appearance` of a domain's windows, as a Gaussian."""

    side: Tensor  # of the windows
    centre: Tensor
    whitening: Tensor  # scaled so that the threshold lies at one

    @classmethod
    def fit(cls, images: Sequence[ImageSlices], side: int) -> Self | None:
        """Fit to a domain's images, in the networks' range; None if they hold too little.

        The threshold comes from windows that were held out of the fit: with their whole images
        or, where those are few, with a whole stretch of a volume.
        """
        if len(images) < _FOLDS:
            stretches = (
                ImageSlices(x, z) for x, every in images for z in np.array_split(every, _FOLDS)
            )
            images = [part for part in stretches if len(part.slices)]
        seen = [_describe(part, side, math.ceil(_FITTED_WINDOWS / len(images))) for part in images]
        owners = torch.cat([torch.full([len(rows)], i) for i, (rows, _) in enumerate(seen)])
        appearances, showing = (torch.cat(parts) for parts in zip(*seen, strict=True))
        appearances, (_, groups) = appearances[showing], owners[showing].unique(return_inverse=True)
        if len(appearances) < _MIN_WINDOWS:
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
        part = ImageSlices(image, np.arange(image.shape[0]))
        appearances, showing = _describe(part, int(self.side), _MAX_WINDOWS)
        distances = _distances(appearances, self.centre, self.whitening)
        return distances[showing | ~showing.any()].quantile(0.5).item()


def is_flagged(unfamiliarity: float | None) -> bool | None:
    return None if unfamiliarity is None else unfamiliarity > 1


def _describe(part: ImageSlices, side: int, most: int) -> tuple[Tensor, Tensor]:
    """Return the appearance of some of an image's windows, and which of them are not blank."""
    depth, (height, width) = len(part.slices), part.image.shape[1:3]
    places = depth * (max(height - side, 0) + 1) * (max(width - side, 0) + 1)
    count = min(places, _OVERLAP * math.ceil(depth * height * width / side**2), most)
    windows = CropSampler([part], side).random(count, np.random.default_rng(0))
    return appearance(windows), windows.std((2, 3)).amax(1) > _BLANK_DEVIATION


def _gaussian(appearances: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centre and a whitening matrix that a few odd training images do not widen."""

    def fit(rows: Tensor) -> tuple[Tensor, Tensor]:
        covariance = rows.double().T.cov(correction=0)
        extra = _SHRINKAGE * covariance.diag() + _MIN_SPREAD**2
        whitening = torch.linalg.cholesky(covariance + extra.diag()).inverse().T
        return rows.mean(0), whitening.float()

    distances = _distances(appearances, *fit(appearances))
    return fit(appearances[distances <= distances.quantile(_TYPICAL_SHARE)])


def _distances(appearances: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return ((appearances - centre) @ whitening).norm(dim=1)


def appearance(windows: Tensor) -> Tensor:
    """Describe N×C×H×W windows in [0, 1]. In each number, 0.01 is about the least that shows."""
    grey = windows.mean(1, keepdim=True)
    above = (20 * (grey - grey.new_tensor(_TONES).view(-1, 1, 1))).sigmoid()
    tones = [windows.mean((2, 3)), windows.std((2, 3)), above.mean((2, 3)) / 2]
    texture = []
    for _ in range(_SCALES):
        detail = grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)
        centred = grey - grey.mean((2, 3), keepdim=True)
        size, contrast = (x.square().mean((2, 3)).sqrt() + _FAINT for x in (detail, centred))
        down, across = (grey.diff(dim=axis).abs().mean((2, 3)) + _FAINT for axis in (2, 3))
        texture += [
            size.log(),
            (detail.abs().mean((2, 3)) + _FAINT).log(),
            (detail * detail.abs()).mean((2, 3)) / size.square(),  # bright on dark, or the reverse
            (detail * centred).mean((2, 3)) / (size * contrast),
            (down / across).log(),
        ]
        grey = F.avg_pool2d(grey, 2)
    return torch.cat([*tones, _TEXTURE_UNIT * torch.cat(texture, 1)], 1)
