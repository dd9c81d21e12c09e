"""σ and intervals: from the passes alone, or corrected by what true pairs have shown."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.inference.maps import Maps

_CUE_REACH = 4
_MIN_DEVIATION = 0.005  # of the range
_MAX_DEVIATIONS = 5  # a cue further out counts as this, so that the fit is not extrapolated
_MIN_ROOT = 0.03
MIN_SIGMA = 0.001  # of the range, before rescaling; a baseline has no σ of its own
_PIXELS_AT_ONCE = 2**9  # their features stay in a CPU's cache


@dataclass(frozen=True)
class ErrorModel:
    """Predicts a pixel's error from its cues: a bias for each channel, and the scatter around it.

    Both are linear in fixed random features of the cues, so that a fit has one exact solution.
    """

    centre: Tensor  # of each cue
    spread: Tensor
    mixing: Tensor  # from the cues and a constant one to the random features
    weights: Tensor  # from all features to each channel's bias, and to the root of the scatter
    factors: Tensor  # from the scatter to a standard deviation, and to an interval's half-width

    def features(self, cues: Tensor) -> Tensor:
        """Map pixels×cues to pixels×features. The first feature is one."""
        plain = self._plain(cues.T)
        return torch.cat([plain, self._random(plain)]).T

    def predict(self, cues: Tensor) -> Tensor:
        """Map N×cues×H×W to the channels' biases and the root, as N×(C + 1)×H×W."""
        # With the pixels as columns, the products run along them, twice as fast.
        planes = cues.transpose(0, 1)
        plain = self._plain(planes.flatten(1)).contiguous()
        own, other = self.weights.T.contiguous().tensor_split([len(plain)], 1)
        at_once = _PIXELS_AT_ONCE if plain.is_cpu else 256 * _PIXELS_AT_ONCE
        parts = [plain] if torch.compiler.is_exporting() else plain.split(at_once, 1)
        random = torch.cat([other @ self._random(part) for part in parts], 1)
        return (own @ plain + random).unflatten(1, planes.shape[1:]).transpose(0, 1)

    def _plain(self, cues: Tensor) -> Tensor:
        scores = (cues - self.centre[:, None]) / self.spread[:, None]
        return F.pad(scores.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), (0, 0, 1, 0), value=1)

    def _random(self, plain: Tensor) -> Tensor:
        return (self.mixing.T @ plain).relu_()


@dataclass(frozen=True)
class Uncertainty:
    """Finishes a generator's passes with `sigma`; given an error model, `lower` and `upper` too."""

    limits: tuple[float, float]  # of what the target's files can hold
    gain_deviation: float = 0.0
    error_model: ErrorModel | None = None
    factor: float | None = None  # rescales σ, where too few pairs allowed no error model
    with_cues: bool = False  # hand out `cues`, for fitting an error model
    of_classes: bool = False  # σ is the probability of a wrong class, and `factor` an exponent

    @property
    def reach(self) -> int:
        return _CUE_REACH if self.error_model or self.with_cues else 0

    def __call__(self, source: Tensor, maps: Maps[Tensor]) -> Maps[Tensor]:
        """Complete a `TestTimeAugmentation.estimate` of the N×C×H×W `source`."""
        assert maps.aleatoric is not None and maps.epistemic is not None
        if self.of_classes:
            right = (1 - maps.aleatoric).clamp(0, 1)
            return replace(maps, sigma=1 - right ** (self.factor or 1))
        image = maps.image.clamp(*self.limits)
        variance = maps.aleatoric.square() + maps.epistemic.square()
        sigma = (variance + self.gain_deviation**2 * image.square().mean(1, keepdim=True)).sqrt()
        if self.factor:
            sigma = self.factor * sigma.clamp_min(MIN_SIGMA)
        if self.with_cues:
            cues = _cues(source, image, maps.aleatoric, maps.epistemic)
            return replace(maps, image=image, sigma=sigma, cues=cues)
        if not self.error_model:
            return replace(maps, image=image, sigma=sigma)

        cues = _cues(source, image, maps.aleatoric, maps.epistemic)
        bias, root = self.error_model.predict(cues).tensor_split([-1], 1)
        deviation, half_width = (scatter(root, sigma) * k for k in self.error_model.factors)
        centre = (image - bias).clamp(*self.limits)
        return replace(
            maps,
            image=image,
            sigma=(deviation.square() + bias.square().mean(1, keepdim=True)).sqrt(),
            lower=torch.minimum(centre - half_width, image).clamp(*self.limits),
            upper=torch.maximum(centre + half_width, image).clamp(*self.limits),
        )


def scatter(root: Tensor, own_sigma: Tensor) -> Tensor:
    """Return the geometric mean of the fitted scatter and the model's own σ.

    A few pairs tell the first only roughly, and the second holds on input unlike theirs.
    """
    return root.clamp_min(_MIN_ROOT) * (own_sigma + _MIN_DEVIATION).sqrt()


def _cues(source: Tensor, image: Tensor, aleatoric: Tensor, epistemic: Tensor) -> Tensor:
    """Describe each pixel by brightness, detail and σ: there, and over 3×3 and 9×9 pixels.

    Wider boxes would tell the few subjects apart, and the fit would learn each one's error.
    """
    images = [source, image]
    greys = torch.cat([x.mean(1, keepdim=True) for x in images], 1)
    near = _box(greys, 1)
    detail = greys - near
    sizes = _box(torch.cat([detail.abs(), epistemic, aleatoric], 1), 1)
    filled = _box((10 * greys[:, :1]).tanh(), 1)  # tells the distance from an empty background
    wide, wide_sigma = _box(torch.cat([near, filled, sizes[:, -1:]], 1), 3).tensor_split([-1], 1)
    logarithms = (torch.cat([aleatoric, sizes, wide_sigma], 1) + _MIN_DEVIATION).log()
    colours = [x for x in images if x.shape[1] > 1]
    return torch.cat([greys, near, detail, wide, logarithms, *colours], 1)


def _box(planes: Tensor, gap: int) -> Tensor:
    """Return the mean of 3×3 pixels that lie `gap` apart."""
    kernel = planes.new_full((planes.shape[1], 1, 3, 3), 1 / 9)
    padded = F.pad(planes, [gap] * 4, mode="replicate").contiguous(
        memory_format=torch.channels_last
    )
    return F.conv2d(padded, kernel, dilation=gap, groups=planes.shape[1])
