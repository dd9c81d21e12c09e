"""UGAC (Upadhyay, Chen and Akata, 2021): cycle consistency as a generalized Gaussian likelihood."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ugac.ggd import Estimate, negative_log_likelihood
from ugac.methods.base import Batch, BidirectionalMethod, NetworkSpec, Preset, Size, Tensors
from ugac.methods.baseline import Baseline
from ugac.utils.settings import Settings


class UgacLoss(Settings):
    cycle_weight: NonNegativeFloat = 10.0
    """The weight of the cycle-consistency loss."""
    adversarial_weight: NonNegativeFloat = 2.0
    """The weight of the adversarial loss."""
    fixed_alpha_beta: tuple[PositiveFloat, PositiveFloat] | None = None
    """An α and a β for all pixels, such as `[1,2]`, in place of learned ones. It leaves no σ."""


class Ugac(Baseline, BidirectionalMethod):
    Loss = UgacLoss
    searched = ("cycle_weight",)

    def __init__(self, spec: NetworkSpec, loss: UgacLoss) -> None:
        self.heads = loss.fixed_alpha_beta is None
        super().__init__(spec)
        self.loss = loss

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return {
            "generator.kind": "cascade",
            "discriminator.norm": "batch",
            "optimizer.rate": 1e-3 if size == "small" else 2e-4,
        }

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        """A second U-Net stayed at a wrong contrast, and dropout costs a narrow one accuracy."""
        networks = {"generator.length": 1, "generator.levels": 2, "discriminator.layers": 2}
        small = {"generator.dropout": 0.0, "data.batch": 2, "optimizer.rate": 2e-3}
        return networks | {"loss.cycle_weight": 0.1} | (small if size == "small" else {})

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        back_to_a = self.generator("b_to_a")(out["fake_b"])
        back_to_b = self.generator("a_to_b")(out["fake_a"])
        cycle = self._likelihood(back_to_a, batch.a) + self._likelihood(back_to_b, batch.b)
        return {
            "cycle": self.loss.cycle_weight * cycle,
            "adversarial": self.loss.adversarial_weight * self.adversarial_loss(out),
        }

    def _likelihood(self, back: Estimate, real: Tensor) -> Tensor:
        if self.loss.fixed_alpha_beta is None:
            return back.loss(real)
        alpha, beta = (torch.full((), x, device=real.device) for x in self.loss.fixed_alpha_beta)
        return negative_log_likelihood(back.mean - real, alpha, beta).mean()
