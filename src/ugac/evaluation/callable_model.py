"""Any function of images as a translator, so that it can be evaluated like a model."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ugac.data.normalization import Domain
from ugac.evaluation.held_out import HeldOut
from ugac.ggd import Estimate
from ugac.inference.model_file import Model, ModelCard
from ugac.inference.translator import Translator, as_array
from ugac.io.arrays import Pixels
from ugac.io.image import MAX_PIXELS, with_channels
from ugac.nets.generator import Generator
from ugac.utils.errors import UgacError

Function = Callable[[Pixels], ArrayLike]


def as_translator(function: Function, files: HeldOut) -> Translator:
    """Wrap a function from inputs to targets, with the ranges of their files."""
    if isinstance(function, torch.nn.Module):
        raise UgacError(
            "an nn.Module does not state its layout and range. Wrap it in a function that takes "
            "an H×W or H×W×C NumPy array in the files' units."
        )
    domains = []
    for side in (files.inputs, files.targets):
        domain = side.fitted_domain()
        # The function expects the files' own values.
        domains.append(side.fitted_domain("fitted") if domain.scaling == "per_image" else domain)
    card = ModelCard(
        method=getattr(function, "__name__", type(function).__name__),
        generator=None,
        heads=False,
        directions=("a_to_b",),
        a=domains[0],
        b=domains[1],
        steps_done=0,
        steps_planned=0,
    )
    generator = _FunctionGenerator(function, card.a, card.b)
    return Translator(Model(card, {"a_to_b": generator}), "cpu")


class _FunctionGenerator(Generator):
    stride, reach = 1, MAX_PIXELS  # whole images, as they are

    def __init__(self, function: Function, source: Domain, target: Domain) -> None:
        super().__init__()
        self._function, self._source, self._target = function, source, target
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # tells the device

    def forward(self, x: Tensor) -> Estimate:
        source = self._source
        images = source.to_units(x.permute(0, 2, 3, 1).numpy())
        if np.dtype(source.dtype).kind != "f":  # undo the rounding of the way there and back
            whole = np.rint(images)
            images = np.where(np.abs(images - whole) < 3e-7 * source.span, whole, images)
        results = np.stack([self._translated(image) for image in images])
        return Estimate(torch.from_numpy(self._target.scale(results)).permute(0, 3, 1, 2))

    def _translated(self, image: Pixels) -> Pixels:
        image = image.repeat(3, axis=2) if self._source.grey_as_rgb else image
        with torch.inference_mode(False):
            given = self._function(image[..., 0] if image.shape[2] == 1 else image)
        result, target, size = as_array(given), self._target, image.shape[:2]
        channels = {target.channels, 3 if target.grey_as_rgb else target.channels}
        shapes = [*([size] if 1 in channels else []), *((*size, n) for n in sorted(channels))]
        if result.shape not in shapes or result.dtype.kind not in "uif":
            raise UgacError(
                f"the function returned {result.dtype} of shape {result.shape}, not numbers of "
                f"shape {shapes[0]}. Return one image of the input's size, with channels last."
            )
        if not np.isfinite(result).all():
            raise UgacError(
                "the function returned NaN or infinite values. Damaged input may leave the files' "
                "range: make it take such values, or pass clip=True."
            )
        return with_channels(result.reshape(*size, -1).astype(np.float32), target.channels)
