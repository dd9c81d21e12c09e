"""DINOv2 features, in which realism is measured. They need the extra `realism`."""

import io
from collections.abc import Iterable
from contextlib import nullcontext, redirect_stderr
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ugac import extras
from ugac.errors import UgacError
from ugac.image import Pixels, with_channels

FEATURE_MODEL = "facebook/dinov2-small"
_SIDE = 224
_BATCH = 8
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as it was trained


class Features:
    def __init__(self, device: torch.device, *, quiet: bool = True) -> None:
        extras.require("realism", "realism")
        from transformers import Dinov2Model

        try:
            with redirect_stderr(io.StringIO()) if quiet else nullcontext():  # its progress bars
                self._network = Dinov2Model.from_pretrained(FEATURE_MODEL).eval()
        except OSError as error:
            raise UgacError(
                f"{FEATURE_MODEL} is neither cached nor reachable at Hugging Face. "
                "Connect once to download it, or pass --no-realism."
            ) from error
        torch.nn.Module.to(self._network, device)
        self._device = device

    @torch.inference_mode()
    def __call__(self, images: Iterable[Pixels]) -> Pixels:
        """Return the class token of each H×W×C image in [0, 1], seen whole at 224×224."""
        prepared, rows = map(_prepared, images), []
        while batch := list(islice(prepared, _BATCH)):
            output = self._network(torch.cat(batch).to(self._device))
            rows.append(output.pooler_output.cpu().numpy())
        return np.concatenate(rows)


def _prepared(image: Pixels) -> Tensor:
    planes = torch.tensor(with_channels(image, 3)).permute(2, 0, 1)[None]
    resized = F.interpolate(planes.clamp(0, 1), _SIDE, mode="bicubic", antialias=True).clamp(0, 1)
    return (resized - torch.tensor(_MEAN).view(3, 1, 1)) / torch.tensor(_DEVIATION).view(3, 1, 1)
