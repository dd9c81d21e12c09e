"""CycleGAN (Zhu et al., 2017), and its noisy and guess variants (Bashkirova et al., 2019)."""

from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ugac.data.augmentation import white_noise
from ugac.methods.base import (
    Batch,
    BidirectionalMethod,
    NetworkSpec,
    Preset,
    Size,
    Tensors,
)
from ugac.methods.baseline import SPAN, Baseline, authors_setup, l1, require_equal_channels
from ugac.nets.generator import Slab
from ugac.utils.settings import Settings


class CycleGanLoss(Settings):
    cycle_weight: NonNegativeFloat = 10.0
    """The weight of the cycle-consistency loss."""
    identity_weight: NonNegativeFloat = 5.0
    """The weight of the identity loss. It is 0 if the domains differ in channels."""


class NoisyLoss(CycleGanLoss):
    noise: NonNegativeFloat = 0.1
    """The standard deviation of the noise that is added before translating back."""


class GuessLoss(CycleGanLoss):
    guess_weight: NonNegativeFloat = 2.0
    """The weight of the guess discriminator's loss."""


class CycleGan(Baseline, BidirectionalMethod):
    Loss = CycleGanLoss
    searched: ClassVar[tuple[str, ...]] = ("cycle_weight", "identity_weight")
    discriminator_weight = 0.5

    def __init__(self, spec: NetworkSpec, loss: CycleGanLoss) -> None:
        super().__init__(spec)
        self.loss = loss
        if loss.identity_weight:
            require_equal_channels(spec)

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return authors_setup(size)

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return super().defaults_for_thumbnails(size) | {
            "loss.cycle_weight": 2.0,
            "loss.identity_weight": 0.0,
        }

    def generate(self, batch: Batch) -> Tensors:
        to_b, to_a = self.generator("a_to_b"), self.generator("b_to_a")
        if self.loss.identity_weight:
            fake_b, same_b = to_b.means(batch.a, batch.b)
            fake_a, same_a = to_a.means(batch.b, batch.a)
            out = {"fake_b": fake_b, "fake_a": fake_a, "same_b": same_b, "same_a": same_a}
        else:
            out = super().generate(batch)
        return out | {
            "back_a": to_a(self.handed_back(out["fake_b"])).mean,
            "back_b": to_b(self.handed_back(out["fake_a"])).mean,
        }

    def handed_back(self, fake: Tensor) -> Tensor:
        """Return what the way back starts from."""
        return fake

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        cycle = l1(out["back_a"], batch.a) + l1(out["back_b"], batch.b)
        terms = {"cycle": self.loss.cycle_weight * cycle, "adversarial": self.adversarial_loss(out)}
        if self.loss.identity_weight:
            identity = l1(out["same_a"], batch.a) + l1(out["same_b"], batch.b)
            terms["identity"] = self.loss.identity_weight * identity
        return terms


class NoisyCycleGan(CycleGan):
    """Noise between the generators wipes out faint patterns that would hide the input."""

    Loss = NoisyLoss
    imitates = ("gaussian", "rician")
    loss: NoisyLoss

    def handed_back(self, fake: Tensor) -> Tensor:
        return fake + self.loss.noise / SPAN * white_noise(fake)


class GuessCycleGan(CycleGan):
    """A further discriminator guesses which of two images is the other's reconstruction.

    It has no pool, which would hand it unrelated images to compare.
    """

    Loss = GuessLoss
    searched = (*CycleGan.searched, "guess_weight")
    loss: GuessLoss

    def __init__(self, spec: NetworkSpec, loss: GuessLoss) -> None:
        super().__init__(spec, loss)
        for name, slab in (("guess_a", spec.a), ("guess_b", spec.b)):
            both = Slab(2 * slab.channels, slab.slices)
            self.discriminators[name] = spec.discriminator.build(both, spec.crop)

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return super().defaults_for_thumbnails(size) | {"loss.guess_weight": 0.4}

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        a = self._guess("guess_a", batch.a, out["back_a"], fooling=True)
        b = self._guess("guess_b", batch.b, out["back_b"], fooling=True)
        return super().generator_losses(batch, out) | {"guess": self.loss.guess_weight * (a + b)}

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        return super().discriminator_losses(batch, out) | {
            "guess_a": self._guess("guess_a", batch.a, out["back_a"], fooling=False),
            "guess_b": self._guess("guess_b", batch.b, out["back_b"], fooling=False),
        }

    def _guess(self, name: str, real: Tensor, back: Tensor, *, fooling: bool) -> Tensor:
        back_first = torch.rand((), device=real.device) < 0.5
        both = torch.where(back_first, torch.cat([back, real], 1), torch.cat([real, back], 1))
        return self.discriminator(name).loss(both, (~back_first if fooling else back_first).float())
