"""Frozen DINOv2 (Oquab et al., 2023), from Hugging Face or a folder. It needs `transformers`."""

import io
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ugac.utils.progress import Display

DINOV2_SMALL = "facebook/dinov2-small"
_SMALL_MEGABYTES = 88
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as it was trained


class Dinov2(nn.Module):
    def __init__(self, name: str, display: Display) -> None:
        """Load a folder or a repository. Raise `OSError` if it does not hold all the weights."""
        super().__init__()
        network = None
        with suppress(OSError):
            network = _load(name, local=True)
        if network is None and not Path(name).is_dir():
            size = f" ({_SMALL_MEGABYTES} MB)" if name == DINOV2_SMALL else ""
            display.say(f"Downloading {name}{size} from Hugging Face, once.")
        self.network = network or _load(name, local=False)
        self.patch_side: int = self.network.config.patch_size

    @torch.no_grad()
    def forward(self, images: Tensor, side: int) -> Tensor:
        """Map N×C×H×W in [0, 1], resized to `side`, to N×tokens×width: the class token first."""
        resized = F.interpolate(images.clamp(0, 1), side, mode="bicubic", antialias=True)
        mean, deviation = images.new_tensor([_MEAN, _DEVIATION]).view(2, 3, 1, 1)
        return self.network((resized.clamp(0, 1) - mean) / deviation).last_hidden_state


def _load(name: str, *, local: bool) -> Any:
    from transformers import Dinov2Model

    try:
        with redirect_stderr(io.StringIO()), torch.random.fork_rng([]):  # its progress bars
            loaded: Any = Dinov2Model.from_pretrained(
                name, local_files_only=local, use_safetensors=True, output_loading_info=True
            )
    except Exception as error:  # the types differ with the cause, and between releases
        raise OSError(f"{name} cannot be loaded") from error
    network, report = loaded
    if report["missing_keys"]:  # which would stay random
        raise OSError(f"{name} is not a DINOv2 model")
    return network.float().eval()
