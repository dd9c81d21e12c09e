"""UGAC (Upadhyay, Chen and Akata, 2021): cycle consistency as a generalized Gaussian likelihood."""

from typing import Any

from pydantic import NonNegativeFloat

from ugac.methods.base import Batch, BidirectionalMethod, NetworkSpec, Preset, Size, Tensors
from ugac.utils.settings import Settings


class UgacLoss(Settings):
    cycle_weight: NonNegativeFloat = 10.0
    adversarial_weight: NonNegativeFloat = 2.0


class Ugac(BidirectionalMethod):
    Loss = UgacLoss
    heads = True
    searched = ("cycle_weight",)

    def __init__(self, spec: NetworkSpec, loss: UgacLoss) -> None:
        super().__init__(spec)
        self.loss = loss

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return {
            "generator.kind": "cascade",
            "discriminator.norm": "batch",
            "optimizer.rate": 1e-3 if size == "small" else 2e-4,
        }

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        back_to_a = self.generators["b_to_a"](out["fake_b"])
        back_to_b = self.generators["a_to_b"](out["fake_a"])
        return {
            "cycle": self.loss.cycle_weight * (back_to_a.loss(batch.a) + back_to_b.loss(batch.b)),
            "adversarial": self.loss.adversarial_weight * self.adversarial_loss(out),
        }
