"""Mutual information, which measures shared structure whatever the contrast."""

import torch
from torch import Tensor

LEVELS = 16
LEVEL_WIDTH = 1 / 30


def mutual_information(first: Tensor, second: Tensor) -> Tensor:
    """Return the nats shared by the grey levels of two N×C×H×W batches in [0, 1], per image."""
    with torch.autocast(first.device.type, enabled=False):
        joint = _memberships(first) @ _memberships(second).mT / first[0, 0].numel()
    return _entropy(joint.sum(1)) + _entropy(joint.sum(2)) - _entropy(joint.flatten(1))


def _memberships(images: Tensor) -> Tensor:
    """Return N×LEVELS×pixels soft assignments, which sum to one over the levels."""
    grey = images.float().mean(1).clamp(0, 1).flatten(1)[:, None]
    centres = torch.linspace(0, 1, LEVELS, device=images.device)[:, None]
    # Farther levels would get subnormal weights, which slow a CPU severalfold.
    weights = (-0.5 * ((grey - centres) / LEVEL_WIDTH).clamp(-6, 6).square()).exp()
    return weights / weights.sum(1, keepdim=True)


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-8).log()).sum(1)
