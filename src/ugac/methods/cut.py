"""CUT and FastCUT (Park et al., 2020): a translated patch matches its source, not the others."""

from typing import Any, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from ugac.methods.base import Batch, NetworkSpec, Preset, Size, Tensors
from ugac.methods.baseline import Baseline, authors_setup
from ugac.nets.layers import initialize
from ugac.utils.settings import Settings


class CutLoss(Settings):
    contrast_weight: NonNegativeFloat = 1.0
    """The weight of the contrastive (PatchNCE) loss."""
    identity_share: float = Field(0.5, ge=0, lt=1)
    """The share of the contrastive loss that is taken on images of domain B."""
    mirror_equivariance: bool = False
    """Whether to mirror the input at random, and its features back."""
    temperature: PositiveFloat = 0.07
    """The temperature of the contrastive loss."""
    patches: int = Field(256, ge=2, le=4096)
    """The number of positions that are sampled in each layer."""
    projection_width: int = Field(256, ge=1, le=1024)
    """The width of the projection MLPs."""


class Projection(nn.Module):
    """Maps patches' features to float32 vectors of length one."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))
        initialize(self, "xavier")

    def forward(self, features: Tensor) -> Tensor:
        vectors = self.layers(features).float()
        return vectors / (torch.linalg.vector_norm(vectors, dim=-1, keepdim=True) + 1e-7)


class Cut(Baseline):
    Loss = CutLoss
    searched = ("contrast_weight",)
    discriminator_first = True

    def __init__(self, spec: NetworkSpec, loss: CutLoss) -> None:
        nn.Module.__init__(self)
        self.loss = loss
        self.source, b = spec.a, spec.b
        # The discriminator judges mirrored translations, so it must know such real images too.
        self.mirror_axis = 2 if spec.framing.flip_axes == (2,) else 3
        self.generators = nn.ModuleDict({"a_to_b": spec.generator.build(spec.a, b, heads=False)})
        self.generators["projections"] = nn.ModuleList(
            Projection(width, loss.projection_width)
            for width in self.generator("a_to_b").tap_widths
        )
        self.discriminators = nn.ModuleDict({"b": spec.discriminator.build(b, spec.crop)})
        self.replayed = {"fake_b": b}

    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        # The small size's rate overwrites CUT's tiny first weights at once, with smooth filters.
        init = "normal" if size == "small" else "xavier"
        return authors_setup(size) | {
            "generator.antialiased": True,
            "generator.init": init,
            "discriminator.antialiased": True,
            "discriminator.init": init,
            "pool": 0,
            "loss.projection_width": 64 if size == "small" else 256,
        }

    @classmethod
    def defaults_for_thumbnails(cls, size: Size) -> dict[str, Any]:
        return super().defaults_for_thumbnails(size) | {
            "generator.blocks": 1,
            "loss.contrast_weight": 0.1,
            "loss.mirror_equivariance": True,
            "loss.patches": 64,
            "discriminator.antialiased": False,
        }

    def generate(self, batch: Batch) -> Tensors:
        inputs = {"fake_b": batch.a}
        if self.loss.identity_share:
            inputs["same_b"] = self._as_source(batch.b)
        out = {}
        if self.loss.mirror_equivariance:
            out["mirrored"] = mirrored = torch.rand((), device=batch.a.device) < 0.5
            inputs = {
                name: torch.where(mirrored, x.flip(self.mirror_axis), x)
                for name, x in inputs.items()
            }
        means = self.generator("a_to_b").means(*inputs.values())
        return out | dict(zip(inputs, means, strict=True))

    def generator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        weight, share = self.loss.contrast_weight, self.loss.identity_share
        mirrored = out.get("mirrored")
        terms = {
            "contrast": weight * (1 - share) * self._contrast(batch.a, out["fake_b"], mirrored),
            "adversarial": self.discriminator("b").loss(out["fake_b"], 1),
        }
        if share:
            terms["identity"] = weight * share * self._contrast(batch.b, out["same_b"], mirrored)
        return terms

    def discriminator_losses(self, batch: Batch, out: Tensors) -> Tensors:
        return {
            "discriminator_b": self.discriminator("b").discriminator_loss(batch.b, out["fake_b"])
            / 2
        }

    def _contrast(self, source: Tensor, output: Tensor, mirrored: Tensor | None) -> Tensor:
        """Return PatchNCE: the cross-entropy of finding each output patch among its source's."""
        generator = self.generator("a_to_b")
        with torch.no_grad():
            key_maps = generator.taps(self._as_source(source))
        query_maps = generator.taps(self._as_source(output))
        projections = cast(nn.ModuleList, self.generators["projections"])
        terms = []
        for project, key_map, query_map in zip(projections, key_maps, query_maps, strict=True):
            height, width = key_map.shape[2:]
            draws = torch.rand(height * width, device=source.device)
            at = draws.topk(min(self.loss.patches, height * width)).indices
            with torch.no_grad():
                keys = project(_patches(key_map, at))
            if mirrored is not None:  # as if the feature maps were mirrored back
                places = torch.arange(height * width, device=at.device).view(1, 1, height, width)
                at = torch.where(
                    mirrored, places.flip(self.mirror_axis).flatten().gather(0, at), at
                )
            queries = project(_patches(query_map, at))
            with torch.autocast(source.device.type, enabled=False):
                logits = queries @ keys.mT / self.loss.temperature
            terms.append((logits.logsumexp(2) - logits.diagonal(0, 1, 2)).mean())
        return torch.stack(terms).mean()

    def _as_source(self, images: Tensor) -> Tensor:
        """Return images that the encoder can read: grey ones, where B has other channels than A."""
        if images.shape[1] == self.source.planes:
            return images
        grey = images.unflatten(1, (self.source.slices, -1)).mean(2, keepdim=True)
        return grey.expand(-1, -1, self.source.channels, -1, -1).flatten(1, 2)


class FastCut(Cut):
    @staticmethod
    def defaults(preset: Preset, size: Size) -> dict[str, Any]:
        return Cut.defaults(preset, size) | {
            "loss.contrast_weight": 10.0,
            "loss.identity_share": 0.0,
            "loss.mirror_equivariance": True,
            "optimizer.steady_share": 0.75,
        }


def _patches(features: Tensor, positions: Tensor) -> Tensor:
    """Return N×positions×C out of N×C×H×W."""
    return features.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, positions)
