"""The frame of the cycle methods: a generator and a discriminator for each direction."""

from typing import cast

from torch import Tensor, nn

from ugac.domain import DIRECTIONS, Direction
from ugac.methods.base import Batch, Blueprint, Method, Tensors
from ugac.nets.generator import Generator
from ugac.nets.patchgan import PatchGAN


class TwoWay(Method):
    def __init__(self, blueprint: Blueprint) -> None:
        nn.Module.__init__(self)
        a, b = blueprint.a, blueprint.b
        self.generators = nn.ModuleDict(
            {"a_to_b": blueprint.generator.build(a, b), "b_to_a": blueprint.generator.build(b, a)}
        )
        self.discriminators = nn.ModuleDict(
            {"a": PatchGAN(a, blueprint.discriminator), "b": PatchGAN(b, blueprint.discriminator)}
        )
        self.replayed = {"fake_a": a, "fake_b": b}

    def generate(self, batch: Batch) -> Tensors:
        return {
            "fake_b": self.generators["a_to_b"](batch.a).mean,
            "fake_a": self.generators["b_to_a"](batch.b).mean,
        }

    def adversarial_loss(self, out: Tensors) -> Tensor:
        a, b = self._judges()
        return a.fooling_loss(out["fake_a"]) + b.fooling_loss(out["fake_b"])

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        a, b = self._judges()
        return {
            "discriminator_a": a.judging_loss(batch.a, out["fake_a"]),
            "discriminator_b": b.judging_loss(batch.b, out["fake_b"]),
        }

    def translators(self) -> dict[Direction, Generator]:
        return {name: cast(Generator, self.generators[name]) for name in DIRECTIONS}

    def _judges(self) -> tuple[PatchGAN, PatchGAN]:
        return cast(PatchGAN, self.discriminators["a"]), cast(PatchGAN, self.discriminators["b"])
