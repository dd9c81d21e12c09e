"""One direction of a model as an ordinary PyTorch module, which can be traced."""

import copy
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.normalization import Domain
from ugac.inference.tiling import TiledPredictor, vote
from ugac.inference.uncertainty import ErrorModel, Uncertainty

OUTPUTS = "image", "sigma", "lower", "upper"


class TranslatorModule(nn.Module):
    """Maps N×C×H×W in the source files' units to a dictionary of `OUTPUTS` in the target's.

    It makes the translator's passes over the whole of each image, and checks no units. To a model
    of volumes, the batch is the slices of one volume, in order.
    """

    def __init__(self, passes: TiledPredictor, source: Domain, target: Domain) -> None:
        super().__init__()
        self.generator = copy.deepcopy(passes.generator)  # so that it may move or learn by itself
        self._predictor, self._source, self._target = passes, source, target
        self._uncertainty = finish = cast(Uncertainty | None, passes.finish)
        self.error_model = nn.Module()
        for name, tensor in (
            vars(finish.error_model).items() if finish and finish.error_model else ()
        ):
            self.error_model.register_buffer(name, tensor)

    def forward(self, input: Tensor) -> dict[str, Tensor]:
        passes, source, target = self._predictor, self._source, self._target
        height, width = input.shape[2:]
        scaled = (self._in_domain(input[:, : source.channels]) - source.low) / source.span
        right, below = (passes.tiling.padded_size(size) - size for size in (width, height))
        slabs = F.pad(scaled, (0, right, 0, below), mode="replicate")
        if passes.tta.slices > 1:
            around = torch.cat([slabs[:1], slabs, slabs[-1:]])
            slabs = torch.cat([around[:-2], slabs, around[2:]], 1)
        maps = passes.forward(self.generator, slabs, (0, 0))
        if passes.tta.slices > 1:
            maps = {k: m.chunk(3, 1)[1] for k, m in maps.items()} | {"image": vote(maps["image"])}
        if finish := self._uncertainty:
            fitted = dict(self.error_model.named_buffers())
            maps = replace(finish, error_model=ErrorModel(**fitted) if fitted else None)(maps)
        results = {}
        for name in (name for name in OUTPUTS if name in maps):
            values = maps[name].narrow(2, 0, height).narrow(3, 0, width)
            if name == "sigma":
                results[name] = values * target.span
            else:
                values = values.clamp(*target.limits) * target.span + target.low
                results[name] = values.repeat(1, 3, 1, 1) if target.grey_as_rgb else values
        return results

    def _in_domain(self, pixels: Tensor) -> Tensor:
        """Do on tensors what `Domain.converter` does to input in the right units."""
        source = self._source
        if source.scaling == "hounsfield":
            return pixels.clamp_min(source.low)
        if source.scaling != "per_image":
            return pixels
        level = _bright_level(pixels.reshape(1, -1) if source.volumes else pixels.flatten(1))
        known = level > 0
        if source.volumes:  # one slice does not tell its volume's brightness
            known = known & (torch.ones_like(pixels[:, 0, 0, 0]).sum() > 1)
        return pixels * (source.high / level.where(known, source.high)).view(-1, 1, 1, 1)


def _bright_level(rows: Tensor) -> Tensor:
    """Return each row's `domain.bright_level`, with shapes that do not depend on the values."""
    ordered = rows.sort(dim=1).values

    def nearly_highest(above: Tensor | float) -> Tensor:
        count = (ordered > above).sum(1, keepdim=True)
        return ordered.gather(1, rows.shape[1] - 1 - (count + 98) // 100)

    return nearly_highest(0.1 * nearly_highest(0))
