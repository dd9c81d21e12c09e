"""Checking a finished model for a wrong mapping, without pairs."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from ugac.data.degradation import noise_lines, noise_variance
from ugac.data.framing import Framing, shrink
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.data.sampling import CropSampler, middle_slice
from ugac.methods.ugac_plus.correspondence import (
    Coarse,
    Probe,
    look_the_same,
    patch_distance,
    probed,
)
from ugac.nets.generator import Generator

CONSTANT = "returns nearly the same image whatever its input."
COPY = "copies its input, though the two domains differ."
TONE_CURVE = "applies one tone curve everywhere, though the domains differ by more than that."
DISAGREES = "gives some tissue another contrast than it has in the real images."
UNLIKE = "gives output that does not look like the other domain."

_VIEWS = 128
_MIN_VARIATION = 0.15  # of the real images'
_MAX_COPY_CHANGE = 0.15  # of the input's deviation
_MAX_NOISE_RATIO = 4.0  # of variances
_MIN_NOISE = 1e-4
_MIN_SUPPORT = 0.0
_TONES = 32
_MAX_CURVE_REST = 0.02  # of an image's variance, that one tone curve does not explain
_MIN_MATCHES_REST = 0.2
_MAX_DISTANCE = 1.0


@torch.no_grad()
def find_faults(
    generators: Mapping[Direction, Generator],
    samplers: Mapping[str, CropSampler],
    framing: Framing,
    slices: int,
    device: torch.device,
) -> list[str]:
    """Return a sentence for each direction whose translations of training views look wrong."""
    coarse, shown = {}, {}
    for name in "ab":
        parts = samplers[name].spread(_VIEWS)
        small = [shrink(middle_slice(part, slices), framing.coarse_side) for part in parts]
        coarse[name] = Coarse.of(torch.cat(small).to(device), framing)
        count = len(coarse[name].images)
        views = (view for part in samplers[name].spread(_VIEWS) for view in part.split(1))
        shown[name] = list(islice(views, 0, None, probed(count).step))

    faults, middle = [], partial(middle_slice, slices=slices)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for direction, source, target in zip(DIRECTIONS, "ab", "ba", strict=True):
            if direction not in generators:
                continue
            made = torch.cat(
                [middle(generators[direction](x.to(device)).mean) for x in shown[source]]
            )
            inputs, real = (
                torch.cat([*map(middle, shown[n])]).to(device) for n in (source, target)
            )
            made = made.nan_to_num(0, 0, 0).clamp(-1, 2)
            if fault := _fault(inputs, made, real, coarse[source], coarse[target], framing):
                faults.append(f"From {source.upper()} to {target.upper()}, the model {fault}")
    return faults


def _fault(
    inputs: Tensor, made: Tensor, real: Tensor, source: Coarse, target: Coarse, framing: Framing
) -> str | None:
    """Judge `made` from the probed `inputs`, beside `real` views and both domains' coarse ones."""
    small = shrink(made, framing.coarse_side)
    if small.std(0).mean() < _MIN_VARIATION * target.images.std(0).mean():
        return CONSTANT
    probe = Probe.of(source, target, framing)
    same = look_the_same(source, target, probe)
    if (
        inputs.shape == made.shape
        and (made - inputs).square().mean() < _MAX_COPY_CHANGE**2 * inputs.var()
    ):
        noisier = _noise(inputs) > _MAX_NOISE_RATIO * _noise(real) + _MIN_NOISE
        if noisier or not same:
            return COPY
    if probe and not same:
        own, matched = _rest(probe.source, small, small), _rest(probe.source, *probe.matches)
        if own < _MAX_CURVE_REST and matched > _MIN_MATCHES_REST:
            return TONE_CURVE
        if probe.support(small) < _MIN_SUPPORT:
            return DISAGREES
    return UNLIKE if patch_distance(small, target.images) > _MAX_DISTANCE else None


def _noise(images: Tensor) -> float:
    return float(noise_variance(noise_lines(images), images).mean())


def _rest(source: Coarse, first: Tensor, second: Tensor) -> float:
    """Return the share of two translations' covariance that no tone curve of the source explains.

    Of two sets of matches, that counts only what repeats.
    """
    inside = source.masks[:, 0] > 0
    order = source.images.mean(1)[inside].argsort()
    rests, wholes = [], []
    for images in (first, second):
        grey = images.mean(1)[inside][order]
        rests.append(torch.cat([part - part.mean() for part in grey.tensor_split(_TONES)]))
        wholes.append(grey - grey.mean())
    return float(rests[0].dot(rests[1]) / wholes[0].dot(wholes[1]).clamp_min(1e-12))
