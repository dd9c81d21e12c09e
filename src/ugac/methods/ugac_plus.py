"""The default method: UGAC's likelihood, balanced, on a round trip that meets damage."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ugac.data.augmentation import corrupt, mirror, per_image
from ugac.data.normalization import DIRECTIONS, Direction
from ugac.methods.base import Batch, BidirectionalMethod, NetworkSpec, Preset, Size, Tensors
from ugac.utils.settings import Settings

_CORRUPTED_PAIRS = 0.3
_MIN_BRIGHTNESS_SPREAD = 0.02
_BURST_STEPS = 400
_NETWORKS = {  # each level's width and blocks
    ("scan", "small"): ((32, 64), (1, 2)),
    ("scan", "full"): ((64, 128), (1, 2)),
    ("photo", "small"): ((32, 64, 96), (1, 1, 2)),
    ("photo", "full"): ((64, 128, 256), (1, 1, 3)),
}

_GREY_LEVELS = 16
_GREY_LEVEL_WIDTH = 1 / 30


class UgacPlusLoss(Settings):
    cycle_weight: NonNegativeFloat = 20.0
    adversarial_weight: NonNegativeFloat = 1.0
    pair_weight: NonNegativeFloat = 20.0
    # A copy of the input closes the cycle too. At full weight from the start, the cycle settles on
    # one before the discriminators can tell that the contrast is wrong.
    cycle_warmup_steps: NonNegativeInt = 0
    structure_weight: NonNegativeFloat = 0.0
    # Before the discriminators have set the contrast, the term would lock in the input's own.
    structure_start_step: NonNegativeInt = 500
    # Extra weight that fades. It pulls anatomy into place; kept up, it would flatten the mapping
    # into a tone curve.
    structure_burst: NonNegativeFloat = 0.0
    # A discriminator that scores better than this waits, once the mapping is found. Left to
    # win, it memorizes a small data set, and the generator follows it away from the input.
    discriminator_floor: float = Field(0.0, ge=0, lt=0.5)
    floor_start_step: NonNegativeInt = 1000
    # Instance norm leaves the discriminators nearly blind to overall brightness.
    brightness_weight: NonNegativeFloat = 0.0
    corrupted_share: float = Field(0.5, ge=0, le=1)
    noise: NonNegativeFloat = 0.03
    mirror_vertical: bool = False


class UgacPlus(BidirectionalMethod):
    Loss = UgacPlusLoss
    heads = True
    # Rician noise is nearly Gaussian, and to a local generator a bias field is a gain.
    imitates = ("gaussian", "uniform", "impulse", "rician", "bias")

    def __init__(self, spec: NetworkSpec, loss: UgacPlusLoss) -> None:
        super().__init__(spec)
        self.loss = loss
        self.quantitative = dict(zip(DIRECTIONS, spec.quantitative, strict=True))  # by the reader
        if loss.brightness_weight:  # for A and B: the mean and the deviation of windows' means
            self.brightness = torch.nn.Buffer(torch.ones(2, 2))

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        scan, small = preset == "scan", size == "small"
        widths, blocks = _NETWORKS["scan" if scan else "photo", size]
        for_scans = {
            "structure_weight": 1.5,
            "structure_burst": 5.0,
            "structure_start_step": 100 if small else 200,
            "brightness_weight": 0.15,
            "discriminator_floor": 0.42,
            "floor_start_step": 500 if small else 2000,
            "corrupted_share": 0.7,
            "mirror_vertical": True,
        }
        return {
            "data": {"batch": 8 if scan and not small else 4},
            "contrast": "auto",
            "trial_steps": 300 if small else 600,
            "keep_best": True,
            "gain_doubt": scan,
            "turned_view": scan,
            # More steadies the output further, but erases small findings.
            "dither": 0.02 if scan else 0.0,
            "generator": {"kind": "local", "widths": widths, "blocks": blocks},
            "discriminator": {"width": (16 if scan else 32) if small else 64},
            "loss": for_scans if scan else {"cycle_weight": 10.0 if small else 20.0},
            "optimizer": {"rate": 2e-3 if small else 4e-4, "muon_rate": 0.03 if small else 0.01},
        }

    @staticmethod
    def defaults_with_pairs(preset: Preset) -> dict[str, Any]:
        """Pairs tell the mapping, so what only guesses at it steps back."""
        for_scans = {
            "data.pair_warp": 1.0,
            "loss.structure_weight": 1.0,
            "loss.structure_burst": 0.0,
        }
        return {
            "contrast": "free",
            "loss.pair_weight": 40.0,
            "loss.adversarial_weight": 0.5,
        } | (for_scans if preset == "scan" else {"data.pair_warp": 0.3})

    def observe(self, sample: Callable[[], tuple[Tensor, Tensor]]) -> None:
        if self.loss.brightness_weight:
            means = [windows.mean((1, 2, 3)) for windows in sample()]
            usual = [(m.mean(), m.std().clamp_min(_MIN_BRIGHTNESS_SPREAD)) for m in means]
            self.brightness.copy_(torch.tensor(usual))

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        loss, fake_a, fake_b = self.loss, out["fake_a"], out["fake_b"]
        cycle = self._return("b_to_a", fake_b, batch.a) + self._return("a_to_b", fake_a, batch.b)
        warmed = ((batch.step + 1) / (loss.cycle_warmup_steps + 1)).clamp_max(1) ** 4
        terms = {
            "cycle": loss.cycle_weight * warmed * cycle,
            "adversarial": loss.adversarial_weight * self.adversarial_loss(out),
        }
        if loss.structure_weight:
            shared = _structure(batch.a, fake_b) + _structure(batch.b, fake_a)
            age = batch.step - loss.structure_start_step
            burst = loss.structure_burst * (1 - age / _BURST_STEPS).clamp_min(0)
            terms["structure"] = -(loss.structure_weight + burst) * (age >= 0) * shared.mean()
        if loss.brightness_weight:
            centres, spreads = self.brightness.unbind(1)
            scores = (torch.stack([fake_a.mean(), fake_b.mean()]) - centres) / spreads
            terms["brightness"] = loss.brightness_weight * scores.square().sum()
        if batch.pairs is not None:
            a, b = batch.pairs
            to_b = self._fit("a_to_b", self._damage("a_to_b", a, _CORRUPTED_PAIRS), b)
            to_a = self._fit("b_to_a", self._damage("b_to_a", b, _CORRUPTED_PAIRS), a)
            terms["pairs"] = loss.pair_weight * (to_b + to_a)
        return terms

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        floor = self.loss.discriminator_floor * (batch.step >= self.loss.floor_start_step)
        terms = super().discriminator_losses(batch, out)
        return {name: term.where(term >= floor, term.detach()) for name, term in terms.items()}

    def _return(self, direction: Direction, fake: Tensor, original: Tensor) -> Tensor:
        """Return the loss of the way back, from a mirrored, damaged translation.

        The damage teaches a generator to read bad input, gives its heads real errors to learn
        from, and wipes out faint patterns in which the first pass could hide its input.
        """
        both = mirror(torch.cat([fake, original], 1), True, self.loss.mirror_vertical)
        fake, original = both.split([fake.shape[1], original.shape[1]], 1)
        fake = self._damage(direction, fake, self.loss.corrupted_share)
        fake = fake + self.loss.noise * torch.randn_like(fake)
        return self._fit(direction, fake, original.detach())

    def _damage(self, direction: Direction, images: Tensor, share: float) -> Tensor:
        """Corrupt a share of the images, detached, so that nothing learns to anticipate it."""
        chosen, quantitative = per_image(images) < share, self.quantitative[direction]
        return torch.where(chosen, corrupt(images.detach(), quantitative=quantitative), images)

    def _fit(self, direction: Direction, source: Tensor, target: Tensor) -> Tensor:
        return self.generators[direction](source).loss(target, balanced=True)


def _structure(source: Tensor, fake: Tensor) -> Tensor:
    """Return their mutual information, with no gradient along the translation's overall gain.

    A brighter image spreads over more grey levels, so the plain term would brighten it.
    """
    size = (fake.clamp_min(0).square().mean((1, 2, 3), keepdim=True) + 1e-4).sqrt()
    return mutual_information(source, fake * (size.detach() / size))


def mutual_information(first: Tensor, second: Tensor) -> Tensor:
    """Return the nats shared by the grey levels of two N×C×H×W batches in [0, 1], per image."""
    with torch.autocast(first.device.type, enabled=False):
        joint = _memberships(first) @ _memberships(second).mT / first[0, 0].numel()
    return _entropy(joint.sum(1)) + _entropy(joint.sum(2)) - _entropy(joint.flatten(1))


def _memberships(images: Tensor) -> Tensor:
    """Return N×LEVELS×pixels soft assignments, which sum to one over the levels."""
    grey = images.float().mean(1).clamp(0, 1).flatten(1)[:, None]
    centres = torch.linspace(0, 1, _GREY_LEVELS, device=images.device)[:, None]
    # Farther levels would get subnormal weights, which slow a CPU severalfold.
    weights = (-0.5 * ((grey - centres) / _GREY_LEVEL_WIDTH).clamp(-6, 6).square()).exp()
    return weights / weights.sum(1, keepdim=True)


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-8).log()).sum(1)
