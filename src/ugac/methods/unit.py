"""UNIT (Liu, Breuel and Kautz, 2017): both domains share one noisy latent code."""

from typing import Any, cast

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
from ugac.methods.baseline import Baseline, authors_setup, l1
from ugac.nets.resnet import EncoderDecoder
from ugac.utils.errors import UgacError
from ugac.utils.settings import Settings


class UnitLoss(Settings):
    reconstruction_weight: NonNegativeFloat = 10.0
    """The weight of reconstructing an image in its own domain."""
    cycle_weight: NonNegativeFloat = 10.0
    """The weight of the cycle-consistency loss."""
    latent_weight: NonNegativeFloat = 0.01
    """The weight of the latent codes' mean square."""


class Unit(Baseline, BidirectionalMethod):
    """`a_to_b` holds A's encoder and B's decoder, so each translator ships as one network."""

    Loss = UnitLoss
    own_networks = True
    searched = ("reconstruction_weight", "cycle_weight", "latent_weight")
    discriminator_first = True
    separate_passes = True

    def __init__(self, spec: NetworkSpec, loss: UnitLoss) -> None:
        if spec.generator.kind != "unit":
            raise UgacError(
                "unit needs an encoder and a decoder for each domain, so it cannot take "
                f"generator.kind {spec.generator.kind}. Leave that setting out."
            )
        super().__init__(spec)
        self.loss = loss

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        setup = {k: v for k, v in authors_setup(size).items() if k != "discriminator.init"}
        return setup | {
            "generator.kind": "unit",
            "discriminator.kind": "multiscale",
            "pool": 0,
            "optimizer.rate": setup["optimizer.rate"] if size == "small" else 1e-4,
            "optimizer.schedule": "linear" if size == "small" else "halving",
            "optimizer.weight_decay": 1e-4,
        }

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return {"generator.blocks": 1} | ({"data.batch": 1} if size == "small" else {})

    def generate(self, batch: Batch) -> Tensors:
        to_b, to_a = self._networks()
        code_a, code_b = to_b.encode(batch.a), to_a.encode(batch.b)
        noisy_a, noisy_b = _noisy(code_a), _noisy(code_b)
        return {
            "code_a": code_a,
            "code_b": code_b,
            "noisy_a": noisy_a,
            "noisy_b": noisy_b,
            "fake_b": to_b.decode(noisy_a).mean,
            "fake_a": to_a.decode(noisy_b).mean,
        }

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        to_b, to_a = self._networks()
        again_a, again_b = to_a.encode(out["fake_b"]), to_b.encode(out["fake_a"])
        same_a, back_a = to_a.decode(torch.cat([out["noisy_a"], _noisy(again_a)])).mean.chunk(2)
        same_b, back_b = to_b.decode(torch.cat([out["noisy_b"], _noisy(again_b)])).mean.chunk(2)
        codes = torch.stack([out["code_a"], out["code_b"], again_a, again_b]).float()
        reconstruction = l1(same_a, batch.a) + l1(same_b, batch.b)
        return {
            "reconstruction": self.loss.reconstruction_weight * reconstruction,
            "cycle": self.loss.cycle_weight * (l1(back_a, batch.a) + l1(back_b, batch.b)),
            "latent": self.loss.latent_weight * len(codes) * codes.square().mean(),
            "adversarial": self.adversarial_loss(out),
        }

    def _networks(self) -> tuple[EncoderDecoder, EncoderDecoder]:
        to_b, to_a = self.generator("a_to_b"), self.generator("b_to_a")
        return cast(EncoderDecoder, to_b), cast(EncoderDecoder, to_a)


def _noisy(code: Tensor) -> Tensor:
    return code + white_noise(code)
