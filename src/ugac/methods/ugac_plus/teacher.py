"""The second stage: a teacher that can only recolour, fitted to the coarse matches.

It cannot move or invent structure, and what it learns on large structures, which are all that the
matches get right, carries to the finest ones.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.augmentation import jitter_gain, places, sample_at
from ugac.data.framing import Framing, shrink
from ugac.nets.discriminators import PatchGANSettings
from ugac.nets.generator import Slab
from ugac.utils.devices import autocast
from ugac.utils.progress import Advance
from ugac.utils.threads import thread_pool

_KNOTS = 7
_WIDTH = 16
_BATCH = 4
_MATCH_WEIGHT = 2.0  # of the distance from the matches, in standard deviations
_RATES = 3e-3, 1.5e-3  # without and with the discriminator
_DISCRIMINATOR_RATE = 1e-3
_ADVERSARIAL_SHARE = 0.25  # of the steps; over many more, the curves drift from the matches
_EMA_WEIGHT = 0.03
_GAIN_JITTER = 0.1


class ToneCurves(nn.Module):
    """A small network looks at the coarse view and predicts a tone curve for each place.

    Each pixel then passes through its own curve, as in Gharbi et al.'s bilateral grid (2017).
    """

    def __init__(self, inputs: int, outputs: int, coarse_side: int, quantitative: bool) -> None:
        super().__init__()
        self.coarse_side = coarse_side
        self.quantitative = quantitative  # the source's gain is information
        self.knots = nn.Buffer(torch.linspace(0, 1, _KNOTS))  # grey levels of the source
        self.source_moments = nn.Buffer(torch.ones(2, inputs, 1, 1))  # mean and deviation
        self.target_moments = nn.Buffer(torch.ones(2, outputs, 1, 1))
        self.layers, wide = nn.Sequential(), 2 * _WIDTH
        for width, stride, dilation in (
            (_WIDTH, 1, 1),
            (wide, 2, 1),
            *((wide, 1, d) for d in (1, 2, 4)),
        ):
            convolution = nn.Conv2d(inputs, width, 3, stride, dilation, dilation)
            nn.init.kaiming_normal_(convolution.weight)
            self.layers += nn.Sequential(convolution, nn.SiLU())
            inputs = width
        self.layers.append(nn.Conv2d(wide, outputs * _KNOTS, 1))

    def adapt(self, source: Tensor, target: Tensor) -> None:
        """Take the units from the data."""
        for moments, images in ((self.source_moments, source), (self.target_moments, target)):
            deviation, mean = torch.std_mean(images, (0, 2, 3))
            moments.copy_(torch.stack([mean, deviation.clamp_min(1e-3)]).view_as(moments))
        grey = source.mean(1).flatten().sort().values
        low, high = grey[len(grey) // 1000], grey[-1 - len(grey) // 1000]
        self.knots.copy_(low + torch.linspace(0, 1, _KNOTS).to(grey) * (high - low + 1e-3))

    def forward(self, views: Tensor, window: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Translate the views, or only a `window` of each: its pixels, and their `places`."""
        mean, deviation = self.source_moments
        coarse = (shrink(views, self.coarse_side) - mean) / deviation
        grid = self.layers(coarse.contiguous(memory_format=torch.channels_last)).float()
        mean, deviation = self.target_moments[..., None]
        grid = (mean + 2 * deviation * grid.unflatten(1, (-1, _KNOTS))).flatten(1, 2)
        pixels, where = window or (views, places(views))
        curves = sample_at(grid, where, "bilinear").unflatten(1, (-1, _KNOTS))
        starts, ends = self.knots[:-1, None, None], self.knots[1:, None, None]
        ramps = ((pixels.mean(1, keepdim=True) - starts) / (ends - starts)).clamp(0, 1)
        return curves[:, :, 0] + (curves.diff(dim=2) * ramps[:, None]).sum(2)


class _Choice(NamedTuple):
    """One image of a batch, and the axes that it is flipped along."""

    image: int
    axes: list[int]

    def of(self, images: Tensor) -> Tensor:
        return images[self.image, None].flip(self.axes)


class _Draws(NamedTuple):
    """All that is random in a step."""

    examples: list[list[_Choice]]  # from each set
    gains: Tensor
    real: list[_Choice]  # for the discriminator


class TeacherFit:
    """Fits the curves to sets of views with their coarse targets; each set fills part of a batch.

    Matches are blurred averages, and give too little contrast. So the last steps may add a
    discriminator, which sees the `real` images of the other domain. All random numbers are drawn
    at the start, so that the result stays the same when another fit runs meanwhile.
    """

    def __init__(
        self,
        teacher: ToneCurves,
        examples: list[tuple[Tensor, Tensor]],
        real: Tensor,
        framing: Framing,
        steps: int,
        adversarial: bool,
        dtype: torch.dtype,
    ) -> None:
        self._teacher, self._examples, self._real = teacher, examples, real
        self._framing, self._dtype, self.on_cpu = framing, dtype, real.is_cpu
        self._live = copy.deepcopy(teacher).requires_grad_(True)
        settings = PatchGANSettings(width=12, norm="none", init="kaiming")
        self._discriminator = settings.build(Slab(real.shape[1]), real.shape[-1]).to(real.device)
        self._optimizer, self._opponent = (
            torch.optim.Adam(net.parameters(), rate, (0.5, 0.99), fused=True)
            for net, rate in ((self._live, _RATES[0]), (self._discriminator, _DISCRIMINATOR_RATE))
        )
        self._plain_steps = steps - int(adversarial * _ADVERSARIAL_SHARE * steps)
        self._draws = [self._draw(step >= self._plain_steps) for step in range(steps)]

    def step(self, number: int) -> None:
        teacher, live, discriminator = self._teacher, self._live, self._discriminator
        draws, late = self._draws[number], number >= self._plain_steps
        device, coarse_side = self._real.device, self._framing.coarse_side
        chosen = [
            [choice.of(images) for images in example]
            for example, choices in zip(self._examples, draws.examples, strict=True)
            for choice in choices
        ]
        views, targets = map(torch.cat, zip(*chosen, strict=True))
        views = draws.gains * (views if late else shrink(views, coarse_side))
        with autocast(device, self._dtype):
            made = live(views)
            error = F.avg_pool2d(shrink(made, coarse_side) - targets, 1 + late)
            loss = _MATCH_WEIGHT / teacher.target_moments[1].mean() * error.abs().mean()
            if late:
                ramp = min((number - self._plain_steps) / 100, 1)
                loss = loss + ramp * discriminator.requires_grad_(False).loss(made, 1)
        self._optimizer.param_groups[0]["lr"] = _RATES[late]
        _minimize(self._optimizer, loss)
        if late:
            shown = torch.cat([choice.of(self._real) for choice in draws.real])
            with autocast(device, self._dtype):
                loss = discriminator.requires_grad_(True).discriminator_loss(shown, made.detach())
            _minimize(self._opponent, loss)
        with torch.no_grad():
            weight = max(_EMA_WEIGHT, 1 / (1 + number / 4))
            torch._foreach_lerp_(list(teacher.parameters()), list(live.parameters()), weight)

    def _draw(self, late: bool) -> _Draws:
        axes, each = self._framing.flip_axes, _BATCH // len(self._examples)
        examples = [
            [
                _Choice(image, [axis for axis in axes if torch.rand(()) < 0.5])
                for image in torch.randint(len(views), (each,)).tolist()
            ]
            for views, _ in self._examples
        ]
        jitter = 0 if self._teacher.quantitative else _GAIN_JITTER
        gains = jitter_gain(self._real.new_ones(_BATCH, 1, 1, 1), jitter)
        if not late:
            return _Draws(examples, gains, [])
        images = torch.randint(len(self._real), (_BATCH,)).tolist()
        flipped = {axis: torch.rand(_BATCH) < 0.5 for axis in reversed(axes)}
        real = [
            _Choice(image, [axis for axis in axes if flipped[axis][place]])
            for place, image in enumerate(images)
        ]
        return _Draws(examples, gains, real)


def fit_teachers(fits: list[TeacherFit], steps: int, advance: Advance) -> None:
    """Take all steps. One teacher cannot keep two cores busy, so a CPU fits them side by side."""
    with ExitStack() as stack:
        apply: Callable[..., Iterator[None]] = map
        if fits[0].on_cpu and torch.get_num_threads() > 1:
            apply = stack.enter_context(thread_pool(len(fits))).map
        for number in range(steps):
            for _ in apply(TeacherFit.step, fits, [number] * len(fits)):
                advance()


def _minimize(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
