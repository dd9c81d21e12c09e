"""What a window looks like, in a few dozen numbers: its tones, and its texture at four scales."""

import torch
from torch import Tensor
from torch.nn import functional as F

_TONES = 0.1, 0.3, 0.5, 0.7, 0.9
_SCALES = 4
_FAINT = 0.01  # of the range; texture below this hardly counts
_TEXTURE_UNIT = 0.1  # makes a change of 10% count as much as a tone's change of 0.01


def appearance(windows: Tensor) -> Tensor:
    """Describe N×C×H×W windows in [0, 1]. In each number, 0.01 is about the least that shows."""
    grey = windows.mean(1, keepdim=True)
    above = (20 * (grey - grey.new_tensor(_TONES).view(-1, 1, 1))).sigmoid()
    tones = [windows.mean((2, 3)), windows.std((2, 3)), above.mean((2, 3)) / 2]
    texture = []
    for _ in range(_SCALES):
        detail = grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)
        centred = grey - grey.mean((2, 3), keepdim=True)
        size, contrast = (x.square().mean((2, 3)).sqrt() + _FAINT for x in (detail, centred))
        down, across = (grey.diff(dim=axis).abs().mean((2, 3)) + _FAINT for axis in (2, 3))
        texture += [
            size.log(),
            (detail.abs().mean((2, 3)) + _FAINT).log(),
            (detail * detail.abs()).mean((2, 3)) / size.square(),  # bright on dark, or the reverse
            (detail * centred).mean((2, 3)) / (size * contrast),
            (down / across).log(),
        ]
        grey = F.avg_pool2d(grey, 2)
    return torch.cat([*tones, _TEXTURE_UNIT * torch.cat(texture, 1)], 1)
