"""Out-of-distribution detection: how unlike the training images an input is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.sampling import CropSampler, ImageSlices
from ugac.io.arrays import Array, sample

_FOLDS = 5
_USUAL_SHARE = 0.96  # of held-out windows, which stay below the threshold
_TYPICAL_SHARE = 0.9  # of the windows, which the second fit keeps
_MIN_SPREAD = 0.008  # differences that nobody would see never count
_SHRINKAGE = 0.05
# Of single windows, by a discriminant that is kept. A volume has many, whose median counts.
_MAX_CONFUSED_IN_PICTURES, _MAX_CONFUSED_IN_VOLUMES = 0.05, 0.25
_MAX_WINDOWS = 32  # of an input
_FITTED_WINDOWS = 512
_MIN_WINDOWS = 10
_VALUES_FOR_BACKGROUND = 2**10
_OVERLAP = 4  # windows over each pixel, at most
_BLANK_DEVIATION = 0.01  # of the range

_TONES = 0.1, 0.3, 0.5, 0.7, 0.9
_SCALES = 4
_FAINT = 0.01  # of the range; texture below this hardly counts
_TEXTURE_UNIT = 0.1  # makes a change of 10% count as much as a tone's change of 0.01

_TONE_ENDS = 0.15, 0.3, 0.45, 0.6, 0.75, 0.9, 1.05
_DETAIL_ENDS = -0.08, -0.02, 0.02, 0.08
_DETAIL_FEATURES = (len(_TONE_ENDS) + 1) * (len(_DETAIL_ENDS) + 1)


class Windows(NamedTuple):
    # Their appearance, where 0.01 is about the least that shows, and then `_detail_by_tone`.
    features: Tensor
    folds: Tensor  # of the cross-validation; an image's windows share one


@dataclass(frozen=True)
class OodDetector:
    """The usual appearance of a domain's windows, as a Gaussian, and what tells the other's.

    Where windows vary much from place to place, as in a head, the other contrast may lie within
    that Gaussian. A linear discriminant between the two domains still finds it.
    """

    side: Tensor  # of the windows
    centre: Tensor
    whitening: Tensor  # scaled so that the threshold lies at one
    # Weights and a bias, which are one halfway to the other domain; empty if nothing tells it.
    discriminant: Tensor = field(default_factory=lambda: torch.zeros(0))

    @classmethod
    def fit(
        cls, images: Sequence[ImageSlices], side: int, others: Sequence[ImageSlices] = ()
    ) -> Self | None:
        """Fit to a domain's images, in the networks' range; None if they hold too little.

        The threshold comes from windows that were held out of the fit: with their whole images
        or, where those are few, with a whole stretch of a volume. `others` are images of the
        other domain, scaled as this one's.
        """
        if not (own := _folded_windows(images, side)):
            return None
        appearances, folds = own.features[:, :-_DETAIL_FEATURES], own.folds
        held_out = [
            _distances(appearances[folds == fold], *_gaussian(appearances[folds != fold]))
            for fold in range(_FOLDS)
        ]
        threshold = torch.cat(held_out).quantile(_USUAL_SHARE).clamp_min(1)
        centre, whitening = _gaussian(appearances)
        other = _folded_windows(others, side) if others else None
        volumes = len(images[0].slices) > 1
        most = _MAX_CONFUSED_IN_VOLUMES if volumes else _MAX_CONFUSED_IN_PICTURES
        discriminant = _discriminant(own, other, most) if other else torch.zeros(0)
        return cls(torch.tensor(side), centre, whitening / threshold, discriminant)

    def unfamiliarity(self, image: Array) -> float:
        """Return the median distance of a D×H×W×C image's windows, in the networks' range."""
        part = ImageSlices(image, np.arange(image.shape[0]))
        features, showing = _describe(part, int(self.side), _MAX_WINDOWS)
        distances = _distances(features[:, :-_DETAIL_FEATURES], self.centre, self.whitening)
        if len(self.discriminant):
            distances = distances.maximum(_projected(features, self.discriminant))
        return distances[showing | ~showing.any()].quantile(0.5).item()


def is_flagged(unfamiliarity: float | None) -> bool | None:
    return None if unfamiliarity is None else unfamiliarity > 1


def _folded_windows(images: Sequence[ImageSlices], side: int) -> Windows | None:
    if len(images) < _FOLDS:
        stretches = (
            ImageSlices(x, z) for x, every in images for z in np.array_split(every, _FOLDS)
        )
        images = [part for part in stretches if len(part.slices)]
    seen = [_describe(part, side, math.ceil(_FITTED_WINDOWS / len(images))) for part in images]
    owners = torch.cat([torch.full([len(rows)], i) for i, (rows, _) in enumerate(seen)])
    features, showing = (torch.cat(parts) for parts in zip(*seen, strict=True))
    features, (_, groups) = features[showing], owners[showing].unique(return_inverse=True)
    if len(features) < _MIN_WINDOWS:
        return None
    groups = groups if groups.max() >= _FOLDS - 1 else torch.arange(len(groups))
    return Windows(features, groups * _FOLDS // (groups.max() + 1))


def _discriminant(own: Windows, other: Windows, max_confused: float) -> Tensor:
    """Return Fisher's discriminant, if it tells the domains of held-out windows."""

    def fit(ours: Tensor, theirs: Tensor) -> Tensor:
        apart = theirs.mean(0) - ours.mean(0)
        way = torch.linalg.solve(_covariance(ours) + _covariance(theirs), apart.double()).float()
        weights = 2 * way / (apart @ way).clamp_min(1e-12)
        return torch.cat([weights, -(ours.mean(0) @ weights)[None]])

    wrong = []
    for fold in range(_FOLDS):
        fitted = fit(*(side.features[side.folds != fold] for side in (own, other)))
        ours, theirs = (_projected(s.features[s.folds == fold], fitted) for s in (own, other))
        wrong.append([(ours > 1).float().mean(), (theirs <= 1).float().mean()])
    reliable = torch.tensor(wrong).mean(0).max() <= max_confused
    return fit(own.features, other.features) if reliable else torch.zeros(0)


def _projected(features: Tensor, discriminant: Tensor) -> Tensor:
    return features @ discriminant[:-1] + discriminant[-1]


def _describe(part: ImageSlices, side: int, most: int) -> tuple[Tensor, Tensor]:
    """Return the features of some of an image's windows, and which of them are not blank."""
    depth, (height, width) = len(part.slices), part.image.shape[1:3]
    places = depth * (max(height - side, 0) + 1) * (max(width - side, 0) + 1)
    count = min(places, _OVERLAP * math.ceil(depth * height * width / side**2), most)
    # If the image is mostly empty, its commonest level is the background.
    background = np.median(sample(part.image, _VALUES_FOR_BACKGROUND), axis=(0, 1, 2))
    windows = CropSampler([part], side, background=background).random(
        count, np.random.default_rng(0)
    )
    windows = windows.contiguous()  # sums over few channels-last planes take ten times as long
    grey = windows.mean(1, keepdim=True)
    means = windows.mean((2, 3), keepdim=True)
    deviations = (windows - means).norm(dim=(2, 3)) / math.sqrt(side**2 - 1)
    features = [means.flatten(1), deviations, _tones(grey), _texture(grey), _detail_by_tone(grey)]
    return torch.cat(features, 1), deviations.amax(1) > _BLANK_DEVIATION


def _gaussian(appearances: Tensor) -> tuple[Tensor, Tensor]:
    """Return a centre and a whitening matrix that a few odd training images do not widen."""

    def fit(rows: Tensor) -> tuple[Tensor, Tensor]:
        return rows.mean(0), torch.linalg.cholesky(_covariance(rows)).inverse().T.float()

    distances = _distances(appearances, *fit(appearances))
    return fit(appearances[distances <= distances.quantile(_TYPICAL_SHARE)])


def _covariance(rows: Tensor) -> Tensor:
    covariance = rows.double().T.cov(correction=0)
    return covariance + (_SHRINKAGE * covariance.diag() + _MIN_SPREAD**2).diag()


def _distances(appearances: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return ((appearances - centre) @ whitening).norm(dim=1)


def _tones(grey: Tensor) -> Tensor:
    """Return half the share of each N×1×H×W window that lies above each of a few tones."""
    above = (20 * grey - 20 * grey.new_tensor(_TONES).view(-1, 1, 1)).sigmoid_()
    return above.mean((2, 3)) / 2


def _texture(grey: Tensor) -> Tensor:
    texture = []
    for _ in range(_SCALES):
        detail = grey - _local_mean(grey, 3)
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
    return _TEXTURE_UNIT * torch.cat(texture, 1)


def _local_mean(grey: Tensor, side: int) -> Tensor:
    """Return each pixel's mean over a square. Pooling is only vectorized along channels."""
    stack = grey.transpose(0, 1).contiguous(memory_format=torch.channels_last)
    means = F.avg_pool2d(stack, side, 1, side // 2, count_include_pad=False)
    return means.transpose(0, 1).contiguous()


def _detail_by_tone(grey: Tensor) -> Tensor:
    """Return each window's joint histogram of tone and fine detail, such as thin dark lines.

    The dark background is left out, so that it matters little how much of it a window holds.
    """
    detail = grey - _local_mean(grey, 5)
    kinds = len(_DETAIL_ENDS) + 1
    bins = kinds * torch.bucketize(grey, grey.new_tensor(_TONE_ENDS))
    bins = (bins + torch.bucketize(detail, grey.new_tensor(_DETAIL_ENDS))).flatten(1)
    counts = grey.new_zeros(len(grey), _DETAIL_FEATURES).scatter_add(
        1, bins, grey.new_ones(bins.shape)
    )
    counts[:, 1 : kinds - 1] = 0
    return (counts / (counts.sum(1, keepdim=True) + 1)).sqrt()
