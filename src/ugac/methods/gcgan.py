"""GcGAN (Fu et al., 2019): turning the input turns the translation."""

from typing import Any, Literal

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ugac.methods.base import (
    Batch,
    NetworkSpec,
    Preset,
    Size,
    Tensors,
)
from ugac.methods.baseline import Baseline, authors_setup, l1, require_equal_channels
from ugac.utils.settings import Settings


class GcGanLoss(Settings):
    geometry_weight: NonNegativeFloat = 20.0
    """The weight of the geometry-consistency loss."""
    identity_weight: NonNegativeFloat = 5.0
    """The weight of the identity loss. It is 0 if the domains differ in channels."""
    transform: Literal["rotation", "flip"] = "rotation"
    """The geometric transform: a rotation by 90°, or a vertical flip."""


class GcGan(Baseline):
    Loss = GcGanLoss
    searched = ("geometry_weight", "identity_weight")

    def __init__(self, spec: NetworkSpec, loss: GcGanLoss) -> None:
        nn.Module.__init__(self)
        if loss.identity_weight:
            require_equal_channels(spec)
        self.loss = loss
        a, b = spec.a, spec.b
        self.generators = nn.ModuleDict({"a_to_b": spec.generator.build(a, b, heads=False)})
        self.discriminators = nn.ModuleDict(
            {name: spec.discriminator.build(b, spec.crop) for name in ("b", "turned")}
        )
        self.replayed = {"fake_b": b, "fake_turned": b}

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return authors_setup(size)

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return super().defaults_for_thumbnails(size) | {
            "loss.geometry_weight": 4.0,
            "loss.identity_weight": 0.0,
        }

    def generate(self, batch: Batch) -> Tensors:
        inputs = {"fake_b": batch.a, "fake_turned": self._turn(batch.a)}
        if self.loss.identity_weight:
            inputs |= {"same_b": batch.b, "same_turned": self._turn(batch.b)}
        return dict(zip(inputs, self.generator("a_to_b").means(*inputs.values()), strict=True))

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        fake, turned = out["fake_b"], out["fake_turned"]
        expected = self._turn(fake)
        geometry = l1(expected, turned.detach()) + l1(turned, expected.detach())
        of_upright, of_turned = self.discriminator("b"), self.discriminator("turned")
        terms = {
            "geometry": self.loss.geometry_weight * geometry,
            "adversarial": of_upright.loss(fake, 1) + of_turned.loss(turned, 1),
        }
        if self.loss.identity_weight:
            identity = l1(out["same_b"], batch.b) + l1(out["same_turned"], self._turn(batch.b))
            terms["identity"] = self.loss.identity_weight * identity
        return terms

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        upright = self.discriminator("b").discriminator_loss(batch.b, out["fake_b"])
        turned = self.discriminator("turned").discriminator_loss(
            self._turn(batch.b), out["fake_turned"]
        )
        return {"discriminator_b": upright / 2, "discriminator_turned": turned / 2}

    def _turn(self, images: Tensor) -> Tensor:
        """Rotate by 90° clockwise, or flip upside down."""
        return images.rot90(-1, (2, 3)) if self.loss.transform == "rotation" else images.flip(2)
