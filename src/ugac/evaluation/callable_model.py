"""Any function of images as a translator, so that it can be evaluated like a model."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ugac.data.dataset import read_all
from ugac.data.layout import Sources
from ugac.data.normalization import DIRECTIONS, Domain, fit_domain
from ugac.ggd import Estimate
from ugac.inference.model_file import Model, ModelCard
from ugac.inference.translator import Translator, as_array
from ugac.io.arrays import Pixels
from ugac.io.image import MAX_PIXELS, with_channels
from ugac.nets.generator import Generator
from ugac.utils.errors import UgacError, listing
from ugac.utils.progress import Display

Function = Callable[[Pixels], ArrayLike]


def as_translator(function: Function, sources: Sources, display: Display) -> Translator:
    """Wrap a function for either direction, with the ranges of the files that it will be given."""
    if isinstance(function, torch.nn.Module):
        raise UgacError(
            "a module cannot tell its layout and range. Wrap it in a function that takes an H×W "
            "or H×W×C NumPy array in the files' units."
        )
    files, problems = read_all(sources, None, display)
    if not all(files):
        raise UgacError(listing(problems))
    domains = []
    for source, found in zip(sources, files, strict=True):
        all_stats = {path: file.stats for path, file in found.items()}
        domain = fit_domain(source.folder, all_stats)
        if domain.scaling == "per_image":  # the function expects the files' own values
            domain = fit_domain(source.folder, all_stats, "fitted")
        domains.append(domain.model_copy(update={"spacing_mm": None}))
    card = ModelCard(
        method=getattr(function, "__name__", type(function).__name__),
        generator=None,
        heads=False,
        directions=DIRECTIONS,
        a=domains[0],
        b=domains[1],
        steps_done=0,
        steps_planned=0,
    )
    generators = {name: _FunctionGenerator(function, *card.domains(name)) for name in DIRECTIONS}
    return Translator(Model(card, generators), "cpu")


class _FunctionGenerator(Generator):
    stride, reach = 1, MAX_PIXELS  # whole images, as they are

    def __init__(self, function: Function, source: Domain, target: Domain) -> None:
        super().__init__()
        self._function, self._source, self._target = function, source, target
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # tells the device

    def forward(self, x: Tensor) -> Estimate:
        source = self._source
        images = x.permute(0, 2, 3, 1).numpy() * source.span + source.low
        if np.dtype(source.dtype).kind != "f":  # undo the rounding of the way there and back
            whole = np.rint(images)
            images = np.where(np.abs(images - whole) < 3e-7 * source.span, whole, images)
        results = np.stack([self._translated(image) for image in images])
        return Estimate(torch.from_numpy(self._target.scale(results)).permute(0, 3, 1, 2))

    def _translated(self, image: Pixels) -> Pixels:
        image = image.repeat(3, axis=2) if self._source.grey_as_rgb else image
        with torch.inference_mode(False):
            given = self._function(image[..., 0] if image.shape[2] == 1 else image)
        result = np.atleast_3d(as_array(given))
        target = self._target
        channels = {target.channels, 3 if target.grey_as_rgb else target.channels}
        if result.shape[:-1] != image.shape[:2] or result.shape[-1] not in channels:
            raise UgacError(
                f"the function returned shape {result.shape}, not "
                f"{(*image.shape[:2], max(channels))}. Keep the size, and put channels last."
            )
        return with_channels(result.astype(np.float32), target.channels)
