"""The second stage: a teacher that can only recolour, fitted to the coarse matches.

It cannot move or invent structure, and what it learns on large structures, which are all that the
matches get right, carries to the finest ones.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.augmentation import jitter_gain, mirror, places, sample_at
from ugac.data.framing import Framing, shrink
from ugac.nets.discriminators import PatchGANSettings
from ugac.nets.generator import Slab
from ugac.utils.devices import autocast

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


def fit_teacher(
    teacher: ToneCurves,
    examples: list[tuple[Tensor, Tensor]],
    real: Tensor,
    framing: Framing,
    steps: int,
    adversarial: bool,
    dtype: torch.dtype,
    advance: Callable[[], None],
) -> None:
    """Fit the curves to sets of views with their coarse targets; each set fills part of a batch.

    Matches are blurred averages, and give too little contrast. So the last steps may add a
    discriminator, which sees the `real` images of the other domain.
    """
    device = real.device
    live = copy.deepcopy(teacher).requires_grad_(True)
    settings = PatchGANSettings(width=12, norm="none", init="kaiming")
    discriminator = settings.build(Slab(real.shape[1]), real.shape[-1]).to(device)
    optimizer, opponent = (
        torch.optim.Adam(net.parameters(), rate, (0.5, 0.99), fused=True)
        for net, rate in ((live, _RATES[0]), (discriminator, _DISCRIMINATOR_RATE))
    )
    plain_steps = steps - int(adversarial * _ADVERSARIAL_SHARE * steps)
    jitter = 0 if teacher.quantitative else _GAIN_JITTER
    spread = teacher.target_moments[1].mean()
    flips = framing.flip_horizontal, framing.flip_vertical

    for step in range(steps):
        late = step >= plain_steps
        views, targets = _draw(examples, framing)
        views = jitter_gain(views if late else shrink(views, framing.coarse_side), jitter)
        with autocast(device, dtype):
            made = live(views)
            error = shrink(made, framing.coarse_side) - targets
            loss = _MATCH_WEIGHT / spread * F.avg_pool2d(error, 1 + late).abs().mean()
            if late:
                ramp = min((step - plain_steps) / 100, 1)
                loss = loss + ramp * discriminator.requires_grad_(False).loss(made, 1)
        optimizer.param_groups[0]["lr"] = _RATES[late]
        _minimize(optimizer, loss)
        if late:
            shown = mirror(real[torch.randint(len(real), (len(made),))], *flips)
            with autocast(device, dtype):
                loss = discriminator.requires_grad_(True).discriminator_loss(shown, made.detach())
            _minimize(opponent, loss)
        with torch.no_grad():
            weight = max(_EMA_WEIGHT, 1 / (1 + step / 4))
            torch._foreach_lerp_(list(teacher.parameters()), list(live.parameters()), weight)
        advance()


def _draw(examples: list[tuple[Tensor, Tensor]], framing: Framing) -> tuple[Tensor, Tensor]:
    drawn = []
    for each in examples:
        for index in torch.randint(len(each[0]), (_BATCH // len(examples),)).tolist():
            axes = [axis for axis in framing.flip_axes if torch.rand(()) < 0.5]
            drawn.append([images[index, None].flip(axes) for images in each])
    views, targets = map(torch.cat, zip(*drawn, strict=True))
    return views, targets


def _minimize(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
