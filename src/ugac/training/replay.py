"""The history pool, which shows a discriminator past translations among the new ones."""

import torch
from torch import Tensor


class Pool:
    """Until full it stores each image; then it swaps each, with chance ½, for a stored one.

    All of it runs on the device without branches, so that a CUDA graph can hold it.
    """

    def __init__(self, size: int, shape: tuple[int, int, int], device: torch.device) -> None:
        self.images = torch.zeros(size, *shape, device=device)
        self.filled = torch.zeros((), dtype=torch.int64, device=device)

    def mix(self, fakes: Tensor) -> Tensor:
        size = len(self.images)
        if len(fakes) > size:
            return torch.cat([self.mix(part) for part in fakes.split(size)]) if size else fakes
        count, device = len(fakes), fakes.device
        order = torch.arange(size, device=device)
        # Distinct slots: the empty ones first and in order, then stored ones at random.
        rank = torch.where(order >= self.filled, order - size, torch.rand(size, device=device))
        slots = rank.argsort()[:count]
        finite = fakes.isfinite().all()
        empty = (slots >= self.filled).view(-1, 1, 1, 1)
        swap = (torch.rand(count, 1, 1, 1, device=device) < 0.5) & ~empty & finite
        stored = self.images.index_select(0, slots)
        self.images.index_copy_(0, slots, torch.where(swap | (empty & finite), fakes, stored))
        self.filled.add_(empty.sum() * finite)
        return torch.where(swap, stored, fakes)
