"""Finding out whether a translation keeps or reverses contrast.

Either closes the cycle, and a run hardly ever leaves the one that it starts with. So the generators
are fitted to a tone curve of each, both train for a while, and the more realistic one goes on.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac.data.foreground import EMPTY_LEVEL
from ugac.data.normalization import Direction
from ugac.training.config import RunConfig
from ugac.training.execution import StepRunner
from ugac.training.loader import BatchLoader
from ugac.training.model_selection import ModelSelector, PolarityDistance, Validator
from ugac.training.optimizer import Optimizer
from ugac.training.step import TrainStep, copy_state, load_state
from ugac.utils.progress import Display

Contrast = Literal["kept", "reversed"]

_PRETRAINING_STEPS = 60
_TONES = 256
_PRETRAINING_NOISE = 0.03

_CONTRASTS: tuple[Contrast, ...] = ("kept", "reversed")
_TRIAL_SHARE = 8  # a trial is at least this many times shorter than the run
_MIN_TRIAL_STEPS = 50
_CLEAR_LEAD = 0.93  # the ratio of distances that leaves no doubt


def pretrain(step: TrainStep, contrast: Contrast, validator: Validator, config: RunConfig) -> None:
    """Fit the generators to the curve that gives each pixel the real tone of its rank."""
    nets, device = step.method.translators(), step.device
    targets = tone_curve_targets(contrast, validator, config.data.slices)
    optimizer = Optimizer(step.method.generators, config.optimizer, step.dtype, step.ranks)
    draws = torch.Generator().manual_seed(config.seed + step.ranks.rank)
    batch = config.data.share(step.ranks.size)
    for done in range(_PRETRAINING_STEPS):
        losses = []
        for name, net in nets.items():
            chosen = torch.randint(len(targets[name]), (batch,), generator=draws)
            source = validator.sources[name][chosen]
            source += _PRETRAINING_NOISE * torch.randn(source.shape, generator=draws)
            with step.autocast():
                made = net(source.to(device)).mean
            losses.append(F.l1_loss(made, targets[name][chosen].to(device)))
        rate = min((done + 1) / 5, 1) * (1 - done / _PRETRAINING_STEPS)
        optimizer.minimize(torch.stack(losses).sum(), torch.tensor(rate, device=device))


def tone_curve_targets(
    contrast: Contrast, validator: Validator, slices: int
) -> dict[Direction, Tensor]:
    """Return what the validator's sources become under a contrast's tone curve."""
    return {
        name: _tone_curve_target(name, contrast, validator, slices) for name in validator.sources
    }


def _tone_curve_target(
    direction: Direction, contrast: Contrast, validator: Validator, slices: int
) -> Tensor:
    source, real = (
        windows[direction].unflatten(1, (slices, -1)).movedim(2, -1)
        for windows in (validator.sources, validator.targets)
    )
    grey = source.mean(-1)
    if contrast == "kept":
        return _planes(_by_rank(grey, real))
    # From fluorescence to bright field, the background turns too. From T1 to T2, air stays dark.
    curves = [_by_rank(-grey, real)]
    inside, real_inside = _within_outline(grey), _within_outline(real.mean(-1))
    if inside.any() and real_inside.any():
        curves.append(_by_rank(grey, real))
        curves[1][inside] = _by_rank(-grey[inside], real[real_inside])
    return min(map(_planes, curves), key=validator.distances[direction])


def _by_rank(values: Tensor, real: Tensor) -> Tensor:
    """Give each value the mean colour of the real pixels whose grey has its rank."""
    pixels = real.flatten(0, -2)
    in_order = pixels[pixels.mean(1).argsort(stable=True)]
    tones = torch.stack([part.mean(0) for part in in_order.tensor_split(min(_TONES, len(pixels)))])
    values, ordered = values.contiguous(), values.flatten().sort().values
    ranks = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return tones[ranks * len(tones) // (2 * len(ordered))]


def _planes(slabs: Tensor) -> Tensor:
    return slabs.movedim(-1, 2).flatten(1, 2)


def _within_outline(grey: Tensor) -> Tensor:
    from scipy import ndimage

    in_plane = np.ones((1, 1, 3, 3), bool)
    solid = np.array(
        [ndimage.binary_fill_holes(plane) for plane in grey.flatten(0, 1) > EMPTY_LEVEL]
    )
    return torch.from_numpy(ndimage.minimum_filter(solid.reshape(grey.shape), footprint=in_plane))


def wants_trials(config: RunConfig, validator: Validator) -> bool:
    """Tell whether there is a contrast to find. From a photo to its labels, no tone curve leads."""
    if config.contrast != "auto" or config.preset != "photo":
        return config.contrast == "auto"
    curves = (
        tone_curve_targets(contrast, validator, config.data.slices) for contrast in _CONTRASTS
    )
    return not all(validator.validate(curve).unreal for curve in curves)


def trial_cost(config: RunConfig, steps: int) -> int:
    """Return how many steps' time the trials add to a run of so many."""
    length = _trial_length(config, steps)
    return len(_CONTRASTS) * (length + _PRETRAINING_STEPS // 2) if length else 0


def _trial_length(config: RunConfig, steps: int) -> int:
    length = min(config.trial_steps, steps // _TRIAL_SHARE)
    return length if length >= _MIN_TRIAL_STEPS else 0


def set_contrast(
    runner: StepRunner,
    loader: BatchLoader,
    selector: ModelSelector,
    config: RunConfig,
    steps: int,
    display: Display,
) -> None:
    """Start the networks from the contrast that was asked for, or that wins its trial."""
    step, validator = runner.step, selector.validator
    if config.contrast in _CONTRASTS:
        pretrain(step, config.contrast, validator, config)
    length = _trial_length(config, steps)
    if not length or not step.ranks.run_on_rank0(lambda: wants_trials(config, validator)):
        return
    states, outputs = {}, {}
    with display.bar("Trying both contrasts", 2 * length) as advance:
        for contrast in _CONTRASTS:
            runner.reset()
            pretrain(step, contrast, validator, config)
            for done in range(length):
                runner(loader.inputs(done, steps))
                if done == length // 2:
                    step.ema.restart()
                advance()
            states[contrast] = copy_state(step.state())
            outputs[contrast] = validator.outputs(selector.averaged())
    chosen, in_doubt = step.ranks.run_on_rank0(lambda: decide(outputs, validator))
    load_state(step.state(), states[chosen])
    step.ema.restart()
    selector.contrast_in_doubt.fill_(in_doubt)
    display.say(f"Tried both contrasts; starting from the {chosen} one looks more real.")


def decide(
    outputs: dict[Contrast, dict[Direction, Tensor]], validator: Validator
) -> tuple[Contrast, bool]:
    """Return the contrast whose trial went better, and whether that is in doubt."""
    faulty = [validator.validate(outputs[contrast]).idles for contrast in _CONTRASTS]
    if sum(faulty) == 1:
        return _CONTRASTS[faulty.index(False)], False
    distances = {name: PolarityDistance(real) for name, real in validator.targets.items()}
    kept, turned = (sum(distances[k](x) for k, x in outputs[each].items()) for each in _CONTRASTS)
    # The trials may have met in one mapping, which leaves nothing to doubt.
    first, second = (made["a_to_b"].mean(1).diff().sign() for made in outputs.values())
    opposed = bool((first * second).mean() < 0)
    close = min(kept, turned) > _CLEAR_LEAD * max(kept, turned)
    return "reversed" if turned < kept else "kept", opposed and close
