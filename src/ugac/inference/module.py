"""One direction of a model as an ordinary PyTorch module, which can be traced."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.data.normalization import Domain
from ugac.inference.maps import IMAGE_MAPS
from ugac.inference.tiling import TiledPredictor, as_slabs, middle_slice, vote
from ugac.inference.uncertainty import ErrorModel
from ugac.utils.errors import UgacError


class TranslatorModule(nn.Module):
    """Maps N×C×H×W in the source files' units to `image`, `sigma`, `lower` and `upper`, by name.

    Those that the model has come in the target's units. It makes the translator's passes over the
    whole of each image, and checks no units. To a model of volumes, the batch is the slices of one
    volume, in order.
    """

    def __init__(self, predictor: TiledPredictor, source: Domain, target: Domain) -> None:
        super().__init__()
        self.generator = copy.deepcopy(predictor.generator)  # so that it may move or learn alone
        self._predictor, self._source, self._target = predictor, source, target
        self.error_model = nn.Module()
        if predictor.uncertainty and predictor.uncertainty.error_model:
            for name, tensor in vars(predictor.uncertainty.error_model).items():
                self.error_model.register_buffer(name, tensor)

    def forward(self, input: Tensor) -> dict[str, Tensor]:
        predictor, target = self._predictor, self._target
        self._check(input)
        height, width = input.shape[2:]
        right, below = (predictor.tiling.padded_size(size) - size for size in (width, height))
        known = input.isfinite().all(1, keepdim=True)
        background = input.new_tensor(self._source.background_value.tolist())[:, None, None]
        scaled = self._source.scale_tensor(input.where(known, background))
        scaled = F.pad(scaled, (0, right, 0, below), mode="replicate")
        if predictor.tta.slices == 1:
            maps = predictor.forward(self.generator, scaled, (0, 0))
        else:
            slabs = as_slabs(torch.cat([scaled[:1], scaled, scaled[-1:]]))
            maps = predictor.forward(self.generator, slabs, (0, 0))
            maps = replace(maps.apply(middle_slice), image=vote(maps.image))
        if predictor.uncertainty:
            fitted = dict(self.error_model.named_buffers())
            error_model = ErrorModel(**fitted) if fitted else None
            maps = replace(predictor.uncertainty, error_model=error_model)(scaled, maps)

        def in_units(name: str, padded: Tensor) -> Tensor:
            values = padded.narrow(2, 0, height).narrow(3, 0, width)
            values = (
                target.unscale_tensor(values) if name in IMAGE_MAPS else values * target.sigma_unit
            )
            return values.where(known, torch.nan)

        return maps.outputs().apply_named(in_units).present()

    def _check(self, input: object) -> None:
        counts = (1, 3) if self._source.grey_as_rgb else (self._source.channels,)
        if not isinstance(input, Tensor):
            raise UgacError(f"the module takes a tensor, not {type(input).__name__}.")
        if input.ndim != 4 or input.shape[1] not in counts or 0 in input.shape:
            raise UgacError(
                f"the input has shape {tuple(input.shape)}. Give N×{counts[-1]}×H×W, with the "
                "channels second."
            )
